package cli

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/cli/client"
	"github.com/troupe/troupe/internal/cli/console"
	"github.com/troupe/troupe/internal/engine/timeline"
)

func (a *app) events() *cobra.Command {
	r := a.remote(&cobra.Command{
		Use:   "events [NAME]",
		Short: "Print what has happened, with its causes",
		Long: `Prints the latest events, also those from before the agent started. With --json, each
is one line. NAME may be a job that has been purged or, with --follow, one that is yet
to be submitted. The events of a periodic or parameterized job include its children's.`,
		Example: "  runtime events --since 03:00 web",
		Args:    argCount(0, 1),
	}).withNames().withTask().withJSON()
	follow := r.command.Flags().BoolP("follow", "f", false, "keep printing new events")
	tail := r.command.Flags().UintP("tail", "n", 100, "begin with this `NUMBER` of past events")
	var since sinceFlag
	r.command.Flags().Var(&since, "since", "print all events since this `TIME`, such as 10m, 2d or 15:04")
	return r.setAction(func(ctx context.Context, args []string) error {
		target, err := r.eventTarget(ctx, args, *follow)
		if err != nil {
			return err
		}
		coming, err := r.FromNow(ctx)
		if err != nil {
			return err
		}
		count := int(min(*tail, troupe.AllEvents))
		if !since.IsZero() && !r.command.Flags().Changed("tail") {
			count = troupe.AllEvents
		}
		filter := troupe.EventFilter{Job: target.Job.Key, Children: true, Alloc: target.Alloc, Since: since.Time, Backlog: count}
		if !target.Whole() { // The agent cannot filter by every kind of target, so past events are filtered and counted here.
			filter.Backlog = troupe.AllEvents
		}
		var past []troupe.Event
		var last uint64
		err = r.Events(ctx, filter, false, func(e troupe.Event) {
			if last = e.Seq; eventMatches(e, target) {
				past = append(past, e)
			}
		})
		past = past[len(past)-min(count, len(past)):]
		for _, e := range past {
			r.out.Reserve(timeline.Label(e.Job, e.Group, e.Index, e.Task))
		}
		for _, e := range past {
			r.printEvent(e)
		}
		if err != nil || !*follow {
			return err
		}
		filter.Backlog, filter.After, filter.Epoch = coming.Backlog, coming.After, coming.Epoch
		return r.Events(ctx, filter, true, func(e troupe.Event) {
			if e.Seq > last && eventMatches(e, target) {
				r.printEvent(e)
			}
		})
	})
}

// eventTarget resolves the name, if there is one. A purged job that has events comes before a job whose name only begins so.
func (r *remote) eventTarget(ctx context.Context, args []string, follow bool) (client.Target, error) {
	named := client.Target{Task: r.task}
	if named.Job.Key.Namespace = r.namespace; len(args) == 0 {
		return named, nil
	}
	keys := []troupe.JobKey{{Namespace: r.namespace, ID: args[0]}}
	if at := strings.LastIndexByte(args[0], '@'); at > 0 {
		keys = append(keys, troupe.JobKey{Namespace: args[0][at+1:], ID: args[0][:at]})
	}
	if _, err := r.Find(ctx, client.Lookup{Name: args[0], Namespace: r.namespace}); errors.Is(err, troupe.ErrNotFound) {
		for _, named.Job.Key = range keys {
			purged := false
			if err := r.Events(ctx, troupe.EventFilter{Job: named.Job.Key, Children: true, Backlog: 1}, false, func(troupe.Event) { purged = true }); err != nil || purged {
				return named, err
			}
		}
	}
	target, err := r.find(ctx, args[0])
	if follow && errors.Is(err, troupe.ErrNotFound) {
		r.err.Linef(console.Yellow, "warning: there is no job %q yet", args[0])
		named.Job.Key = keys[0]
		return named, nil
	}
	return target, err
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
		r.err.Linef(console.Yellow, "warning: %d events were lost, since the output was read too slowly or the agent could not store them", e.Missed)
	}
	r.out.Event(e.Event)
}
