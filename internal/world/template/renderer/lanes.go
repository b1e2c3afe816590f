package renderer

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// slowWall counts a template as slow even if it uses no processor time.
	slowWall = time.Second
	attempts = 3
)

var errEvicted = errors.New("too many slow templates")

// passage is one execution's way through the Pool's lanes.
type passage struct {
	job      Job
	agent    agent
	in, slow lane
	replicas *replicas
	onSlow   func()
	greedy   atomic.Bool // it has used slowCPU
}

// doomed reports whether the execution is going the way of a replica that ran away.
func (x *passage) doomed() bool { return x.greedy.Load() && x.replicas.runaway.Load() != nil }

// execute runs a job to its end, again if its helper dies of something else.
func (p *Pool) execute(ctx context.Context, x *passage) (outcome Outcome, err error) {
	for range attempts {
		if outcome, err = p.attempt(ctx, x); err == nil || ctx.Err() != nil {
			break
		}
		if x.doomed() {
			return x.replicas.verdict(), nil
		}
		if errors.Is(err, errEvicted) {
			x.in = x.slow
		}
	}
	return outcome, err
}

// attempt runs a job in its lane. A slow job moves to the slow one, or is evicted
// if that is full.
func (p *Pool) attempt(ctx context.Context, x *passage) (Outcome, error) {
	if err := x.in.enter(ctx); err != nil {
		return Outcome{}, err
	}
	ctx, evict := context.WithCancelCause(ctx)
	defer evict(nil)
	var moving sync.Once
	move := func() {
		moving.Do(func() {
			switch x.onSlow(); {
			case slices.Equal(x.in, x.slow):
			case x.slow.tryEnter():
				x.in.leave()
				x.in = x.slow
			default:
				evict(errEvicted)
			}
		})
	}
	defer func() {
		moving.Do(func() {}) // The lane stays as it is from here on.
		x.in.leave()
	}()
	if x.doomed() {
		return Outcome{}, errEvicted
	}

	proc, err := p.take()
	if err != nil {
		return Outcome{}, err
	}
	defer time.AfterFunc(slowWall, move).Stop()
	p.executions.Add(1)
	result, err := proc.run(ctx, x.job, x.agent, func() {
		if x.greedy.Store(true); x.doomed() {
			evict(errEvicted)
		} else {
			move()
		}
	})
	p.put(proc, err == nil && !result.Spent)
	// The verdict comes before the lane is left, so that the next replica in it knows.
	if failure := result.Outcome.Failure; failure != nil && failure.Runaway {
		x.replicas.runaway.Store(failure)
	}
	return result.Outcome, err
}

// lane is the semaphores that an execution holds, in the order of taking them.
type lane []chan struct{}

func (l lane) enter(ctx context.Context) error {
	for i, semaphore := range l {
		if err := acquire(ctx, semaphore); err != nil {
			l[:i].leave()
			return err
		}
	}
	return nil
}

func (l lane) tryEnter() bool {
	for i, semaphore := range l {
		select {
		case semaphore <- struct{}{}:
		default:
			l[:i].leave()
			return false
		}
	}
	return true
}

func (l lane) leave() {
	for _, semaphore := range slices.Backward(l) {
		<-semaphore
	}
}

func acquire(ctx context.Context, semaphore chan struct{}) error {
	if ctx.Err() == nil {
		select {
		case semaphore <- struct{}{}:
			return nil
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}
