package timeline

import (
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/messages"
)

const (
	// lookBack is how many of a lane's marks an event's causes can draw into their chain.
	lookBack = 64
	// sameChange is how far apart two tasks may notice one change of data.
	sameChange = time.Second
)

// chain is the marks that one first cause has led to in one lane. A mark can be in several.
type chain struct {
	marks []*mark
	has   map[*mark]bool
}

func (c *chain) add(m *mark) {
	if !c.has[m] {
		c.has[m] = true
		c.marks = append(c.marks, m)
	}
}

// chains are those of one lane.
type chains struct {
	all     []*chain
	byCause map[messages.Cause]*chain // by the first
	causes  map[messages.Cause]*mark
	// open is the chain of a restart or stop that is under way. Events need no Causes to
	// join it, so a restart has a chain before it is complete, and in an older journal.
	open *chain
}

func (c *chains) begin() *chain {
	c.all = append(c.all, &chain{has: map[*mark]bool{}})
	return c.all[len(c.all)-1]
}

// link puts the lane's last mark, which is that of e, into its chains.
func (b *builder) link(l *lane, e *messages.Event, m *mark) {
	var caused *chain
	if len(e.Causes) > 0 {
		caused = b.explain(l, e, m)
	}
	if l.open == nil && (m.kind == kindRestart || m.kind == kindStop || e.Type == messages.EventTerminated || m.kind == kindFailure && e.Task != "") {
		if l.open = caused; caused == nil {
			l.open = l.begin()
		}
	}
	if l.open != nil && m.mayLeadOn() {
		l.open.add(m)
	}
	if e.Type == messages.EventStarted || e.Type == messages.EventKilled || e.Type == messages.EventFinished {
		l.open = nil
	}
}

// mayLeadOn reports whether a mark can be a step towards a later one. A signal or a script ends a chain of its own.
func (m *mark) mayLeadOn() bool {
	return m.kind != kindSignal && m.kind != kindScript && m.kind != kindPassing && !m.cause
}

// explain extends the chain of an event's first cause by its other causes, by what the task has done since, and by the event.
func (b *builder) explain(l *lane, e *messages.Event, m *mark) *chain {
	if l.byCause == nil {
		l.byCause, l.causes = map[messages.Cause]*chain{}, map[messages.Cause]*mark{}
	}
	first := e.Causes[0]
	c := l.byCause[first]
	if c == nil {
		c = l.begin()
		l.byCause[first] = c
	}
	recent := l.marks[max(len(l.marks)-lookBack, 0):]
	for _, earlier := range recent {
		if earlier.at >= first.At && earlier.mayLeadOn() {
			c.add(earlier)
		}
	}
	for _, cause := range e.Causes {
		if l.causes[cause] == nil {
			l.causes[cause] = b.markCause(l, cause, recent, m)
		}
		c.add(l.causes[cause])
	}
	c.add(m)
	return c
}

// markCause returns the mark of a cause that is new to a lane. Within an instant, data comes
// first, then a render, and any other cause just before its effect.
func (b *builder) markCause(l *lane, cause messages.Cause, recent []*mark, effect *mark) *mark {
	m := &mark{at: cause.At, kind: kindNote, text: cause.Text, cause: true, order: effect.order - 1}
	switch cause.Kind {
	case messages.CauseData:
		m.kind, m.order = kindData, -2
		return b.change(l, m)
	case messages.CauseRender:
		m.kind, m.order = kindRender, -1
	case messages.CauseOther:
		if i := slices.IndexFunc(recent, func(r *mark) bool { return r.at == cause.At && strings.Contains(r.text, cause.Text) }); i >= 0 {
			return recent[i] // an event says it already
		}
	}
	l.marks = append(l.marks, m)
	return m
}

// moment is a text in one period of the length sameChange.
type moment struct {
	text   string
	period int64
}

// reach says that a change has reached a lane.
type reach struct {
	change *mark
	lane   *lane
}

// change returns the one mark of a change of data, which other lanes may have noticed a little earlier or later.
func (b *builder) change(l *lane, m *mark) *mark {
	period := int64(m.at) / int64(sameChange)
	var best *mark
	for p := period - 1; p <= period+1; p++ {
		near := b.changes[moment{m.text, p}]
		for _, other := range near[max(len(near)-lookBack, 0):] {
			apart := other.at.Sub(m.at).Abs()
			if apart <= sameChange && !b.reached[reach{other, l}] && (best == nil || apart < best.at.Sub(m.at).Abs()) {
				best = other
			}
		}
	}
	if best == nil {
		best = m
		b.data.marks = append(b.data.marks, m)
		b.changes[moment{m.text, period}] = append(b.changes[moment{m.text, period}], m)
	}
	best.at, best.reach = min(best.at, m.at), best.reach+1
	b.reached[reach{best, l}] = true
	return best
}
