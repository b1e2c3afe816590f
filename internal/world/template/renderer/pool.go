package renderer

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxSlow is how many slow templates run at once, each in a process of its own.
	maxSlow = 4
	// maxSlowOfOne is how many of those slots one text may hold or queue for. Its
	// replicas then leave some free, and few are ever ahead of another text.
	maxSlowOfOne = maxSlow / 2
	idleAfter    = 30 * time.Second
)

var errClosed = errors.New("the renderer is closed")

// Pool runs templates. It has one helper process while there is work, and more
// only while slow templates would hold up the others. It is safe for concurrent use.
type Pool struct {
	// An execution starts in quick, or in doubtful if another of its text is slow.
	quick, doubtful, slow chan struct{} // semaphores

	life       context.Context
	close      context.CancelCauseFunc
	running    sync.WaitGroup
	executions atomic.Int64
	idleAfter  time.Duration

	mu        sync.Mutex
	idle      *process
	idleTimer *time.Timer
	memos     map[Template]*memo
	memoBytes int
}

// NewPool returns a Pool, which starts no process until it needs one.
func NewPool() *Pool {
	p := &Pool{
		quick: make(chan struct{}, 1), doubtful: make(chan struct{}, 1), slow: make(chan struct{}, maxSlow),
		memos: map[Template]*memo{}, idleAfter: idleAfter,
	}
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
