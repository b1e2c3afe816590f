package timeline

import (
	"cmp"
	"strings"

	"github.com/troupe/troupe/messages"
)

// state is what a task is doing, in the words of the chart. Empty means nothing, or not known.
type state string

const (
	starting state = "starting"
	running  state = "running"
	failing  state = "failing checks"
	unknown  state = "unknown" // whether it runs, or passes its checks
	stopping state = "stopping"
	down     state = "down"
)

func (s state) alive() bool   { return s == running || s == failing || s == stopping }
func (s state) trouble() bool { return s == failing || s == unknown || s == down }

// span is a state that lasts until the next span. A time of 0 is before every event.
type span struct {
	since messages.Time
	state state
}

// lane is one row of the chart.
type lane struct {
	Lane
	row   Lane // what its allocations have in common
	twin  int  // counts the earlier lanes of this row, as for a canary beside the replica that it will replace
	marks []*mark
	spans []span

	// These are for building it.
	last    *life // the latest that was given this lane
	current *life // the one that the state is about
	chains
}

func (l *lane) state() state {
	if len(l.spans) == 0 {
		return ""
	}
	return l.spans[len(l.spans)-1].state
}

func (l *lane) enter(at messages.Time, s state) {
	if s != l.state() {
		if len(l.spans) > 0 {
			at = max(at, l.spans[len(l.spans)-1].since)
		}
		l.spans = append(l.spans, span{at, s})
	}
}

// life is a task in one allocation.
type life struct {
	Lane
	number int // in the order of first events
	lane   *lane

	firstStart, lastEnd messages.Time
	runs                bool // after its last event
	ranBefore           bool // its first event
	known               bool // whether it did

	finished bool
	failing  map[string]bool // its checks that do not pass
}

// survey notes when the task runs, which decides its lane.
func (l *life) survey(e *messages.Event) {
	switch e.Type {
	case messages.EventStarted:
		l.firstStart, l.runs = cmp.Or(l.firstStart, e.At), true
		l.decide(false)
	case messages.EventTerminated:
		l.decide(true)
		l.lastEnd, l.runs = e.At, false
	case messages.EventAdopted, messages.EventSignaling, messages.EventScript, messages.EventKilling, messages.EventDraining:
		l.decide(true)
	case messages.EventReceived, messages.EventRestarting, messages.EventNotRestarting, messages.EventKilled:
		l.decide(false)
	default:
	}
}

func (l *life) decide(ranBefore bool) {
	if !l.known {
		l.known, l.ranBefore = true, ranBefore
		l.runs = l.runs || ranBefore
	}
}

// follows reports whether l never runs at the same time as the earlier one.
func (l *life) follows(earlier *life) bool {
	if l.ranBefore {
		return !earlier.runs && earlier.lastEnd == 0
	}
	return l.firstStart == 0 || !earlier.runs && earlier.lastEnd <= l.firstStart
}

// add gives the lane an event of one of its lives, or of the allocation of that.
func (l *lane) add(of *life, e *messages.Event, m *mark) {
	// A replacement is placed while the allocation before it may still run.
	if l.current == nil || e.Type == messages.EventStarted || of.number > l.current.number && !l.state().alive() {
		l.current = of
	}
	if l.current == of {
		l.step(of, e, m)
	}
	l.marks = append(l.marks, m)
}

// step moves the lane's state on, and marks as a crash an end that nothing had ordered.
func (l *lane) step(of *life, e *messages.Event, m *mark) {
	was := l.state()
	switch e.Type {
	case messages.EventReceived:
		if was == "" {
			l.enter(e.At, starting)
		}
	case messages.EventStarted:
		of.finished = false
		fallthrough
	case messages.EventCheck, messages.EventDeployment:
		if of.noteHealth(e); e.Type == messages.EventStarted || was == running || was == failing {
			l.enter(e.At, of.health())
		}
	case messages.EventRestartSignal, messages.EventKilling:
		if was.alive() {
			l.enter(e.At, stopping)
		}
	case messages.EventTerminated:
		l.enter(e.At, starting)
		if was != stopping && (e.Exit == nil || !e.Exit.Success()) {
			m.kind, m.title = kindCrash, "Crashed"
			l.enter(e.At, down)
		}
	case messages.EventRestarting:
		if strings.Contains(e.Text, "the restart policy waits") {
			l.enter(e.At, down)
		}
	case messages.EventNotRestarting, messages.EventSetupFailed, messages.EventArtifactFailed, messages.EventDriverFailed:
		l.enter(e.At, down)
	case messages.EventKilled, messages.EventFinished:
		of.finished = e.Type == messages.EventFinished
		l.enter(e.At, "")
	default:
	}
}

func (l *life) health() state {
	if len(l.failing) > 0 {
		return failing
	}
	return running
}

func (l *life) noteHealth(e *messages.Event) {
	if e.Type == messages.EventDeployment && e.Text == string(messages.Healthy) {
		clear(l.failing) // a check that an update has removed has no event
	}
	if e.Type != messages.EventCheck {
		return
	}
	if l.failing == nil {
		l.failing = map[string]bool{}
	}
	name := checkName(e)
	if l.failing[name] = true; e.Check == messages.Passing {
		delete(l.failing, name)
	}
}
