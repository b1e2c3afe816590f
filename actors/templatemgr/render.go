package templatemgr

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// gatherDelay is how long a task that has several watches waits after one has moved,
// since changes that were made together arrive a moment apart.
const gatherDelay = 25 * time.Millisecond

var renderBackoff = loop.Backoff{First: 50 * time.Millisecond, Max: 2 * time.Second}

// render asks for the templates that are due, one render at a time, and tells a
// task that is about to start when its files are ready.
func (m *manager) render(c *loop.Context) {
	if c.Busy(renderSlot) || m.ReadyFor != 0 {
		return
	}
	scope := m.scope(c)
	if scope.Task.Vault != nil && m.Order.Token == "" {
		return
	}
	// A start waits for one more render at most, so that data that keeps changing cannot delay it for ever.
	if m.Flushed && m.ready() {
		m.allowStart(c)
		return
	}
	var due []int
	gathered := m.gathered()
	for i := range m.Templates {
		if m.due(c, i, scope.Task.Templates[i], gathered) {
			due = append(due, i)
		}
	}
	m.Flushed = m.Order.Starting != 0
	if len(due) > 0 {
		m.requestRender(c, scope.Render(), due)
	} else if m.Order.Starting != 0 && m.ready() {
		m.allowStart(c)
	}
}

// allowStart first gives the job an instant to grant a turn, so that a replica which
// may have a withheld render does not start without it.
func (m *manager) allowStart(c *loop.Context) {
	if withheld, _ := m.withheld(c); withheld != "" {
		if m.WithheldAt = cmp.Or(m.WithheldAt, c.Now()); !c.Passed(m.WithheldAt + 1) {
			return
		}
	}
	m.ReadyFor = m.Order.Starting
}

// ready reports whether every file is there, and as fresh as it can be made.
func (m *manager) ready() bool {
	for i := range m.Templates {
		t := &m.Templates[i]
		if !m.present(i) || m.catchingUp(t) || t.Force || !t.Fault.OK() && !m.withholds(i) {
			return false
		}
	}
	return true
}

// gathered is when the changes that have begun to arrive are taken to be all in.
func (m *manager) gathered() (at messages.Time) {
	var first effect.DepID
	several := false
	for _, t := range m.Templates {
		for _, read := range t.Reads {
			first = cmp.Or(first, read.ID)
			several = several || read.ID != first
		}
		if t.ChangedAt != 0 && (at == 0 || t.ChangedAt < at) {
			at = t.ChangedAt
		}
	}
	if several && at != 0 {
		return at.Add(gatherDelay)
	}
	return 0
}

func (m *manager) due(c *loop.Context, i int, spec messages.Template, gathered messages.Time) bool {
	t := &m.Templates[i]
	switch {
	case !t.Force && (!m.outdated(t) || m.awaitsFirstAnswer(t)), !c.Passed(t.Retry.At):
		return false
	case t.Force, m.Order.Starting != 0, t.ChangedAt == 0, !m.present(i):
		return true
	}
	return c.Passed(max(t.waitEnds(spec), gathered))
}

// waitEnds is when the template's wait lets a change of its data be rendered.
func (t *template) waitEnds(spec messages.Template) messages.Time {
	quiet := t.LatestAt.Add(spec.WaitMin)
	if spec.WaitMax > 0 {
		return min(quiet, t.ChangedAt.Add(spec.WaitMax))
	}
	return quiet
}

func (m *manager) requestRender(c *loop.Context, eff effect.Render, due []int) {
	var requests []effect.RenderTemplate
	for _, i := range due {
		t, spec, have := &m.Templates[i], eff.Templates[i].Template, m.Record.Files[i].File
		if t.IgnoreLast {
			have.Inputs = ""
		}
		t.Force, t.ChangedAt, t.LatestAt = false, 0, 0
		request := effect.RenderTemplate{Template: spec, Secret: eff.Templates[i].Secret, Have: have}
		if m.keepsFile(i) && spec.ChangeMode == messages.ChangeRestart && !t.IgnoreLast {
			request.Write = effect.WriteIfLost
		}
		requests = append(requests, request)
		m.Rendering = append(m.Rendering, rendering{Index: i, Text: t.Text, Watched: !m.awaitsFirstAnswer(t), Token: m.Order.Token})
	}
	eff.Templates, eff.Edition = requests, m.Record.Edition
	m.WatchMoved = false
	c.Do(renderSlot, eff)
}

func (m *manager) onRendered(c *loop.Context, result effect.Rendered) {
	asked := m.Rendering
	m.Rendering = nil
	for n, r := range asked {
		t, outcome := &m.Templates[r.Index], effect.RenderedTemplate{}
		if result.OK() {
			outcome = result.Templates[n]
		} else {
			outcome.Fault = effect.Fault{Kind: effect.Failed, Text: result.Text}
		}
		before := m.Record.Files[r.Index].Rev
		m.recordFile(c, r, outcome)
		if !m.Order.Active {
			continue
		}
		if m.Record.Files[r.Index].Rev != before {
			m.refreshReaders(c, r.Index)
		}
		switch t.Fault = outcome.Fault; {
		case !t.Fault.OK() && t.Fault.Kind != effect.Fatal:
			t.Force = true
			t.Retry.Fail(c, renderBackoff)
		default:
			again := slices.EqualFunc(t.Reads, outcome.Reads, func(a, b effect.Read) bool { return a.ID == b.ID && a.Rev == b.Rev })
			t.Complete, t.Token = outcome.File.Rev != "" || outcome.Withheld != "", r.Token
			t.Force = t.Force || outcome.Withheld != "" && !m.keepsFile(r.Index) // the turn came meanwhile
			t.Watched = r.Watched && slices.EqualFunc(t.Reads, outcome.Reads, func(a, b effect.Read) bool { return a.ID == b.ID })
			// If the world and the watches go on disagreeing, rendering at once would spin.
			if t.Reads = outcome.Reads; again && !m.WatchMoved && m.outdated(t) {
				t.Retry.Fail(c, renderBackoff)
			} else {
				t.Retry = loop.Retry{}
			}
		}
	}
}

func (m *manager) recordFile(c *loop.Context, r rendering, outcome effect.RenderedTemplate) {
	t, f := &m.Templates[r.Index], &m.Record.Files[r.Index]
	if outcome.File.Rev == "" {
		f.MaybeMissing, f.Withheld = f.MaybeMissing && !outcome.Intact, cmp.Or(outcome.Withheld, f.Withheld)
		return
	}
	if outcome.File.Rev != f.Rev {
		if f.Cause, f.RenderedAt = whatChanged(t.Changed, outcome.Reads), c.Now(); f.Rev != "" {
			f.ChangedAt = cmp.Or(t.DataAt, c.Now())
		}
	}
	f.Edited = f.Edited || f.Rev != "" && f.Text != r.Text
	f.File, f.Text, f.MaybeMissing, f.Withheld = outcome.File, r.Text, false, ""
	if t.IgnoreLast = false; t.ChangedAt == 0 {
		t.Changed, t.DataAt = nil, 0
	}
}

// whatChanged falls back on all that a template reads, for a change that nobody
// watched because the agent was away.
func whatChanged(seen []string, reads []effect.Read) string {
	if len(seen) > 0 || len(reads) == 0 {
		return summarize(seen) + " changed"
	}
	labels := make([]string, len(reads))
	for i, read := range reads {
		labels[i] = read.Label
	}
	return "its data (" + summarize(labels) + ") changed"
}

// refreshReaders renders the templates again that may read the file of the one that
// has just changed. Their watches would notice too late for one decision. A start is
// left alone, since data that keeps changing would delay it for ever.
func (m *manager) refreshReaders(c *loop.Context, changed int) {
	for i, spec := range m.scope(c).Task.Templates {
		t := &m.Templates[i]
		local := slices.ContainsFunc(t.Reads, func(read effect.Read) bool { return read.Source == effect.FromNode && !read.Remote })
		t.Force = t.Force || local && i != changed && spec.WaitMin == 0 && m.Order.Starting == 0
	}
}

// explain says what a first render waits for, why a later one is overdue, and why a file
// could not be written at the last attempt.
func (m *manager) explain(c *loop.Context) (waiting, stale, unwritable string) {
	for i := range m.Templates {
		t := &m.Templates[i]
		why := m.blocker(t)
		if fault := t.Fault; fault.Kind == effect.Fatal && m.withholds(i) {
			stale = cmp.Or(stale, fault.Text)
		}
		if why == "" {
			continue
		}
		why = m.title(c, i) + " " + why
		if !t.Fault.OK() && t.Fault.Kind != effect.Fatal {
			unwritable = cmp.Or(unwritable, why)
		}
		if m.present(i) {
			stale = cmp.Or(stale, why)
		} else {
			waiting = cmp.Or(waiting, why)
		}
	}
	return waiting, stale, unwritable
}

// blocker prefers a fault to missing data: without an answer, nothing is known to be missing.
func (m *manager) blocker(t *template) string {
	if !t.Fault.OK() && t.Fault.Kind != effect.Fatal {
		return "cannot be rendered: " + t.Fault.Text
	}
	missing := map[string]bool{}
	for _, read := range t.Reads {
		if fault := m.answer(read).Fault; !fault.OK() && fault.Kind != effect.NotFound {
			return fmt.Sprintf("cannot read %s: %s", read.Label, fault.Text)
		}
		if answer := m.answer(read); read.Absent && (answer.Rev == "" || answer.Rev == read.Rev) {
			missing[read.Label] = true
		}
	}
	if len(missing) == 0 {
		return ""
	}
	return "is missing " + summarize(slices.Sorted(maps.Keys(missing)))
}

func (m *manager) destination(c *loop.Context, i int) string {
	scope := m.scope(c)
	return scope.Resolve(scope.Task.Templates[i].Destination)
}
