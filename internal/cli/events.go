package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/cli/client"
	"github.com/troupe/troupe/internal/cli/console"
	"github.com/troupe/troupe/internal/engine/timeline"
	"github.com/troupe/troupe/internal/engine/view"
)

func (a *app) events() *cobra.Command {
	r := a.remote(&cobra.Command{
		Use:   "events [NAME]",
		Short: "Print what has happened, with its causes",
		Long: `Prints the latest events since the agent started. With --json, each is one line.
With --follow, NAME may be a job that is yet to be submitted.`,
		Args: argCount(0, 1),
	}).withNames().withTask().withJSON()
	follow := r.command.Flags().BoolP("follow", "f", false, "keep printing new events")
	tail := r.command.Flags().UintP("tail", "n", 100, "begin with this `NUMBER` of past events")
	return r.setAction(func(ctx context.Context, args []string) error {
		target := client.Target{Task: r.task}
		target.Job.Key.Namespace = r.namespace
		if len(args) > 0 {
			switch found, err := r.find(ctx, args[0]); {
			case err == nil:
				target = found
			case *follow && errors.Is(err, troupe.ErrNotFound):
				r.err.Linef(console.Yellow, "warning: there is no job %q yet", args[0])
				target.Job.Key.ID = args[0]
			default:
				return err
			}
		}
		// The agent cannot filter by every kind of target, so past events are filtered and counted here.
		filter := troupe.EventFilter{Job: target.Job.Key, Alloc: target.Alloc, Backlog: view.KeptEvents}
		var past []troupe.Event
		var last uint64
		err := r.Events(ctx, filter, false, func(e troupe.Event) {
			if last = e.Seq; eventMatches(e, target) {
				past = append(past, e)
			}
		})
		past = past[len(past)-int(min(*tail, uint(len(past)))):]
		for _, e := range past {
			r.out.Reserve(timeline.Label(e.Job, e.Group, e.Index, e.Task))
		}
		for _, e := range past {
			r.printEvent(e)
		}
		if err != nil || !*follow {
			return err
		}
		return r.Events(ctx, filter, true, func(e troupe.Event) {
			if e.Seq > last && eventMatches(e, target) {
				r.printEvent(e)
			}
		})
	})
}

func eventMatches(e troupe.Event, t client.Target) bool {
	return e.Missed > 0 || (t.Task == "" || e.Task == t.Task) && (t.Group == "" || e.Group == t.Group) &&
		(t.Index == nil || e.Alloc != "" && e.Index == *t.Index)
}

func (r *remote) printEvent(e troupe.Event) {
	if r.json {
		r.printLine(e)
		return
	}
	if e.Missed > 0 {
		r.err.Linef(console.Yellow, "warning: %d events were lost, since the output was read too slowly", e.Missed)
	}
	r.out.Event(e.Event)
}
