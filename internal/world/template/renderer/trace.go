package renderer

import (
	"sync"
	"time"
)

// trace is one execution with everything that it read. A job that would read the same
// values can reuse the outcome.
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
