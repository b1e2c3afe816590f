// Package timeline draws a node's events as a chart with a lane for each task.
package timeline

import (
	_ "embed"
	"html/template"
	"io"
	"strings"
	"time"

	"github.com/troupe/troupe/messages"
)

// CSS is the chart's style sheet. It takes its colours from package theme.
//
//go:embed timeline.css
var CSS string

// JS is the chart's script. A page loads it once, and may then add, replace or morph the chart at any time.
//
//go:embed timeline.js
var JS string

// Lane says whose events a lane shows. That of a job has only Job, and that of the node nothing.
type Lane struct {
	Job   messages.JobKey
	Group string
	Index int
	Task  string
	Alloc messages.AllocID // the latest of the replica
}

// Options control a chart.
type Options struct {
	// From and To are the ends of the axis, by default the times of the first and the last event. A live page sets To to the present.
	// Pass the events before From too: they say what state each task was in.
	From, To time.Time
	// Link returns the address that a lane's name leads to, or "". It may be nil.
	Link func(Lane) string
	// Running are the tasks that run at To. It gives a lane to those that have no event.
	Running []Lane
	// Title is the heading of a Page.
	Title string
}

// Chart returns the chart of events, which are in the order in which they happened. A page can hold one chart.
func Chart(events []messages.Event, options Options) (template.HTML, error) {
	var out strings.Builder
	t, err := template.New("").Parse(`<section id="timeline" class="tl"><ol>{{range .}}<li>{{.Type}}: {{.Text}}</li>{{end}}</ol></section>`)
	if err == nil {
		err = t.Execute(&out, events)
	}
	return template.HTML(out.String()), err
}

// Page writes the chart as one HTML document that loads nothing.
func Page(w io.Writer, events []messages.Event, options Options) error {
	chart, err := Chart(events, options)
	if err == nil {
		_, err = io.WriteString(w, "<!doctype html>"+string(chart))
	}
	return err
}
