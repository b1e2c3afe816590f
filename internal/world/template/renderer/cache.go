package renderer

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/sys/wait"
)

const (
	maxTraces    = 8 // for each template
	maxMemoBytes = 64 << 20
	// traceTTL is how long an outcome is reused: long enough for one change to reach every task.
	traceTTL = 10 * time.Second
)

// memo caches the latest executions of one Template.
type memo struct {
	mutex  chan struct{} // a lock on traces, held during an execution until that becomes slow
	slow   chan struct{} // a semaphore for holding, or waiting for, the Pool's slow slots
	traces []*trace

	// These are guarded by the Pool's lock.
	users  int
	byTask map[string]*replicas // by Caller.Task

	// sawSlow is cancelled, by markSlow, when an execution of the template becomes slow.
	// It is renewed when the template has no callers left.
	sawSlow  context.Context
	markSlow context.CancelFunc
}

// replicas are the concurrent callers of one template for one task.
type replicas struct {
	users   int // guarded by the Pool's lock
	runaway atomic.Pointer[Failure]
}

// request is one call of Execute, with the memo of its template.
type request struct {
	Caller
	*memo
	replicas *replicas

	// These are used if there is no execution to share.
	trace   *trace
	lane    lane
	unlock  func()      // releases the memo's lock, once
	overCPU atomic.Bool // the execution has used more than slowCPU
}

// Execute returns the outcome of a job. It shares an execution with the same inputs that
// is running or has just ended. An error is never the template's fault; see Outcome.Failure.
func (p *Pool) Execute(ctx context.Context, job Job, caller Caller) (Outcome, error) {
	if len(job.Template.Text) > MaxText {
		return failed("it is larger than %d MiB", MaxText>>20), nil
	}
	v := p.enter(job.Template, caller)
	if v == nil {
		return Outcome{}, errClosed
	}
	defer p.leave(v)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(p.lifetime, func() { cancel(errClosed) })()

	for {
		if err := v.lock(ctx); err != nil {
			return Outcome{}, err
		}
		t, finished := v.find(job, v.Answer)
		if t == nil {
			return p.record(ctx, v, job)
		}
		<-v.mutex
		if finished {
			return t.outcome, nil
		}
		_ = wait.For(ctx, t.done) // The next lock reports the end of ctx.
	}
}

func (v *request) lock(ctx context.Context) error {
	if !v.isSuspect() {
		select {
		case v.mutex <- struct{}{}:
			if v.isSuspect() {
				v.Delayed()
			}
			return nil
		case <-v.sawSlow.Done():
		case <-ctx.Done():
		}
	}
	v.Delayed()
	return acquire(ctx, v.mutex)
}

func (v *request) isSuspect() bool { return v.sawSlow.Err() != nil }

func (m *memo) find(job Job, answer func(Question) Answer) (found *trace, finished bool) {
	for _, t := range slices.Backward(m.traces) {
		switch done := wait.Closed(t.done); {
		case done && t.shareable && time.Since(t.ended) < traceTTL && t.matches(job, answer):
			return t, true
		case !done && t.matches(job, answer):
			found = t
		}
	}
	return found, false
}

// record executes a job and caches its trace. It releases the memo's lock when the job ends or becomes slow.
func (p *Pool) record(ctx context.Context, v *request, job Job) (Outcome, error) {
	t := &trace{job: job, done: make(chan struct{})}
	v.traces = append(slices.Delete(v.traces, 0, max(0, len(v.traces)+1-maxTraces)), t)
	v.trace, v.lane, v.unlock = t, lane{p.quick}, sync.OnceFunc(func() { <-v.mutex })
	defer v.unlock()
	defer close(t.done)
	if v.isSuspect() {
		v.lane = lane{p.suspect}
	}
	outcome, err := p.execute(ctx, v)
	if t.shareable = err == nil && !outcome.Varies; t.shareable {
		t.outcome, t.ended = outcome, time.Now()
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if p.memoBytes += len(job.Template.Text) + len(outcome.Output) + 200*len(t.steps) + 4096; p.memoBytes > maxMemoBytes {
		p.dropMemos()
	}
	return outcome, err
}

func (p *Pool) enter(t Template, caller Caller) *request {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lifetime.Err() != nil {
		return nil
	}
	m := p.memos[t]
	if m == nil {
		m = &memo{mutex: make(chan struct{}, 1), slow: make(chan struct{}, maxSlowPerTemplate), byTask: map[string]*replicas{}}
		p.memos[t] = m
	}
	if m.users++; m.users == 1 {
		m.sawSlow, m.markSlow = context.WithCancel(context.Background())
	}
	r := m.byTask[caller.Task]
	if r == nil || r.runaway.Load() != nil { // A caller that arrives after the failure may have other data.
		r = new(replicas)
		m.byTask[caller.Task] = r
	}
	r.users++
	if caller.Delayed == nil {
		caller.Delayed = func() {}
	}
	p.running.Add(1)
	return &request{Caller: caller, memo: m, replicas: r}
}

func (p *Pool) leave(v *request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	v.users--
	if v.replicas.users--; v.replicas.users == 0 && v.byTask[v.Task] == v.replicas {
		delete(v.byTask, v.Task)
	}
	p.running.Done()
}

// dropMemos drops the memos that are not in use. The caller holds p.mu.
func (p *Pool) dropMemos() {
	maps.DeleteFunc(p.memos, func(_ Template, m *memo) bool { return m.users == 0 })
	p.memoBytes = 0
}
