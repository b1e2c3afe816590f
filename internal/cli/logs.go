package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/agent/explain"
	"github.com/troupe/troupe/internal/cli/client"
	"github.com/troupe/troupe/internal/cli/console"
	"github.com/troupe/troupe/internal/sys/logs"
	"github.com/troupe/troupe/messages"
)

type logPrinter struct {
	*remote
	options  troupe.LogOptions
	since    sinceFlag
	labelled bool // there are several tasks
}

func (a *app) logs() *cobra.Command {
	p := &logPrinter{remote: a.remote(&cobra.Command{
		Use:   "logs NAME",
		Short: "Print the output of tasks",
		Long: `The output of one task comes byte for byte, apart from control characters on a
terminal. With several tasks, each line has the task's name in front. --follow goes
on through restarts and replacements, until the job or the named allocation has ended.
A periodic or parameterized job stands for its latest run.`,
		Example: "  runtime logs -f --stderr web/server",
		Args:    argCount(1, 1),
	}).withNames().withTask().withJSON()}
	flags := p.command.Flags()
	flags.BoolVarP(&p.options.Follow, "follow", "f", false, "keep printing new output")
	flags.BoolVar(&p.options.Stderr, "stderr", false, "print stderr instead of stdout")
	flags.Var(&p.since, "since", "print only what was written since this `TIME`, such as 10m, 2d or 15:04")
	tail := flags.Uint16P("tail", "n", 0, "begin with this `NUMBER` of last lines, and not at the start")
	return p.setAction(onTarget(p.find, func(ctx context.Context, target client.Target) (err error) {
		if target.Launcher() {
			if target, err = p.latestRun(ctx, target, p.options.Follow); err != nil {
				return err
			}
		}
		lines := -1
		if flags.Changed("tail") {
			lines = int(*tail)
		}
		tasks := 0
		for _, a := range target.Current() {
			for _, task := range target.Tasks(a) {
				p.out.Reserve(explain.Label(a, task.Task.Name))
				tasks++
			}
		}
		if p.labelled = tasks != 1; p.options.Follow {
			return p.follow(ctx, target, lines)
		}
		if tasks == 0 {
			return fmt.Errorf("%s has no allocation, and so no output; `runtime why %[1]s` says why", target)
		}
		for _, a := range target.Current() {
			for _, task := range target.Tasks(a) {
				if err := p.print(ctx, a, task.Task, lines); err != nil {
					return err
				}
			}
		}
		return nil
	}))
}

func (p *logPrinter) follow(ctx context.Context, target client.Target, lines int) error {
	streams, ctx := errgroup.WithContext(ctx)
	seen := map[troupe.AllocID]bool{}
	begin := func(a api.Alloc, lines int) {
		for _, task := range target.Tasks(a) {
			streams.Go(func() error { return p.print(ctx, a, task.Task, lines) })
		}
	}
	for _, a := range target.Job.Allocs {
		seen[a.ID] = true
	}
	for _, a := range target.Current() {
		begin(a, lines)
	}
	streams.Go(func() error {
		_, err := p.Watch(ctx, target.Job.Key, func(job api.Job) bool {
			over := job.State == messages.JobDead
			for _, a := range job.Allocs {
				if !seen[a.ID] && target.Covers(a) {
					seen[a.ID] = true
					begin(a, -1)
				}
				over = over || a.ID == target.Alloc && a.State.Final()
			}
			return over
		})
		if errors.Is(err, troupe.ErrNotFound) { // it has been purged
			return nil
		}
		return err
	})
	return streams.Wait()
}

// print prints a task's last lines, or for -1 all of them.
func (p *logPrinter) print(ctx context.Context, a api.Alloc, task troupe.TaskRef, lines int) error {
	options := p.options
	options.Since, options.Lines, options.FromEnd = p.since.Time, max(lines, 0), lines == 0
	options.Inexact = func() {
		p.err.Linef(console.Yellow, "warning: the output of %s may begin before %s, since its log has no exact times that far back", explain.Label(a, task.Name), console.Clock(p.since.Local()))
	}
	options.Skipped = func(files int) {
		p.err.Linef(console.Yellow, "warning: the output of %s has a gap here: %s", explain.Label(a, task.Name), logs.SkipWarning(files))
	}
	log, err := p.Logs(ctx, task, options)
	if err != nil {
		return err
	}
	defer log.Close()
	if !p.labelled && !p.json {
		return p.out.Copy(log)
	}
	cut := console.NewLines(func(line string) {
		if p.json {
			p.printLine(struct {
				Alloc      troupe.AllocID
				Task, Line string
			}{task.Alloc, task.Name, line})
		} else {
			p.out.Tagged(explain.Label(a, task.Name), line)
		}
	})
	defer cut.Flush()
	_, err = io.Copy(cut, log)
	return err
}
