package model

import (
	"maps"
	"slices"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// stage is how far an effect has come.
type stage int

const (
	queued    stage = iota // behind another of its lane
	outbound               // on its way; it has changed nothing yet
	blocked                // waiting for a change
	returning              // its result is on its way back
	over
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
	line    *connection
}

// flight holds the effects of the current agent process.
type flight struct {
	ops     map[uint64]*op
	lanes   map[string][]*op
	waiting []*op
}

func newFlight() flight { return flight{ops: map[uint64]*op{}, lanes: map[string][]*op{}} }

// Do begins an effect. Its progress and its result go to answer, from a later Step.
func (w *World) Do(request uint64, e effect.Effect, answer func(peer.Message)) {
	o := &op{request: request, effect: e, lane: e.Route().Lane, answer: answer}
	w.ops[request] = o
	if o.lane != "" {
		if w.lanes[o.lane] = append(w.lanes[o.lane], o); len(w.lanes[o.lane]) > 1 {
			return
		}
	}
	w.begin(o)
}

// InFlight lists the effects that have not been answered, oldest first.
func (w *World) InFlight() (effects []effect.Effect) {
	for _, request := range slices.Sorted(maps.Keys(w.ops)) {
		effects = append(effects, w.ops[request].effect)
	}
	return effects
}

func (w *World) begin(o *op) {
	o.stage = outbound
	if usesConsul(w, o.effect) {
		o.line = w.connections.open(w.now)
	}
	delay := w.slowness(o.effect, false)
	if _, start := o.effect.(effect.StartTask); start && delay > 0 {
		w.After(delay/2, func() {
			if o.stage == outbound {
				o.answer(effect.Progress{Text: "Downloading the image"})
			}
		})
	}
	w.After(w.latency()+delay, func() {
		if o.stage == outbound {
			w.attempt(o)
		}
	})
}

func (w *World) attempt(o *op) {
	trouble := w.strike(o.effect)
	if trouble != nil && !trouble.Late {
		w.finish(o, o.effect.Fail(trouble.fault()))
		return
	}
	o.interrupted = trouble != nil
	switch result := w.takeHold(o); {
	case trouble != nil:
		w.finish(o, o.effect.Fail(trouble.fault()))
	case result != nil:
		w.finish(o, result)
	default:
		o.stage = blocked
		w.waiting = append(w.waiting, o)
	}
}

func (w *World) takeHold(o *op) effect.Result {
	result := w.apply(o)
	if result != nil && result.Failure().OK() {
		w.observer.Applied(o.request, o.effect)
	}
	return result
}

// until returns what retry gives now, and has it tried again after each change while that is nil.
func (o *op) until(retry func() effect.Result) effect.Result {
	o.retry = retry
	return retry()
}

// wake looks at every blocked effect again.
func (w *World) wake() {
	w.waiting = slices.DeleteFunc(w.waiting, func(o *op) bool {
		if o.stage != blocked {
			return true
		}
		result := o.retry()
		if result != nil {
			w.finish(o, result)
		}
		return result != nil
	})
}

func (w *World) finish(o *op, result effect.Result) {
	o.stage, o.timeout = returning, 0
	w.After(w.latency()+w.slowness(o.effect, true), func() {
		if o.stage == returning {
			w.retire(o)
			o.answer(result)
		}
	})
}

// retire lets the lane move on.
func (w *World) retire(o *op) {
	first := o.stage != queued
	o.stage = over
	delete(w.ops, o.request)
	if o.line != nil {
		w.connections.close(o.line, o.timeout)
	}
	if o.lane == "" {
		return
	}
	rest := slices.DeleteFunc(w.lanes[o.lane], func(other *op) bool { return other == o })
	if len(rest) == 0 {
		delete(w.lanes, o.lane)
		return
	}
	if w.lanes[o.lane] = rest; first {
		w.begin(rest[0])
	}
}

func (w *World) cancel(request uint64) {
	o := w.ops[request]
	if o == nil || o.stage == returning && w.toss() { // a result may come all the same
		return
	}
	w.abandon(o)
}

// abandon ends an effect at once. One that was on its way may have got there.
func (w *World) abandon(o *op) {
	if o.stage == outbound && w.toss() {
		o.interrupted = true
		w.takeHold(o)
	}
	w.retire(o)
}

func (w *World) abandonAll() {
	clear(w.lanes) // so that no queued effect begins
	for _, request := range slices.Sorted(maps.Keys(w.ops)) {
		w.abandon(w.ops[request])
	}
	w.waiting = nil
}
