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

// ask answers a question of the execution, and adds it to the trace.
func (t *trace) ask(q Question, answer func(Question) Answer) Answer {
	a := answer(q)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.steps = append(t.steps, step{q, a.Rev, a.Refusal})
	return a
}

func (t *trace) readEnv(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.env = append(t.env, name)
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
