package world

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/sys/wait"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// effects runs effects side by side, and those of one lane in order. A lane has a
// goroutine only while it has work.
type effects struct {
	d       *Dispatcher
	ctx     context.Context // ends when the loop does
	pools   *pools
	workers sync.WaitGroup

	mu      sync.Mutex
	pending map[uint64]*attempt
	lanes   map[string][]*attempt // what waits behind the effect that runs
}

type attempt struct {
	output loop.Output
	effect effect.Effect
	route  effect.Route
	ctx    context.Context
	abort  context.CancelFunc
}

func newEffects(ctx context.Context, d *Dispatcher) *effects {
	return &effects{d: d, ctx: ctx, pools: newPools(), pending: map[uint64]*attempt{}, lanes: map[string][]*attempt{}}
}

func (e *effects) start(output loop.Output, eff effect.Effect) {
	a := &attempt{output: output, effect: eff, route: eff.Route()}
	a.ctx, a.abort = context.WithCancel(e.ctx)

	e.mu.Lock()
	defer e.mu.Unlock()
	e.pending[output.Request] = a
	if a.route.Lane != "" {
		if waiting, busy := e.lanes[a.route.Lane]; busy {
			e.lanes[a.route.Lane] = append(waiting, a)
			return
		}
		e.lanes[a.route.Lane] = nil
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
	waiting := e.lanes[a.route.Lane]
	if len(waiting) == 0 {
		delete(e.lanes, a.route.Lane)
		return nil
	}
	next, waiting[0] = waiting[0], nil
	e.lanes[a.route.Lane] = waiting[1:]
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
	if err := wait.For(ctx, idle); err != nil {
		return fmt.Errorf("%d operations have not returned: %w", e.count(), err)
	}
	return nil
}

func (e *effects) run(a *attempt) {
	var result effect.Result
	if e.pools.run(a.ctx, a.effect, a.route.Pool, func() { result = e.handle(a) }) {
		e.answer(a, result)
	}
}

// answer drops what comes of an aborted attempt: nobody waits for it, and its
// fault would only describe the abort.
func (e *effects) answer(a *attempt, m peer.Message) {
	_ = e.d.send(a.ctx, queued{input: a.output.Answer(0, m)})
}

func (e *effects) handle(a *attempt) (result effect.Result) {
	defer func() {
		if cause := recover(); cause != nil {
			reason := e.d.logPanic(codec.Name(a.effect), fmt.Sprint(cause), debug.Stack())
			result = a.effect.Fail(effect.Fault{Kind: effect.Failed, Text: "internal error: " + reason})
		}
	}()
	// The parts of the world redact too. This is the last check before the journal.
	redact := func(text string) string {
		if task := a.route.SecretsOf; task.Alloc != "" {
			text = e.d.config.RedactTask(task, text)
		}
		return e.d.config.Redact(text)
	}
	result = e.carryOut(a, func(news effect.Progress) {
		news.Text = redact(news.Text)
		e.answer(a, news)
	})
	return a.effect.Redact(result, redact)
}

func (e *effects) carryOut(a *attempt, progress func(effect.Progress)) effect.Result {
	if commit, ok := a.effect.(effect.Commit); ok {
		e.d.commits.Add(1)
		if err := e.d.config.Commit(commit.Records); err != nil {
			return commit.Fail(effect.Fault{Kind: effect.Failed, Text: err.Error()})
		}
		return effect.Done{}
	}
	for _, world := range e.d.config.Worlds {
		if result, ok := world.Handle(a.ctx, a.effect, progress); ok && result != nil {
			return result
		}
	}
	return a.effect.Fail(effect.Fault{Kind: effect.Fatal, Text: "this node cannot carry out " + codec.Name(a.effect)})
}
