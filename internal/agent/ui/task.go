package ui

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/agent/explain"
	"github.com/troupe/troupe/messages"
)

type taskData struct {
	troupe.Task
	Alloc  api.Alloc
	Label  string
	Status status
	// NextURL is the page of the task that has replaced this one.
	NextURL   string
	Restart   *button
	Findings  []finding
	Tiles     []tile
	Streams   []choice
	LogURL    string
	Checks    []checkRow
	Templates []templateRow
	// Chain leads to the task's latest restart, signal, script or crash that had causes.
	Chain     []messages.Cause
	EventRows []eventRow
}

type checkRow struct {
	troupe.Check
	Shown status
}

// templateRow takes single fields of the spec, which also has the template's text.
type templateRow struct {
	messages.TemplateStatus
	OnChange string
	// Unlisted counts the Watches beyond maxWatches.
	Unlisted int
}

const maxWatches = 30

// task returns the task of the request, with its allocation and job.
func (c *call) task() (job api.Job, a api.Alloc, task troupe.Task, err error) {
	if task, err = c.node.Task(c.ctx, c.taskRef()); err != nil {
		return job, a, task, err
	}
	alloc, err := c.node.Alloc(c.ctx, task.Task.Alloc)
	if err != nil {
		return job, a, task, err
	}
	if job, err = c.job(alloc.Job.Key); err != nil {
		return job, a, task, err
	}
	i := slices.IndexFunc(job.Allocs, func(a api.Alloc) bool { return a.ID == alloc.ID })
	if i < 0 {
		return job, a, task, refuse(troupe.ErrNotFound, "allocation %s has been removed", alloc.ID.Short())
	}
	return job, job.Allocs[i], task, nil
}

func taskPage(c *call) (view, error) {
	job, a, task, err := c.task()
	if err != nil {
		return view{}, err
	}
	name, stream := task.Task.Name, c.query.Get("log")
	checks, err := c.node.Checks(c.ctx, a.ID)
	if err != nil {
		return view{}, err
	}
	events, err := c.events(troupe.EventFilter{Alloc: a.ID})
	if err != nil {
		return view{}, err
	}
	events = slices.DeleteFunc(events, func(e messages.Event) bool { return e.Task != "" && e.Task != name })
	if !slices.ContainsFunc(events, func(e messages.Event) bool { return e.Task == name }) {
		events = task.Events // The node's history has moved on.
	}
	spec := a.Job.Group(a.Group).Task(name)
	d := taskData{
		Task: task, Alloc: a, Label: explain.Label(a, name), Status: taskStatus(a.Alloc, task), Restart: c.offer(restartTaskButton(job, a, task)),
		Findings: c.notable(explain.WhyPart(job, []api.Alloc{a}, name, c.now)[1:], 3), Tiles: c.taskTiles(a.Alloc, task),
		Streams:   []choice{{"stdout", c.here("log", ""), stream != "stderr"}, {"stderr", c.here("log", "stderr"), stream == "stderr"}},
		LogURL:    address(pathLog, "alloc", string(a.ID), "name", name, "log", stream),
		Templates: templateRows(task, spec), Chain: chain(task, events), EventRows: eventRows(job.Key, events),
	}
	if slices.ContainsFunc(d.Findings, func(f finding) bool { return len(f.Chain) > 0 && slices.Contains(d.Chain, f.Chain[0]) }) {
		d.Chain = nil // The page begins with it.
	}
	if a.Next != "" {
		d.NextURL = TaskURL(troupe.TaskRef{Alloc: a.Next, Name: name})
	}
	for _, check := range checksOf(checks, name) {
		d.Checks = append(d.Checks, checkRow{check, checkStatus(check.Status)})
	}
	return view{d.Label, "task", d}, nil
}

func (c *call) taskTiles(a troupe.Alloc, task troupe.Task) []tile {
	ctx, cancel := context.WithTimeout(c.ctx, usageTimeout)
	defer cancel()
	measured, _ := c.node.Usage(ctx, a.ID) // What cannot be measured stays a dash.
	u := api.DescribeUsage(c.node.Info(), a, task.Task.Name, measured)
	cpu := tile{Label: "CPU", Value: "–", Note: fmt.Sprintf("of %.0f MHz reserved", u.ReservedMHz)}
	if u.CPUMHz != nil {
		cpu.Value, cpu.Used, cpu.Limit = fmt.Sprintf("%.0f MHz", *u.CPUMHz), *u.CPUMHz, u.ReservedMHz
	}
	memory := tile{Label: "Memory", Value: "–", Note: "of " + size(u.MemoryLimit) + ", not enforced"}
	if u.Enforced {
		memory.Note = "of a limit of " + size(u.MemoryLimit)
	}
	if u.Memory != nil {
		memory.Value, memory.Used, memory.Limit = size(*u.Memory), float64(*u.Memory), float64(u.MemoryLimit)
	}
	started := tile{Label: "Started", Value: cmp.Or(explain.Ago(task.StartedAt, c.now), "not yet")}
	if task.Phase.Alive() && task.PID != 0 {
		started.Note = fmt.Sprint("process ", task.PID)
	} else if task.Phase == messages.TaskBackoff && task.NextStart != 0 {
		started.Note = "starts again " + explain.NextStart(task, c.now)
	}
	restarts := tile{Label: "Restarts", Value: strconv.Itoa(task.Restarts)}
	if task.Exit != nil {
		restarts.Note = "last end: " + task.Exit.String()
	}
	return []tile{cpu, memory, started, restarts}
}

func templateRows(task troupe.Task, spec *messages.Task) (rows []templateRow) {
	for i, template := range spec.Templates {
		row := templateRow{TemplateStatus: messages.TemplateStatus{Destination: template.Destination}, OnChange: string(template.ChangeMode)}
		if len(task.Templates) == len(spec.Templates) {
			row.TemplateStatus = task.Templates[i]
		}
		row.Watches, row.Unlisted = head(row.Watches, maxWatches), max(0, len(row.Watches)-maxWatches)
		if template.ChangeMode == messages.ChangeSignal {
			row.OnChange = string(template.Signal)
		}
		rows = append(rows, row)
	}
	return rows
}

func chain(task troupe.Task, events []messages.Event) []messages.Cause {
	for _, e := range slices.Backward(events) {
		if len(e.Causes) > 0 {
			return append(slices.Clone(e.Causes), messages.Cause{At: e.At, Text: e.Text})
		}
	}
	return untimed(task.RestartChain)
}
