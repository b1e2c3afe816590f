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
	// attempts bounds the runs of one job, which starts over if it is evicted or its helper is killed.
	attempts = 3
)

var errEvicted = errors.New("too many slow templates")

// poolRun is one execution of a job in the Pool.
type poolRun struct {
	job           Job
	agent         agent
	current, slow lane
	replicas      *replicas
	onSlow        func()
	overCPU       atomic.Bool // it has used more than slowCPU
}

// shouldAbort reports whether the execution is slow and a replica's has already exceeded a limit.
func (x *poolRun) shouldAbort() bool { return x.overCPU.Load() && x.replicas.runaway.Load() != nil }

// execute runs a job to its end. It starts over if the job is evicted, or the helper dies for another reason.
func (p *Pool) execute(ctx context.Context, x *poolRun) (outcome Outcome, err error) {
	for range attempts {
		if outcome, err = p.attempt(ctx, x); err == nil || ctx.Err() != nil {
			break
		}
		if x.shouldAbort() {
			return x.replicas.abortOutcome(), nil
		}
		if errors.Is(err, errEvicted) {
			x.current = x.slow
		}
	}
	return outcome, err
}

// attempt runs a job in its current lane. A job that becomes slow moves to the slow
// lane, or is evicted if that is full.
func (p *Pool) attempt(ctx context.Context, x *poolRun) (Outcome, error) {
	if err := x.current.enter(ctx); err != nil {
		return Outcome{}, err
	}
	ctx, evict := context.WithCancelCause(ctx)
	defer evict(nil)
	var moving sync.Once
	move := func() {
		moving.Do(func() {
			switch x.onSlow(); {
			case slices.Equal(x.current, x.slow):
			case x.slow.tryEnter():
				x.current.leave()
				x.current = x.slow
			default:
				evict(errEvicted)
			}
		})
	}
	defer func() {
		moving.Do(func() {}) // Prevents a later move.
		x.current.leave()
	}()
	if x.shouldAbort() {
		return Outcome{}, errEvicted
	}

	proc, err := p.take()
	if err != nil {
		return Outcome{}, err
	}
	defer time.AfterFunc(slowWall, move).Stop()
	p.executions.Add(1)
	result, err := proc.run(ctx, x.job, x.agent, func() {
		if x.overCPU.Store(true); x.shouldAbort() {
			evict(errEvicted)
		} else {
			move()
		}
	})
	p.put(proc, err == nil && !result.Retire)
	// Record the failure before leaving the lane, so that the next replica to enter sees it.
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
