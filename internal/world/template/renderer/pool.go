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
	// maxSlowPerTemplate is how many of those slots one template may hold or wait for, so
	// that its replicas leave some free, and few of them queue ahead of another template.
	maxSlowPerTemplate = maxSlow / 2
	idleTimeout        = 30 * time.Second
)

var errClosed = errors.New("the renderer is closed")

// Pool runs templates. It has one helper process while there is work, and more
// only while slow templates would hold up the others. It is safe for concurrent use.
type Pool struct {
	// An execution starts in quick, or in suspect if another execution of its template is slow.
	quick, suspect, slow chan struct{} // semaphores

	lifetime    context.Context
	close       context.CancelCauseFunc
	running     sync.WaitGroup
	executions  atomic.Int64
	idleTimeout time.Duration

	mu        sync.Mutex
	idle      *process
	idleTimer *time.Timer
	memos     map[Template]*memo
	memoBytes int
}

// NewPool returns a Pool, which starts no process until it needs one.
func NewPool() *Pool {
	p := &Pool{
		quick: make(chan struct{}, 1), suspect: make(chan struct{}, 1), slow: make(chan struct{}, maxSlow),
		memos: map[Template]*memo{}, idleTimeout: idleTimeout,
	}
	p.lifetime, p.close = context.WithCancelCause(context.Background())
	return p
}

// Executions returns how many templates have been sent to a helper.
func (p *Pool) Executions() int64 { return p.executions.Load() }

// Warm starts a helper in the background, unless there is one, ahead of the first
// template. An error is ignored, since that template's execution will report it.
func (p *Pool) Warm() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if quick := (lane{p.quick}); p.lifetime.Err() == nil && p.idle == nil && quick.tryEnter() {
		p.running.Go(func() {
			defer quick.leave()
			if proc, err := p.take(); err == nil {
				p.put(proc, true)
			}
		})
	}
}

// Close ends every helper, and fails the executions in flight.
func (p *Pool) Close() {
	p.mu.Lock()
	p.close(errClosed)
	p.mu.Unlock()
	p.running.Wait()
	p.releaseIdle()
}

// releaseIdle stops the idle helper and drops the cached outcomes.
func (p *Pool) releaseIdle() {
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
		p.idleTimer = time.AfterFunc(p.idleTimeout, p.releaseIdle)
	}
	p.idleTimer.Reset(p.idleTimeout)
	p.mu.Unlock()
	if !usable {
		proc.end()
	}
}
