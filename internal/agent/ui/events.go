package ui

import (
	"cmp"
	"context"
	"errors"
	"html/template"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/ui/timeline"
	"github.com/troupe/troupe/messages"
)

const (
	maxEvents    = 8192 // that a page reads
	maxEventRows = 40   // that it lists
)

// events returns the latest events of a filter, oldest first.
func (c *call) events(filter troupe.EventFilter) (events []messages.Event, err error) {
	filter.Backlog = maxEvents
	subscription, err := c.node.Subscribe(c.ctx, filter)
	ended, cancel := context.WithCancel(c.ctx)
	cancel() // The backlog is yielded all the same.
	for err == nil && len(events) < maxEvents {
		var event troupe.Event
		if event, err = subscription.Next(ended); err == nil {
			events = append(events, event.Event)
		}
	}
	if errors.Is(err, context.Canceled) {
		err = c.ctx.Err()
	}
	return events, err
}

type eventRow struct {
	messages.Event
	// Subject is the run, the replica or the task within the page's job.
	Subject string
	Wrong   bool
}

// eventRows returns the latest few events of a job and its children, the latest first.
func eventRows(job troupe.JobKey, events []messages.Event) (rows []eventRow) {
	ending := map[troupe.TaskRef]bool{} // The end of a run that was told to end is no failure.
	for i, e := range events {
		row, task := eventRow{Event: e, Wrong: e.Check == messages.Critical}, troupe.TaskRef{Alloc: e.Alloc, Name: e.Task}
		switch e.Type {
		case messages.EventStarted, messages.EventRestartSignal, messages.EventKilling:
			ending[task] = e.Type != messages.EventStarted
		case messages.EventTerminated:
			row.Wrong = !ending[task] && e.Exit != nil && !e.Exit.Success()
		case messages.EventSetupFailed, messages.EventArtifactFailed, messages.EventDriverFailed, messages.EventNotRestarting,
			messages.EventOOM, messages.EventWarning, messages.EventPanic:
			row.Wrong = true
		}
		if i < len(events)-maxEventRows {
			continue
		}
		if e.Group != "" {
			row.Subject = withinJob(e.Group, e.Index, e.Task)
		}
		if run, ok := strings.CutPrefix(e.Job.ID, job.ID+"/"); ok {
			row.Subject = strings.TrimSpace(run + " " + row.Subject)
		}
		rows = append(rows, row)
	}
	slices.Reverse(rows)
	return rows
}

type chart struct {
	HTML   template.HTML
	Ranges []choice
}

// chart draws the range of time that the request asks for, or as much of it as there are events for.
func (c *call) chart(events []messages.Event, allocs []troupe.Alloc) (drawn chart, err error) {
	options := timeline.Options{To: c.now, Link: laneURL}
	if n := len(events); n > 0 && events[n-1].At.Std().After(c.now) { // Events do not follow a clock that is set back.
		options.To = events[n-1].At.Std()
	}
	chosen := cmp.Or(c.query.Get("range"), "1h")
	for _, label := range []string{"5m", "1h", "24h", "all"} {
		drawn.Ranges = append(drawn.Ranges, choice{label, c.here("range", label), label == chosen})
	}
	if length, err := time.ParseDuration(chosen); err == nil && length > 0 && (len(events) == 0 || options.To.Sub(events[0].At.Std()) > length) {
		options.From = options.To.Add(-length)
	}
	for _, a := range allocs {
		for _, task := range a.Tasks {
			if task.Phase.Alive() || task.Phase == messages.TaskBackoff || task.Failed && a.Current() {
				options.Present = append(options.Present, timeline.Task{
					Lane: timeline.Lane{Job: a.Job.Key, Group: a.Group, Index: a.Index, Task: task.Task.Name, Alloc: a.ID},
					Runs: task.Phase.Alive(), Health: taskHealth(a, task), Since: min(a.ModifiedAt, messages.Time(options.To.UnixNano())),
				})
			}
		}
	}
	drawn.HTML, err = timeline.Chart(events, options)
	return drawn, err
}

func laneURL(lane timeline.Lane) string {
	switch {
	case lane.Task != "" && lane.Alloc != "":
		return TaskURL(troupe.TaskRef{Alloc: lane.Alloc, Name: lane.Task})
	case lane.Job.ID != "":
		return JobURL(lane.Job)
	default:
		return ""
	}
}

type timelineData struct {
	Chart  chart
	Filter string
}

func timelinePage(c *call) (view, error) {
	events, err := c.events(troupe.EventFilter{})
	if err != nil {
		return view{}, err
	}
	allocs, err := c.node.Allocs(c.ctx, troupe.AllocFilter{})
	if err != nil {
		return view{}, err
	}
	drawn, err := c.chart(
		slices.DeleteFunc(events, func(e messages.Event) bool { return e.Job.ID != "" && !c.matches(e.Job.String()) }),
		slices.DeleteFunc(allocs, func(a troupe.Alloc) bool { return !c.matches(a.Job.Key.String()) }))
	return view{"Timeline", "timeline", timelineData{drawn, c.filter()}}, err
}
