// Package world runs a node's loop against the real world. One goroutine owns the
// loop: it feeds it commands, results and timers, and hands its effects to the
// parts of the world in the packages below this one.
package world

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// queueSize bounds the inputs that wait for the loop. Beyond it, senders wait.
const queueSize = 512

// World makes one attempt at an effect, or returns false for one that is not its own.
type World interface {
	Handle(ctx context.Context, e effect.Effect, progress func(effect.Progress)) (effect.Result, bool)
}

// Journal records steps. Its methods run on the loop's goroutine and must not block.
type Journal interface {
	// Input comes before the step. It may ask for a snapshot of the loop.
	Input(in loop.Input, snapshot func() []byte)
	// Outputs comes after it, and must not keep the slice.
	Outputs(outputs []loop.Output)
}

// Config connects a loop to its world.
type Config struct {
	Kinds  []loop.Kind
	Boot   peer.Boot
	Worlds []World
	// Commit writes records to the durable store, all or none.
	Commit func(records []effect.Record) error
	// Notify gets a step's notices before any caller gets that step's reply. It
	// runs on the loop's goroutine, and must not block or keep the slice.
	Notify func(at messages.Time, notices []effect.Notice)
	// Redact removes secrets from a text that is about to enter the loop. RedactTask
	// first removes the values of a task's env templates.
	Redact     func(text string) string
	RedactTask func(task messages.TaskRef, text string) string

	Journal Journal // may be nil
	// Now must never go back. SteadyClock makes such a clock.
	Now func() messages.Time
	Log zerolog.Logger
}

// Stats count a dispatcher's work.
type Stats struct {
	Steps, Commits, Panics uint64
	Queued, Effects        int
}

// Dispatcher is a running loop. Its methods are safe for concurrent use.
type Dispatcher struct {
	config  Config
	inputs  chan queued
	effects *effects

	stop        context.CancelFunc
	stopped     context.Context // ends once the loop has, with the reason
	markStopped context.CancelCauseFunc

	steps, commits, panics atomic.Uint64

	// The rest belongs to the loop's goroutine.
	loop        *loop.Loop
	now         messages.Time
	lastCommand uint64
	callers     map[uint64]func(command.Reply)
	notices     []effect.Notice
}

// queued is an input that has no time yet. Only a command has answered set.
type queued struct {
	input    loop.Input
	answered func(command.Reply)
}

// Start boots a loop, and returns once Notify has seen the statuses of that first step.
func Start(config Config) (*Dispatcher, error) {
	ctx, stop := context.WithCancel(context.Background())
	d := &Dispatcher{
		config:  config,
		inputs:  make(chan queued, queueSize),
		stop:    stop,
		callers: map[uint64]func(command.Reply){},
	}
	d.stopped, d.markStopped = context.WithCancelCause(context.Background())
	d.effects = newEffects(ctx, d)
	booted := make(chan struct{})
	go d.run(ctx, booted)
	select {
	case <-booted:
		return d, nil
	case <-d.Done():
		return nil, errors.Join(d.Err(), d.Close(context.Background()))
	}
}

// SteadyClock returns a clock that runs on from a date, and that setting the machine's does not move.
func SteadyClock(from time.Time) func() messages.Time {
	start := time.Now()
	return func() messages.Time { return messages.Time(from.UnixNano()).Add(time.Since(start)) }
}

func (d *Dispatcher) run(ctx context.Context, booted chan<- struct{}) {
	defer func() {
		err := command.ErrClosed
		if cause := recover(); cause != nil {
			reason := d.logPanic("the loop", fmt.Sprint(cause), debug.Stack())
			err = fmt.Errorf("%w by a bug in Troupe; its tasks go on, and opening it again adopts them: %s", command.ErrClosed, reason)
		}
		d.stop()
		d.markStopped(err)
	}()
	d.loop = loop.New(loop.Options{
		Kinds: d.config.Kinds,
		Panic: func(who peer.Addr, reason string, stack []byte) { d.logPanic(string(who), reason, stack) },
	})
	boot := d.config.Boot
	d.config.Boot = peer.Boot{} // its records would outlive their deletion
	d.step(loop.Input{At: d.config.Now(), Message: boot})
	close(booted)
	d.serve(ctx)
	d.loop.Close()
}

func (d *Dispatcher) serve(ctx context.Context) {
	alarm := time.NewTimer(time.Hour)
	defer alarm.Stop()
	for ctx.Err() == nil {
		// While inputs wait, each of them fires the timers that are due.
		if len(d.inputs) == 0 {
			if next, ok := d.loop.NextTimer(); ok {
				alarm.Reset(next.At.Sub(d.config.Now()))
			} else {
				alarm.Stop()
			}
		}
		select {
		case <-ctx.Done():
		case <-alarm.C:
			d.fireTimers()
		case q := <-d.inputs:
			d.take(q)
		}
	}
}

func (d *Dispatcher) take(q queued) {
	q.input.At = d.fireTimers()
	if q.answered != nil {
		d.lastCommand++
		q.input.Request = d.lastCommand
		d.callers[d.lastCommand] = q.answered
	}
	d.step(q.input)
}

// fireTimers runs the timers that are due, and returns the time by which they were.
// They happen now, not when they were due, so that a process that was suspended
// does not catch up on every tick that it missed.
func (d *Dispatcher) fireTimers() messages.Time {
	now := d.config.Now()
	for {
		timer, ok := d.loop.NextTimer()
		if !ok || timer.At > now {
			return now
		}
		timer.At = now
		d.step(timer)
	}
}

func (d *Dispatcher) step(in loop.Input) {
	d.now = max(d.now, in.At)
	in.At = d.now
	d.steps.Add(1)
	if d.config.Journal != nil {
		d.config.Journal.Input(in, d.loop.Snapshot)
	}
	outputs := d.loop.Step(in)
	if d.config.Journal != nil {
		d.config.Journal.Outputs(outputs)
	}

	// Notices go first: an effect may read what they say, or undo a Forget.
	for _, out := range outputs {
		if notice, ok := out.Value.(effect.Notice); ok {
			d.notices = append(d.notices, notice)
		}
	}
	if len(d.notices) > 0 {
		d.config.Notify(d.now, d.notices)
		clear(d.notices)
		d.notices = d.notices[:0]
	}
	for _, out := range outputs {
		switch v := out.Value.(type) {
		case effect.Effect:
			d.effects.start(out, v)
		case effect.Cancel:
			d.effects.cancel(v.Request)
		case command.Reply:
			if answered := d.callers[v.Request]; answered != nil {
				delete(d.callers, v.Request)
				answered(v)
			}
		}
	}
}

func (d *Dispatcher) logPanic(who, reason string, stack []byte) (redacted string) {
	d.panics.Add(1)
	redacted = d.config.Redact(reason)
	d.config.Log.Error().Str("in", who).Bytes("stack", stack).Msg("panic: " + redacted)
	return redacted
}

// Call sends a command and waits for its reply. If ctx ends meanwhile, the command
// may still take effect. onOutcome, unless it is nil, is called even if the caller has given
// up: with the reply's fault, on the loop's goroutine, or with a Fatal fault if the
// command was never sent. A loop that stops with the command inside never calls it.
func (d *Dispatcher) Call(ctx context.Context, cmd command.Command, onOutcome func(effect.Fault)) (command.Reply, error) {
	if onOutcome == nil {
		onOutcome = func(effect.Fault) {}
	}
	replies := make(chan command.Reply, 1)
	err := d.send(ctx, queued{input: loop.Input{Message: cmd}, answered: func(reply command.Reply) {
		onOutcome(reply.Fault)
		replies <- reply
	}})
	if err != nil {
		onOutcome(effect.Fault{Kind: effect.Fatal, Text: err.Error()})
		return command.Reply{}, err
	}
	select {
	case reply := <-replies:
		return reply, nil
	case <-ctx.Done():
		return command.Reply{}, fmt.Errorf("the command may still take effect: %w", ctx.Err())
	case <-d.Done():
		if len(replies) > 0 {
			return <-replies, nil
		}
		return command.Reply{}, d.Err()
	}
}

func (d *Dispatcher) send(ctx context.Context, q queued) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case d.inputs <- q:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-d.Done():
		return d.Err()
	}
}

// Stats returns the counts so far.
func (d *Dispatcher) Stats() Stats {
	return Stats{
		Steps: d.steps.Load(), Commits: d.commits.Load(), Panics: d.panics.Load(),
		Queued: len(d.inputs), Effects: d.effects.count(),
	}
}

// Context ends when the loop begins to stop.
func (d *Dispatcher) Context() context.Context { return d.effects.ctx }

// Done is closed when the loop has stopped.
func (d *Dispatcher) Done() <-chan struct{} { return d.stopped.Done() }

// Err is nil until the loop has stopped. Then it is a command.ErrClosed, with the bug that stopped it if one did.
func (d *Dispatcher) Err() error { return context.Cause(d.stopped) }

// Close stops the loop, aborts the effects in flight, and waits within ctx for
// them to return. It stops no task.
func (d *Dispatcher) Close(ctx context.Context) error {
	d.stop()
	<-d.Done()
	return d.effects.wait(ctx)
}
