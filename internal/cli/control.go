package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/spf13/cobra"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/agent/explain"
	"github.com/troupe/troupe/internal/cli/client"
	"github.com/troupe/troupe/internal/cli/console"
	"github.com/troupe/troupe/messages"
)

// printResult prints what a command did to a job, an allocation or a task.
func (r *remote) printResult(job troupe.JobKey, task troupe.TaskRef, subject, outcome string) {
	if !r.json {
		r.out.Linef(console.Green, "%s %s.", subject, outcome)
		return
	}
	r.printLine(struct {
		Job     troupe.JobKey
		Alloc   troupe.AllocID `json:",omitempty"`
		Task    string         `json:",omitempty"`
		Outcome string
	}{job, task.Alloc, task.Name, outcome})
}

func (r *remote) printAllocResult(a api.Alloc, task, outcome string) {
	r.printResult(a.Placement.Job, troupe.TaskRef{Alloc: a.ID, Name: task}, fmt.Sprintf("%s (%s)", explain.Label(a, task), a.ID.Short()), outcome)
}

// eachLive calls do with each of a target's allocations that has not finished.
func eachLive(target client.Target, do func(api.Alloc) error) error {
	allocs := slices.DeleteFunc(target.Current(), func(a api.Alloc) bool { return a.State.Final() })
	if len(allocs) == 0 {
		return errNotRunning(target)
	}
	for _, a := range allocs {
		if err := do(a); err != nil {
			return err
		}
	}
	return nil
}

func errNotRunning(target client.Target) error {
	return fmt.Errorf("nothing of %s is running; `runtime why %[1]s` says why", target)
}

func (a *app) stop() *cobra.Command {
	m := a.remote(&cobra.Command{
		Use:   "stop NAME...",
		Short: "Stop jobs or allocations",
		Long: `Waits until the tasks have ended. A stopped job keeps its logs and versions until it
is purged or collected. A stopped allocation is replaced by its job.`,
		Args: argCount(1, anyNumber),
	}).withNames().monitor()
	var options troupe.StopOptions
	m.command.Flags().BoolVar(&options.Purge, "purge", false, "then remove the job, its children and their files")
	m.command.Flags().BoolVar(&options.NoDelay, "no-shutdown-delay", false, "skip shutdown_delay")
	m.command.Flags().BoolVar(&options.Force, "force", false, "kill at once, and run no poststop task")
	return m.setAction(func(ctx context.Context, names []string) error {
		var targets []client.Target
		for _, name := range names {
			target, err := m.findExact(ctx, name)
			switch {
			case err != nil:
				return err
			case target.Task != "":
				return usageError("%s is a task, which cannot be stopped alone; stop its job or its allocation, or restart it", target)
			case options.Purge && !target.Whole():
				return usageError("%s is a part of job %q, and only a whole job can be purged", target, target.Job.Key)
			}
			targets = append(targets, target)
		}
		var errs []error
		for _, target := range targets {
			if target.Whole() {
				errs = append(errs, m.stopJob(ctx, target.Job.Key, options))
			} else {
				errs = append(errs, eachLive(target, func(a api.Alloc) error { return m.stopAlloc(ctx, a, options) }))
			}
		}
		return errors.Join(errs...)
	})
}

func stopQuery(namespace string, options troupe.StopOptions) url.Values {
	return url.Values{
		"namespace": {namespace}, "purge": {strconv.FormatBool(options.Purge)},
		"force": {strconv.FormatBool(options.Force)}, "no_shutdown_delay": {strconv.FormatBool(options.NoDelay)},
	}
}

func (m *monitor) stopJob(ctx context.Context, key troupe.JobKey, options troupe.StopOptions) error {
	outcome, err := "is stopping", m.Do(ctx, http.MethodDelete, client.JobPath(key, ""), stopQuery(key.Namespace, options), nil)
	if err == nil && !m.detach {
		outcome = "has stopped"
		var job api.Job
		job, err = m.await(ctx, key, func(job api.Job) bool { return !job.Stopped || job.State == messages.JobDead && !options.Purge })
		if errors.Is(err, troupe.ErrNotFound) {
			outcome, err = "is purged", nil
		} else if err == nil && !job.Stopped {
			err = fmt.Errorf("job %q was submitted again while it stopped", key)
		}
	}
	if err == nil {
		m.printResult(key, troupe.TaskRef{}, fmt.Sprintf("Job %q", key), outcome)
	}
	return err
}

func (m *monitor) stopAlloc(ctx context.Context, a api.Alloc, options troupe.StopOptions) error {
	outcome, err := "is stopping", m.Do(ctx, http.MethodPut, "/v1/allocation/"+string(a.ID)+"/stop", stopQuery(client.AllNamespaces, options), nil)
	if err == nil && !m.detach {
		outcome = "has stopped"
		_, err = m.await(ctx, a.Placement.Job, func(job api.Job) bool { // An allocation is removed only once it has finished.
			return !slices.ContainsFunc(job.Allocs, func(now api.Alloc) bool { return now.ID == a.ID && !now.State.Final() })
		})
	}
	if err == nil {
		m.printAllocResult(a, "", outcome)
	}
	return err
}

func (a *app) signal() *cobra.Command {
	r := a.remote(&cobra.Command{
		Use:     "signal NAME SIGNAL",
		Short:   "Send a signal to tasks",
		Long:    "The signal's name is in any case, with or without SIG.",
		Example: "  runtime signal web/server HUP",
		Args:    argCount(2, 2),
	}).withNames().withTask().withJSON()
	return r.setAction(onTarget(r.findExact, func(ctx context.Context, target client.Target) error {
		var errs []error // a replica that is down must not keep the others from being signalled
		err := eachLive(target, func(a api.Alloc) error {
			request := nomad.AllocSignalRequest{Task: target.Task, Signal: r.command.Flags().Arg(1)}
			if err := r.Do(ctx, http.MethodPut, "/v1/client/allocation/"+string(a.ID)+"/signal", nil, request); errors.Is(err, troupe.ErrConflict) {
				errs = append(errs, fmt.Errorf("%s: %w", explain.Label(a, target.Task), err))
				return nil
			} else if err != nil {
				return err
			}
			r.printAllocResult(a, target.Task, "was signalled")
			return nil
		})
		return errors.Join(append(errs, err)...)
	}))
}
