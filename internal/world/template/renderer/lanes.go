package renderer

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/sys/wait"
)

const (
	// slowWall counts a template as slow even if it uses no processor time.
	slowWall = time.Second
	// attempts bounds the runs of one job, which starts over if it is evicted or its helper is killed.
	attempts = 3
)

var errEvicted = errors.New("too many slow templates")

// shouldAbort reports whether the execution is slow and a replica's has already exceeded a limit.
func (v *request) shouldAbort() bool { return v.overCPU.Load() && v.replicas.runaway.Load() != nil }

// execute runs a job to its end. It starts over if the job is evicted, or the helper dies for another reason.
func (p *Pool) execute(ctx context.Context, v *request) (outcome Outcome, err error) {
	slow := lane{v.slow, p.slow}
	for range attempts {
		if outcome, err = p.attempt(ctx, v, slow); err == nil || ctx.Err() != nil {
			break
		}
		if v.shouldAbort() {
			outcome = failed("it ran for more than %s of processor time, and in another allocation of the task %s", slowCPU, v.replicas.runaway.Load().Cause)
			outcome.Varies = true // Another task with the same inputs must not reuse it.
			return outcome, nil
		}
		if errors.Is(err, errEvicted) {
			v.lane = slow
		}
	}
	return outcome, err
}

// attempt runs a job in its current lane. A job that becomes slow moves to the slow
// lane, or is evicted if that is full.
func (p *Pool) attempt(ctx context.Context, v *request, slow lane) (Outcome, error) {
	if err := v.lane.enter(ctx); err != nil {
		return Outcome{}, err
	}
	ctx, evict := context.WithCancelCause(ctx)
	defer evict(nil)
	var moving sync.Once
	move := func() {
		moving.Do(func() {
			v.markSlow()
			v.Delayed()
			v.unlock()
			switch {
			case slices.Equal(v.lane, slow):
			case slow.tryEnter():
				v.lane.leave()
				v.lane = slow
			default:
				evict(errEvicted)
			}
		})
	}
	defer func() {
		moving.Do(func() {}) // Prevents a later move.
		v.lane.leave()
	}()
	if v.shouldAbort() {
		return Outcome{}, errEvicted
	}

	proc, err := p.take()
	if err != nil {
		return Outcome{}, err
	}
	defer time.AfterFunc(slowWall, move).Stop()
	p.executions.Add(1)
	result, err := proc.run(ctx, v, func() {
		if v.overCPU.Store(true); v.shouldAbort() {
			evict(errEvicted)
		} else {
			move()
		}
	})
	p.put(proc, err == nil && !result.Retire)
	// Record the failure before leaving the lane, so that the next replica to enter sees it.
	if failure := result.Outcome.Failure; failure != nil && failure.Runaway {
		v.replicas.runaway.Store(failure)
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
		if !wait.Offer(semaphore, struct{}{}) {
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
