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
	// maxSlow is how many slow templates run at once, each in a process of its own.
	maxSlow = 4
	// maxSlowOfOne is how many of those slots one text may hold or queue for. Its
	// replicas then leave one free, and few are ever ahead of another text.
	maxSlowOfOne = maxSlow - 1
	// slowWall counts a template as slow even if it uses no processor time.
	slowWall  = time.Second
	idleAfter = 30 * time.Second
	attempts  = 3
)

var (
	errClosed  = errors.New("the renderer is closed")
	errEvicted = errors.New("too many slow templates")
)

// Pool runs templates. It has one helper process while there is work, and more
// only while slow templates would hold up the others. It is safe for concurrent use.
type Pool struct {
	quick, slow chan struct{} // semaphores
	life        context.Context
	close       context.CancelCauseFunc
	running     sync.WaitGroup
	executions  atomic.Int64
	idleAfter   time.Duration

	mu        sync.Mutex
	idle      *process
	idleTimer *time.Timer
	memos     map[Template]*memo
	memoBytes int
}

// NewPool returns a Pool, which starts no process until it needs one.
func NewPool() *Pool {
	p := &Pool{quick: make(chan struct{}, 1), slow: make(chan struct{}, maxSlow), memos: map[Template]*memo{}, idleAfter: idleAfter}
	p.life, p.close = context.WithCancelCause(context.Background())
	return p
}

// Executions counts the times that a helper was given a template.
func (p *Pool) Executions() int64 { return p.executions.Load() }

// Warm starts a helper in the background unless one is there, for a template that
// is about to come. If that fails, the template's own execution says why.
func (p *Pool) Warm() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.life.Err() != nil || p.idle != nil {
		return
	}
	select {
	case p.quick <- struct{}{}:
		p.running.Go(func() {
			defer func() { <-p.quick }()
			if proc, err := p.take(); err == nil {
				p.put(proc, true)
			}
		})
	default:
	}
}

// Close ends every helper, and fails the executions in flight.
func (p *Pool) Close() {
	p.mu.Lock()
	p.close(errClosed)
	p.mu.Unlock()
	p.running.Wait()
	p.rest()
}

// rest lets go of the idle helper and of remembered outcomes.
func (p *Pool) rest() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.idle != nil {
		p.idleTimer.Stop()
		p.idle.end()
		p.idle = nil
	}
	p.dropMemos()
}

func (p *Pool) take() (*process, error) {
	p.mu.Lock()
	proc := p.idle
	p.idle = nil
	p.mu.Unlock()
	if proc != nil {
		return proc, nil
	}
	return startProcess()
}

func (p *Pool) put(proc *process, usable bool) {
	p.mu.Lock()
	if usable = usable && p.idle == nil; usable {
		p.idle = proc
	}
	if p.idleTimer == nil {
		p.idleTimer = time.AfterFunc(p.idleAfter, p.rest)
	}
	p.idleTimer.Reset(p.idleAfter)
	p.mu.Unlock()
	if !usable {
		proc.end()
	}
}

// execute runs a job to its end, again if its helper dies of something else.
func (p *Pool) execute(ctx context.Context, slow lane, job Job, a agent, onSlow func()) (outcome Outcome, err error) {
	next := lane{p.quick}
	for range attempts {
		if outcome, err = p.attempt(ctx, next, slow, job, a, onSlow); err == nil || ctx.Err() != nil {
			break
		}
		if errors.Is(err, errEvicted) {
			next = slow
		}
	}
	return outcome, err
}

// attempt runs a job in a lane. A slow job moves from the quick lane to the slow
// one, or is evicted if that is full.
func (p *Pool) attempt(ctx context.Context, in, slow lane, job Job, a agent, onSlow func()) (Outcome, error) {
	if err := in.enter(ctx); err != nil {
		return Outcome{}, err
	}
	ctx, evict := context.WithCancelCause(ctx)
	defer evict(nil)
	var moving sync.Once
	move := func() {
		moving.Do(func() {
			switch onSlow(); {
			case slices.Equal(in, slow):
			case slow.tryEnter():
				in.leave()
				in = slow
			default:
				evict(errEvicted)
			}
		})
	}
	defer func() {
		moving.Do(func() {}) // The lane stays as it is from here on.
		in.leave()
	}()

	proc, err := p.take()
	if err != nil {
		return Outcome{}, err
	}
	defer time.AfterFunc(slowWall, move).Stop()
	p.executions.Add(1)
	result, err := proc.run(ctx, job, a, move)
	p.put(proc, err == nil && !result.Spent)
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
