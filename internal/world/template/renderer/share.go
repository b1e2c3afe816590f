package renderer

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxTraces    = 8 // for each template
	maxMemoBytes = 64 << 20
	// traceLife is long enough for one change to reach every task.
	traceLife = 10 * time.Second
)

// memo holds the latest executions of one Template.
type memo struct {
	turn   chan struct{} // held to use traces, and to execute until that turns slow
	slow   chan struct{} // held to have or wait for one of the Pool's slow slots
	traces []*trace

	// These are guarded by the Pool's lock.
	users  int
	byTask map[string]*replicas // by Caller.Task

	doubt *doubt // made by the first of its users, and the same for them all
}

// doubt is raised when an execution of a text turns slow, and lasts while the text has callers.
type doubt struct {
	raised chan struct{}
	raise  func()
}

// replicas are the callers of one text, for one task, that are in the Pool together.
type replicas struct {
	users   int // guarded by the Pool's lock
	runaway atomic.Pointer[Failure]
}

// verdict spares a slow replica the whole of the limit that another has passed.
func (r *replicas) verdict() Outcome {
	outcome := failed("it ran for more than %s of processor time, and in another allocation of the task %s", slowCPU, r.runaway.Load().Cause)
	outcome.Varies = true // It is no verdict on the same inputs of another task.
	return outcome
}

// visit is one caller's hold on a memo.
type visit struct {
	Caller
	*memo
	replicas *replicas
}

// Execute gives the outcome of a job, and runs it unless an execution with the
// same inputs is in flight or has just ended. An error is never the template's fault.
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
	defer context.AfterFunc(p.life, func() { cancel(errClosed) })()

	for {
		if err := v.takeTurn(ctx); err != nil {
			return Outcome{}, err
		}
		t, finished := v.find(job, v.Answer)
		if t == nil {
			return p.record(ctx, v, job)
		}
		<-v.turn
		if finished {
			return t.outcome, nil
		}
		select {
		case <-t.done:
		case <-ctx.Done():
		}
	}
}

func (v *visit) takeTurn(ctx context.Context) error {
	if !v.doubted() {
		select {
		case v.turn <- struct{}{}:
			if v.doubted() {
				v.delayed()
			}
			return nil
		case <-v.doubt.raised:
		case <-ctx.Done():
		}
	}
	v.delayed()
	return acquire(ctx, v.turn)
}

func (v *visit) doubted() bool {
	select {
	case <-v.doubt.raised:
		return true
	default:
		return false
	}
}

func (v *visit) delayed() {
	if v.Delayed != nil {
		v.Delayed()
	}
}

func (m *memo) find(job Job, answer func(Question) Answer) (found *trace, finished bool) {
	for _, t := range slices.Backward(m.traces) {
		select {
		case <-t.done:
			if t.shareable && time.Since(t.ended) < traceLife && t.matches(job, answer) {
				return t, true
			}
		default:
			if t.matches(job, answer) {
				found = t
			}
		}
	}
	return found, false
}

// record executes a job, and gives up the memo's turn when that ends or turns slow.
func (p *Pool) record(ctx context.Context, v *visit, job Job) (Outcome, error) {
	t := &trace{job: job, done: make(chan struct{})}
	v.traces = append(slices.Delete(v.traces, 0, max(0, len(v.traces)+1-maxTraces)), t)
	yield := sync.OnceFunc(func() { <-v.turn })
	defer yield()
	defer close(t.done)
	x := &passage{job: job, agent: recorder{t, v.Answer}, in: lane{p.quick}, slow: lane{v.slow, p.slow}, replicas: v.replicas}
	if v.doubted() {
		x.in = lane{p.doubtful}
	}
	x.onSlow = func() {
		v.doubt.raise()
		v.delayed()
		yield()
	}
	outcome, err := p.execute(ctx, x)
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

func (p *Pool) enter(t Template, caller Caller) *visit {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.life.Err() != nil {
		return nil
	}
	m := p.memos[t]
	if m == nil {
		m = &memo{turn: make(chan struct{}, 1), slow: make(chan struct{}, maxSlowOfOne), byTask: map[string]*replicas{}}
		p.memos[t] = m
	}
	if m.users++; m.users == 1 {
		raised := make(chan struct{})
		m.doubt = &doubt{raised, sync.OnceFunc(func() { close(raised) })}
	}
	r := m.byTask[caller.Task]
	if r == nil || r.runaway.Load() != nil { // Who comes after a verdict may have other data.
		r = new(replicas)
		m.byTask[caller.Task] = r
	}
	r.users++
	p.running.Add(1)
	return &visit{Caller: caller, memo: m, replicas: r}
}

func (p *Pool) leave(v *visit) {
	p.mu.Lock()
	defer p.mu.Unlock()
	v.users--
	if v.replicas.users--; v.replicas.users == 0 && v.byTask[v.Task] == v.replicas {
		delete(v.byTask, v.Task)
	}
	p.running.Done()
}

// dropMemos forgets the templates that nobody is executing. The Pool's lock is held.
func (p *Pool) dropMemos() {
	for t, m := range p.memos {
		if m.users == 0 {
			delete(p.memos, t)
		}
	}
	p.memoBytes = 0
}
