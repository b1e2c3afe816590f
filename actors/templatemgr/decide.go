package templatemgr

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// decision is the wait between a change of the files and its delivery. It is dropped
// once the run that it is for has ended, or has seen other files.
type decision struct {
	Run   int
	Seen  []effect.Rev
	At    messages.Time
	Splay time.Duration
	Made  bool
}

// decide returns what the running task must be told, once the splay has passed.
// What changes until the task acts joins the same decision.
func (m *manager) decide(c *loop.Context) *peer.Change {
	order, specs := m.Order, m.scope(c).Task.Templates
	var changed []int
	var splay time.Duration
	for i, seen := range order.Seen {
		if m.withholds(i) || m.Record.Files[i].Rev != seen && specs[i].ChangeMode != messages.ChangeNoop {
			changed, splay = append(changed, i), max(splay, specs[i].Splay)
		}
	}
	if len(changed) == 0 {
		m.Decision = nil
		return nil
	}
	d := m.Decision
	if d == nil || d.Run != order.Running || !slices.Equal(d.Seen, order.Seen) {
		splay = c.UpTo(splay)
		d = &decision{Run: order.Running, Seen: order.Seen, At: c.Now().Add(splay), Splay: splay}
		m.Decision = d
	}
	if d.Made = d.Made || c.Passed(d.At) && !m.moreChangesExpected(c); !d.Made {
		return nil
	}
	return m.change(c, changed)
}

// moreChangesExpected reports whether another template is halfway through the same change,
// or about to end its wait. It is waited for, but only briefly.
func (m *manager) moreChangesExpected(c *loop.Context) bool {
	const maxWait = time.Second
	latest := m.Decision.At.Add(maxWait)
	busy := c.Busy(renderSlot)
	for i, spec := range m.scope(c).Task.Templates {
		t := &m.Templates[i]
		busy = busy || t.Force || m.catchingUp(t) || t.ChangedAt != 0 && t.waitEnds(spec) < latest
	}
	return busy && !c.Passed(latest)
}

func (m *manager) change(c *loop.Context, changed []int) *peer.Change {
	scope := m.scope(c)
	change := &peer.Change{Run: m.Order.Running, Seen: m.Order.Seen, Files: m.revs()}
	change.Partial = slices.Clone(change.Files)
	var causes, files []string
	for _, i := range changed {
		spec := scope.Task.Templates[i]
		cause := m.Record.Files[i].Cause
		if t := &m.Templates[i]; m.withholds(i) { // whatever its mode, if it has failed to render
			spec.ChangeMode, cause = messages.ChangeRestart, whatChanged(t.Changed, t.Reads)
		}
		causes, files = appendNew(causes, cause), append(files, m.destination(c, i))
		switch spec.ChangeMode {
		case messages.ChangeRestart:
			change.Restart, change.Partial[i] = true, change.Seen[i]
		case messages.ChangeSignal:
			change.Signals = appendNew(change.Signals, spec.Signal)
		case messages.ChangeScript:
			script := *spec.Script
			names := scope.EarlyLookup(scope.Env())
			script.Command, script.Args = names.Text(script.Command), names.Texts(script.Args)
			change.Scripts = append(change.Scripts, script)
		case messages.ChangeNoop:
		}
	}
	change.Chain = slices.Concat(causes, []string{"template " + summarize(files) + " rendered"})
	if splay := m.Decision.Splay.Round(time.Millisecond); splay > 0 {
		change.Chain = append(change.Chain, fmt.Sprintf("splay %s", splay))
	}
	return change
}

// held describes a change that is delayed on purpose, so that nobody takes it for lost.
func (m *manager) held(c *loop.Context) messages.Held {
	if d := m.Decision; d != nil && c.Now() < d.At {
		return messages.Held{Text: "its templates have changed, and the splay is passing", Until: d.At}
	}
	for i, spec := range m.scope(c).Task.Templates {
		if t := &m.Templates[i]; t.ChangedAt != 0 && c.Now() < t.waitEnds(spec) {
			text := fmt.Sprintf("%s changed, and the wait of template %s is passing", summarize(t.Changed), m.destination(c, i))
			return messages.Held{Text: text, Until: t.waitEnds(spec)}
		}
	}
	return messages.Held{}
}

// behind reports whether the running task has yet to get a template's new text, or to
// restart for a file. Nothing must call it healthy before then.
func (m *manager) behind(c *loop.Context) bool {
	specs := m.scope(c).Task.Templates
	for i, seen := range m.Order.Seen {
		f := &m.Record.Files[i]
		f.Edited = f.Edited && f.Rev != seen && specs[i].ChangeMode != messages.ChangeNoop
		if f.Edited || f.Text != m.Templates[i].Text || f.Rev != seen && specs[i].ChangeMode == messages.ChangeRestart {
			return true
		}
	}
	return false
}

func appendNew[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

// summarize names the first few items, and counts the rest. With none, it names
// the data as a whole.
func summarize(items []string) string {
	const most = 3
	switch last := len(items) - 1; {
	case last < 0:
		return "its data"
	case last == 0:
		return items[0]
	case last < most:
		return strings.Join(items[:last], ", ") + " and " + items[last]
	default:
		return fmt.Sprintf("%s and %d more", strings.Join(items[:most], ", "), len(items)-most)
	}
}
