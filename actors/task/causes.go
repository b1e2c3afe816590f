package task

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// causes is what a task remembers in order to explain itself. No start, signal or stop depends on it.
type causes struct {
	// NextStart is the chain so far that leads to the next start.
	NextStart []messages.Cause `json:",omitempty"`
	// Change is the chain by which the latest change of its files reached it, until a run has lasted since.
	Change []messages.Cause `json:",omitempty"`
	Crash  *messages.Crash  `json:",omitempty"`
}

// maxFilesInChain keeps a chain short where one change touches many templates.
const maxFilesInChain = 4

func causeNow(c *loop.Context, text string) messages.Cause {
	return messages.Cause{At: c.Now(), Text: text}
}

// merge returns a new chain with the steps of all, each once, by time.
func merge(chains ...[]messages.Cause) (merged []messages.Cause) {
	for _, cause := range slices.Concat(chains...) {
		if !slices.Contains(merged, cause) {
			merged = append(merged, cause)
		}
	}
	slices.SortStableFunc(merged, func(a, b messages.Cause) int { return cmp.Compare(a.At, b.At) })
	return merged
}

// changedFiles returns the chain by which the files came to differ from those that the last run has seen.
func (t *task) changedFiles(files []effect.Rev) []messages.Cause {
	var data, renders []messages.Cause
	seen := t.Record.Seen
	for i, s := range t.Templates.Statuses {
		if i < min(len(seen), len(files)) && seen[i] != files[i] && s.Cause != "" && len(renders) < maxFilesInChain {
			data = append(data, messages.Cause{At: s.ChangedAt, Kind: messages.CauseData, Text: s.Cause})
			renders = append(renders, messages.Cause{At: s.RenderedAt, Kind: messages.CauseRender, Text: "template " + s.Destination + " rendered"})
		}
	}
	return merge(data, renders)
}

// inheritCrash carries the explanation of a failed allocation on in the one that replaces it.
func (t *task) inheritCrash(c *loop.Context) {
	after := t.Order.After
	if after == nil {
		return
	}
	w, crash := &t.Record.Causes, after.Crash
	*w = causes{Crash: crash, Change: crash.Causes[:len(crash.Causes)-1], NextStart: crash.Causes}
	if after.Correction.Text != "" {
		w.Change, w.NextStart = []messages.Cause{after.Correction, causeNow(c, startedWithChange)}, []messages.Cause{after.Correction}
		w.changedSinceCrash(after.Correction)
	}
	t.leadsToStart(c, fmt.Sprintf("allocation %s has failed, and %s replaces it", crash.Task.Alloc.Short(), t.Order.Placement.ID.Short()))
}

func (w *causes) changedSinceCrash(change messages.Cause) {
	if w.Crash != nil {
		w.Crash = new(*w.Crash) // Published statuses share the old one.
		w.Crash.ChangeSince = change
	}
}

// templateFailed notes the failure of a template as that of the task, with the change that led to it.
func (t *task) templateFailed(c *loop.Context, failure string) {
	if change := t.Templates.FailedAfter; change.Text != "" {
		t.Record.Causes.Change = []messages.Cause{change}
		failure = strings.TrimPrefix(failure, change.Text+", and then ")
	}
	t.crashed(c, messages.Exit{}, 0, failure)
}

const startedWithChange = "the task started with the changed file"

// startsWith notes the files of the run that is about to start.
func (t *task) startsWith(c *loop.Context, files []effect.Rev) {
	if w, changed := &t.Record.Causes, t.changedFiles(files); changed != nil {
		// A file that was there before a crash only comes along with the restart.
		if w.Crash == nil || w.Crash.At <= changed[len(changed)-1].At {
			w.NextStart = merge(w.NextStart, changed)
			w.changedSinceCrash(changed[0])
		}
		w.Change = slices.Concat(changed, []messages.Cause{causeNow(c, startedWithChange)})
	}
}

// delivers notes a signal or a script, and returns the chain that leads to it.
func (t *task) delivers(c *loop.Context, d *delivery, what string) []messages.Cause {
	changed := t.changedFiles(d.Files)
	if changed == nil {
		return []messages.Cause{causeNow(c, d.Chain[0])}
	}
	t.Record.Causes.Change = append(slices.Clip(changed), causeNow(c, what))
	return changed
}

// forgetProvenChange is for the end of a run. A change that it has outlasted by as long as a rollout would wait is not to blame for anything.
func (t *task) forgetProvenChange(c *loop.Context) {
	r := &t.Record
	if change := r.Causes.Change; len(change) > 0 && r.StartedAt != 0 {
		lasted := c.Now().Sub(max(r.StartedAt, change[len(change)-1].At))
		if lasted > max(peer.CorrectionReset, t.scope(c).Group.Update.HealthyDeadline) {
			r.Causes.Change = nil
		}
	}
}

// crashed notes the failure of the latest run, and returns the chain that leads to it.
func (t *task) crashed(c *loop.Context, exit messages.Exit, uptime time.Duration, how string) []messages.Cause {
	w := &t.Record.Causes
	// A replacement has files of its own. Only a like end suggests that they have the same fault.
	if last := w.Crash; last != nil && last.Task != t.ref(c) && last.Exit != exit && slices.Equal(w.Change, last.Causes[:len(last.Causes)-1]) {
		w.Change = nil
	}
	if uptime > 0 { // That need not be the first since the change.
		how += fmt.Sprintf(", %s after its latest start", roundUptime(uptime))
	}
	w.NextStart = append(slices.Clip(w.Change), causeNow(c, how))
	w.Crash = &messages.Crash{Task: t.ref(c), Run: t.Record.Run, At: c.Now(), Uptime: uptime, Exit: exit, Causes: w.NextStart}
	return w.Change
}

func roundUptime(d time.Duration) time.Duration {
	if d < time.Second {
		return d.Round(time.Millisecond)
	}
	return d.Round(time.Second)
}

// leadsToStart adds a step to the chain of the next start.
func (t *task) leadsToStart(c *loop.Context, text string) {
	w := &t.Record.Causes
	w.NextStart = append(slices.Clip(w.NextStart), causeNow(c, text))
}
