package renderer

import (
	"context"
	"slices"
	"sync"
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
	users  int // guarded by the Pool's lock
}

// trace is one execution with all that it read. Whoever would read the same gets
// the same outcome.
type trace struct {
	job  Job
	done chan struct{}

	mu    sync.Mutex
	steps []step
	env   []string

	// These are set before done is closed.
	outcome   Outcome
	shareable bool
	ended     time.Time
}

type step struct {
	question     Question
	rev, refusal string
}

// recorder answers an execution and fills its trace.
type recorder struct {
	*trace
	answer func(Question) Answer
}

func (r recorder) ask(q Question) Answer {
	a := r.answer(q)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.steps = append(r.steps, step{q, a.Rev, a.Refusal})
	return a
}

func (r recorder) readEnv(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.env = append(r.env, name)
}

// matches reports whether job would have read the same as the trace so far.
func (t *trace) matches(job Job, answer func(Question) Answer) bool {
	t.mu.Lock()
	steps, env := t.steps, t.env
	t.mu.Unlock()
	for _, name := range env {
		theirs, had := t.job.Env[name]
		if ours, has := job.Env[name]; has != had || ours != theirs {
			return false
		}
	}
	for _, s := range steps {
		if a := answer(s.question); a.Rev != s.rev || a.Refusal != s.refusal {
			return false
		}
	}
	return true
}

// Execute gives the outcome of a job, and runs it unless an execution with the
// same inputs is in flight or has just ended. It calls answer, from the caller's
// goroutine, for every Read of the outcome and perhaps for more; equal requests
// must get equal answers. An error is never the template's fault.
func (p *Pool) Execute(ctx context.Context, job Job, answer func(Question) Answer) (Outcome, error) {
	if len(job.Template.Text) > MaxText {
		return failed("it is larger than %d MiB", MaxText>>20), nil
	}
	m := p.enter(job.Template)
	if m == nil {
		return Outcome{}, errClosed
	}
	defer p.leave(m)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(p.life, func() { cancel(errClosed) })()

	for {
		if err := acquire(ctx, m.turn); err != nil {
			return Outcome{}, err
		}
		t, finished := m.find(job, answer)
		if t == nil {
			return p.record(ctx, m, job, answer)
		}
		<-m.turn
		if finished {
			return t.outcome, nil
		}
		select {
		case <-t.done:
		case <-ctx.Done():
		}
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
func (p *Pool) record(ctx context.Context, m *memo, job Job, answer func(Question) Answer) (Outcome, error) {
	t := &trace{job: job, done: make(chan struct{})}
	m.traces = append(slices.Delete(m.traces, 0, max(0, len(m.traces)+1-maxTraces)), t)
	yield := sync.OnceFunc(func() { <-m.turn })
	defer yield()
	defer close(t.done)
	outcome, err := p.execute(ctx, lane{m.slow, p.slow}, job, recorder{t, answer}, yield)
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

func (p *Pool) enter(t Template) *memo {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.life.Err() != nil {
		return nil
	}
	if p.memos[t] == nil {
		p.memos[t] = &memo{turn: make(chan struct{}, 1), slow: make(chan struct{}, maxSlowOfOne)}
	}
	p.memos[t].users++
	p.running.Add(1)
	return p.memos[t]
}

func (p *Pool) leave(m *memo) {
	p.mu.Lock()
	defer p.mu.Unlock()
	m.users--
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
