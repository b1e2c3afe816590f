package model

import (
	"maps"
	"slices"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// stage is the progress of an effect.
type stage int

const (
	queued    stage = iota // behind another of its lane
	outbound               // on its way; it has changed nothing yet
	blocked                // waiting for a change
	returning              // its result is on its way back
	finished
)

// op is one effect in flight.
type op struct {
	request uint64
	effect  effect.Effect
	lane    string
	stage   stage
	answer  func(peer.Message)
	// interrupted says that the result will not reach the actor.
	interrupted bool

	// retry gives the result of a blocked effect, or nil while there is none.
	retry   func() effect.Result
	timeout messages.Time // when a blocking query gives up
	conn    *connection
}

// Do begins an effect. Its progress and its result go to answer, from a later Step.
func (m *Machine) Do(request uint64, e effect.Effect, answer func(peer.Message)) {
	o := &op{request: request, effect: e, lane: e.Route().Lane, answer: answer}
	m.ops[request] = o
	if o.lane != "" {
		if m.lanes[o.lane] = append(m.lanes[o.lane], o); len(m.lanes[o.lane]) > 1 {
			return
		}
	}
	m.begin(o)
}

// InFlight lists the effects that have not been answered, oldest first.
func (m *Machine) InFlight() (effects []effect.Effect) {
	for _, request := range slices.Sorted(maps.Keys(m.ops)) {
		effects = append(effects, m.ops[request].effect)
	}
	return effects
}

func (m *Machine) begin(o *op) {
	o.stage = outbound
	if usesConsul(m, o.effect) {
		o.conn = m.connections.open(m.now)
	}
	delay := m.injectedDelay(o.effect, false)
	if _, start := o.effect.(effect.StartTask); start && delay > 0 {
		m.After(delay/2, func() {
			if o.stage == outbound {
				o.answer(effect.Progress{Text: "Downloading the image"})
			}
		})
	}
	m.After(m.latency()+delay, func() {
		if o.stage == outbound {
			m.attempt(o)
		}
	})
}

func (m *Machine) attempt(o *op) {
	injection := m.injectedFailure(o.effect)
	if injection != nil && !injection.Late {
		m.finish(o, o.effect.Fail(injection.fault()))
		return
	}
	o.interrupted = injection != nil
	switch result := m.applyAndReport(o); {
	case injection != nil:
		m.finish(o, o.effect.Fail(injection.fault()))
	case result != nil:
		m.finish(o, result)
	default:
		o.stage = blocked
		m.waiting = append(m.waiting, o)
	}
}

func (m *Machine) applyAndReport(o *op) effect.Result {
	result := m.apply(o)
	if result != nil && result.Failure().OK() {
		m.observer.Applied(o.request, o.effect)
	}
	return result
}

// until returns retry's result. While that is nil the effect blocks, and retry is called again after each change.
func (o *op) until(retry func() effect.Result) effect.Result {
	o.retry = retry
	return retry()
}

// wake retries every blocked effect.
func (m *Machine) wake() {
	m.waiting = slices.DeleteFunc(m.waiting, func(o *op) bool {
		if o.stage != blocked {
			return true
		}
		result := o.retry()
		if result != nil {
			m.finish(o, result)
		}
		return result != nil
	})
}

func (m *Machine) finish(o *op, result effect.Result) {
	o.stage, o.timeout = returning, 0
	m.After(m.latency()+m.injectedDelay(o.effect, true), func() {
		if o.stage == returning {
			m.retire(o)
			o.answer(result)
		}
	})
}

// retire ends an effect, and starts the next in its lane.
func (m *Machine) retire(o *op) {
	first := o.stage != queued
	o.stage = finished
	delete(m.ops, o.request)
	if o.conn != nil {
		m.connections.close(o.conn, o.timeout)
	}
	if o.lane == "" {
		return
	}
	rest := slices.DeleteFunc(m.lanes[o.lane], func(other *op) bool { return other == o })
	if len(rest) == 0 {
		delete(m.lanes, o.lane)
		return
	}
	if m.lanes[o.lane] = rest; first {
		m.begin(rest[0])
	}
}

func (m *Machine) cancel(request uint64) {
	o := m.ops[request]
	if o == nil || o.stage == returning && m.coinFlip() { // a result may come all the same
		return
	}
	m.abandon(o)
}

// abandon ends an effect at once. One that was on its way may still be applied.
func (m *Machine) abandon(o *op) {
	if o.stage == outbound && m.coinFlip() {
		o.interrupted = true
		m.applyAndReport(o)
	}
	m.retire(o)
}

func (m *Machine) abandonAll() {
	clear(m.lanes) // so that no queued effect begins
	for _, request := range slices.Sorted(maps.Keys(m.ops)) {
		m.abandon(m.ops[request])
	}
	m.waiting = nil
}
