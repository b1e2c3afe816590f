// Package foreground runs jobs with no daemon: it shows what they do, and leaves
// nothing behind when it ends.
package foreground

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent"
	"github.com/troupe/troupe/internal/agent/config"
	"github.com/troupe/troupe/internal/cli/console"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
)

type run struct {
	node  *troupe.Node
	files []*jobspec.File
	specs []*messages.Job // of the files, for their keys and policies
	show  display
	out   *console.Console
	// earlier holds the allocations that were there before this run.
	earlier map[troupe.AllocID]bool
}

// Run runs jobs until they have all ended, or until stop ends; the end of force
// then kills what has not yet stopped. It returns nil if nothing failed.
// A config without a data directory gets a temporary one. out gets events and task output, and logTo the node's log.
func Run(stop, force context.Context, config config.Config, files []*jobspec.File, out, logTo *console.Console) (err error) {
	r := &run{files: files, out: out}
	if r.specs, err = compile(files); err != nil {
		return err
	}
	if config.Node.DataDir == "" {
		var remove func() error
		if config.Node.DataDir, remove, err = agent.TempDir(); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, remove()) }()
	}
	show, log := newDisplay(config, r.specs, out, logTo)
	a, err := agent.Start(stop, config, log)
	if err != nil {
		return r.ignoreStop(stop, err)
	}
	r.node, r.show = a.Node, show
	if mode, err := r.checkJobs(force); err != nil {
		return errors.Join(err, a.Close(force, mode))
	}
	if a.DevConsul != nil {
		r.note(troupe.JobKey{}, "Consul", "a throw-away agent listens on "+a.DevConsul.Addr)
	}
	if a.URL != "" {
		r.note(troupe.JobKey{}, "API", fmt.Sprintf("%s, with the token in %s/%s", a.URL, config.Node.DataDir, agent.TokenName))
	}

	var tail *tail
	if err = r.clearPrevious(stop); err == nil {
		tail, err = newTail(r)
	}
	if err == nil {
		err = r.submitAndWait(stop)
	}
	if stop.Err() != nil {
		err = r.ignoreStop(stop, err)
		r.note(troupe.JobKey{}, "Stopping", fmt.Sprintf("%v; a second signal kills the tasks", context.Cause(stop)))
	}
	if tail != nil {
		tail.openAll()
		defer func() {
			if !drain(stop, force, tail, out) {
				log.Warn().Msg("the rest of the output is not shown, since it was not read")
			}
		}()
	}
	closeErr := a.Close(force, troupe.StopTasks)
	if force.Err() != nil && errors.Is(closeErr, context.Canceled) {
		closeErr = errors.New("stopped by force: the tasks that still ran were killed")
	}
	return errors.Join(err, closeErr)
}

func compile(files []*jobspec.File) (specs []*messages.Job, err error) {
	var all jobspec.Problems
	for _, file := range files {
		spec, problems := file.Compile(jobspec.CompileOptions{})
		if all = append(all, problems...); spec == nil {
			continue
		}
		if slices.ContainsFunc(specs, func(other *messages.Job) bool { return other.Key == spec.Key }) {
			return nil, fmt.Errorf("two of the files hold job %q; rename one, or give it a namespace", spec.Key)
		}
		specs = append(specs, spec)
	}
	return specs, all.Err()
}

// ignoreStop treats a requested stop as a success, unless every job is a batch job.
func (r *run) ignoreStop(stop context.Context, err error) error {
	switch {
	case stop.Err() == nil || !errors.Is(err, context.Canceled):
		return err
	case slices.ContainsFunc(r.specs, func(job *messages.Job) bool { return !isPlainBatch(job) }):
		return nil
	default:
		return errors.New("stopped before the batch jobs had finished")
	}
}

func isPlainBatch(job *messages.Job) bool {
	return job.Type.Finite() && !job.Launches()
}

func (r *run) owns(job troupe.Job) bool {
	return slices.ContainsFunc(r.specs, func(spec *messages.Job) bool { return belongsTo(job, spec.Key) })
}

// checkJobs checks that every job can start. With an error, it also returns the mode in which to
// close the node, so that the tasks of an earlier run are not stopped.
func (r *run) checkJobs(ctx context.Context) (troupe.CloseMode, error) {
	jobs, err := r.node.Jobs(ctx)
	if err != nil {
		return troupe.LeaveTasks, err
	}
	mode := troupe.StopTasks
	var others []string
	for _, job := range jobs {
		if job.State != messages.JobDead {
			if mode = troupe.LeaveTasks; !r.owns(job) {
				others = append(others, job.Key.String())
			}
		}
	}
	if len(others) > 0 {
		return mode, fmt.Errorf("the data directory has other jobs that still run (%s), and up would stop them when it ends; "+
			"choose another directory, or start an agent on this one and stop them", strings.Join(others, ", "))
	}
	var all jobspec.Problems
	for _, file := range r.files {
		problems, err := r.node.Validate(ctx, file)
		if err != nil {
			return mode, err
		}
		all = append(all, problems...)
	}
	for _, warning := range all.Warnings() {
		r.showBriefly(func() { r.show.warn(warning) })
	}
	return mode, all.Err()
}

func (r *run) submitAndWait(ctx context.Context) error {
	for _, file := range r.files {
		if _, err := r.node.Submit(ctx, file); err != nil {
			return err
		}
	}
	return r.await(ctx)
}
