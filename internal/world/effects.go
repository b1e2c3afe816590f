package world

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
)

// effects runs effects side by side, and those of one lane in order. A lane has a
// goroutine only while it has work.
type effects struct {
	d       *Dispatcher
	ctx     context.Context // ends when the loop does
	gates   *gates
	workers sync.WaitGroup

	mu      sync.Mutex
	pending map[uint64]*attempt
	lanes   map[string][]*attempt // what waits behind the effect that runs
}

type attempt struct {
	output loop.Output
	effect messages.Effect
	lane   string
	ctx    context.Context
	abort  context.CancelFunc
}

func newEffects(ctx context.Context, d *Dispatcher) *effects {
	return &effects{d: d, ctx: ctx, gates: newGates(), pending: map[uint64]*attempt{}, lanes: map[string][]*attempt{}}
}

func (e *effects) start(output loop.Output, effect messages.Effect) {
	a := &attempt{output: output, effect: effect, lane: effect.Lane()}
	a.ctx, a.abort = context.WithCancel(e.ctx)

	e.mu.Lock()
	defer e.mu.Unlock()
	e.pending[output.Request] = a
	if a.lane != "" {
		if waiting, busy := e.lanes[a.lane]; busy {
			e.lanes[a.lane] = append(waiting, a)
			return
		}
		e.lanes[a.lane] = nil
	}
	e.workers.Go(func() {
		for ; a != nil; a = e.finish(a) {
			e.run(a)
		}
	})
}

// finish forgets an attempt, and returns the next of its lane.
func (e *effects) finish(a *attempt) (next *attempt) {
	a.abort()
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.pending, a.output.Request)
	waiting := e.lanes[a.lane]
	if len(waiting) == 0 {
		delete(e.lanes, a.lane)
		return nil
	}
	next, waiting[0] = waiting[0], nil
	e.lanes[a.lane] = waiting[1:]
	return next
}

func (e *effects) cancel(request uint64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if a := e.pending[request]; a != nil {
		a.abort()
	}
}

func (e *effects) count() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return len(e.pending)
}

func (e *effects) wait(ctx context.Context) error {
	idle := make(chan struct{})
	go func() {
		e.workers.Wait()
		close(idle)
	}()
	select {
	case <-idle:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("%d operations have not returned: %w", e.count(), ctx.Err())
	}
}

func (e *effects) run(a *attempt) {
	var result messages.Result
	if e.gates.pass(a.ctx, a.effect, func() { result = e.handle(a) }) {
		e.answer(a, redact(result, e.d.config.Redact))
	}
}

// answer drops what comes of an aborted attempt: nobody waits for it, and its
// fault would only describe the abort.
func (e *effects) answer(a *attempt, m messages.Message) {
	_ = e.d.send(a.ctx, queued{input: a.output.Answer(0, m)})
}

func (e *effects) handle(a *attempt) (result messages.Result) {
	defer func() {
		if cause := recover(); cause != nil {
			reason := e.d.logPanic(codec.Name(a.effect), fmt.Sprint(cause), debug.Stack())
			result = messages.Failure(a.effect, messages.Fault{Kind: messages.Failed, Text: "internal error: " + reason})
		}
	}()
	if commit, ok := a.effect.(messages.Commit); ok {
		e.d.commits.Add(1)
		if err := e.d.config.Commit(commit.Records); err != nil {
			return messages.Failure(commit, messages.Fault{Kind: messages.Failed, Text: err.Error()})
		}
		return messages.Done{}
	}
	progress := func(text string) { e.answer(a, messages.Progress{Text: e.d.config.Redact(text)}) }
	for _, world := range e.d.config.Worlds {
		if result, ok := world.Handle(a.ctx, a.effect, progress); ok && result != nil {
			return result
		}
	}
	return messages.Failure(a.effect, messages.Fault{Kind: messages.Fatal, Text: "this node cannot carry out " + codec.Name(a.effect)})
}
