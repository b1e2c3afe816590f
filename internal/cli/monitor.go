package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/agent/explain"
	"github.com/troupe/troupe/internal/cli/console"
	"github.com/troupe/troupe/messages"
)

// monitor is a command that changes a job, and then shows what follows.
type monitor struct {
	*remote
	detach  bool
	timeout time.Duration
	// before chooses the events since the change.
	before troupe.EventFilter
	shown  map[troupe.JobKey]uint64
}

func (r *remote) monitor() *monitor {
	m := &monitor{remote: r.withJSON(), shown: map[troupe.JobKey]uint64{}}
	r.command.Flags().BoolVarP(&m.detach, "detach", "d", false, "return once the agent has saved the change")
	r.command.Flags().DurationVar(&m.timeout, "timeout", 0, "fail after waiting this `DURATION`; the change goes on")
	return m
}

// setAction is remote.setAction with --timeout. It notes the latest event first, so that only later ones are shown.
func (m *monitor) setAction(work action) *cobra.Command {
	return m.remote.setAction(func(ctx context.Context, args []string) error {
		if m.timeout > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeoutCause(ctx, m.timeout, fmt.Errorf("gave up waiting after %s", m.timeout))
			defer cancel()
		}
		var err error
		if m.before, err = m.FromNow(ctx); err != nil {
			return err
		}
		return work(ctx, args)
	})
}

// await shows a job's events until done. If the wait is cut short, it says what the job was waiting for.
func (m *monitor) await(ctx context.Context, key troupe.JobKey, done func(api.Job) bool) (api.Job, error) {
	ctx, release := signal.NotifyContext(ctx, os.Interrupt)
	defer release()
	m.alignLabels(ctx, key)
	var showing sync.WaitGroup
	following, stop := context.WithCancel(ctx)
	showing.Go(func() { m.showEvents(following, key, true) })
	job, err := m.Watch(ctx, key, done)
	stop()
	showing.Wait()
	m.showEvents(ctx, key, false) // those that the stream had not delivered yet
	if err != nil && ctx.Err() != nil {
		m.explain(ctx, job)
		err = fmt.Errorf("%w; the agent goes on with job %q", context.Cause(ctx), key)
	}
	return job, err
}

func (m *monitor) alignLabels(ctx context.Context, key troupe.JobKey) {
	job, _ := m.Job(ctx, key) // the watch reports what is wrong
	for _, a := range job.Allocs {
		for _, task := range a.Tasks {
			m.out.Reserve(explain.Label(a, task.Task.Name))
		}
	}
}

func (m *monitor) showEvents(ctx context.Context, key troupe.JobKey, follow bool) {
	if m.json {
		return
	}
	filter := m.before
	filter.Job = key
	// If the agent has gone, the watch reports that.
	_ = m.Events(ctx, filter, follow, func(e troupe.Event) {
		if e.Seq > m.shown[key] && !console.Routine(e.Event) {
			m.shown[key] = e.Seq
			m.out.Event(e.Event)
		}
	})
}

func (m *monitor) explain(ctx context.Context, job api.Job) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second) // The wait may have ended with ctx.
	defer cancel()
	if len(job.Versions) > 0 {
		printFindings(m.err, m.withDetails(ctx, explain.Why(job, time.Now())))
	}
}

// report is what --json prints for each job that was changed.
type report struct {
	Job       troupe.JobKey
	Version   int
	Unchanged bool `json:",omitempty"`
	OK        bool
	Outcome   string
}

// awaitOutcome waits until a version of a job is up or has failed, and prints the outcome.
func (m *monitor) awaitOutcome(ctx context.Context, r report) (failure error) {
	r.Outcome = "is submitted"
	if !m.detach {
		job, err := m.await(ctx, r.Job, func(job api.Job) bool {
			r.Outcome, failure = explain.Outcome(job, r.Version, time.Now())
			return r.Outcome != "" || failure != nil
		})
		if failure != nil {
			m.explain(ctx, job)
			err = fmt.Errorf("job %q, version %d: %w", r.Job, r.Version, failure)
			if r.Unchanged {
				err = errors.Join(err, howToRetry(job, r.Version))
			}
		}
		failure = err
	}
	if r.OK = failure == nil; !r.OK {
		r.Outcome = failure.Error()
	}
	switch {
	case m.json:
		m.printLine(r)
	case r.OK && r.Unchanged:
		m.out.Linef(console.Green, "Job %q is unchanged, and version %d %s.", r.Job, r.Version, r.Outcome)
	case r.OK:
		m.out.Linef(console.Green, "Job %q, version %d, %s.", r.Job, r.Version, r.Outcome)
	}
	return failure
}

// howToRetry is for a version that was submitted again unchanged. It is nil unless that version's rollout has failed.
func howToRetry(job api.Job, version int) error {
	if !slices.ContainsFunc(job.Deployments, func(d messages.Deployment) bool { return d.Version == version && d.State == messages.DeploymentFailed }) {
		return nil
	}
	first := fmt.Sprintf("`runtime stop %s`", job.Key)
	for _, v := range job.Versions {
		if v.Stable && v.Number < version {
			first = fmt.Sprintf("`runtime revert %s %d`, or %s,", job.Key, v.Number, first)
			break
		}
	}
	return fmt.Errorf("the job is unchanged, so nothing was tried again; change it, or use %s and then run it again", first)
}
