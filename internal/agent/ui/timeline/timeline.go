// Package timeline draws a node's events as a chart with a lane for each task, in which
// a restart can be followed back to its first cause.
//
// The chart is complete markup that a strict content security policy allows. Its script
// adds the axis, zooms, and lights the chain of the selected mark.
package timeline

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/agent/ui/theme"
	"github.com/troupe/troupe/messages"
)

// CSS is the chart's style sheet. It takes its colours from package theme.
//
//go:embed timeline.css
var CSS string

// JS is the chart's script. A page loads it once, and may then add, replace or morph the
// chart at any time. A morph should leave elements with data-keep alone.
//
//go:embed timeline.js
var JS string

//go:embed timeline.html
var markup string

var templates = sync.OnceValue(func() *template.Template { return template.Must(template.New("").Parse(markup)) })

// Lane says whose events a lane shows. That of a job has only Job, and that of the node nothing.
type Lane struct {
	Job   messages.JobKey
	Group string
	Index int
	Task  string
	Alloc messages.AllocID // the latest of the replica
}

// Task is the present state of a lane's task.
type Task struct {
	Lane
	Runs bool
	// Health is empty if it is not known.
	Health messages.Health
	// Since is a time from which it has been so.
	Since messages.Time
}

func (t Task) state() state {
	switch {
	case !t.Runs:
		return down
	case t.Health == "":
		return unknown
	case t.Health == messages.Unhealthy:
		return failing
	default:
		return running
	}
}

// Options control a chart.
type Options struct {
	// From and To are the ends of the axis, by default the times of the first and the last event. A live page sets To to the present.
	// Pass the events before From too: they say what state each task was in.
	From, To time.Time
	// Link returns the address that a lane's name leads to, or "". It may be nil.
	Link func(Lane) string
	// Present are the tasks that run at To, or should. Each gets a lane, which shows its trouble even if no event does.
	Present []Task
	// Notes are shown below the chart, with its own on what it leaves out.
	Notes []string
	// Title is the heading of a Page.
	Title string
}

// limits bound what is drawn.
type limits struct {
	lanes, marks int
	noQuotes     bool // of a job or its data
}

// Chart returns the chart of events, which are in the order in which they happened. A page can hold one chart.
func Chart(events []messages.Event, options Options) (template.HTML, error) {
	var out strings.Builder
	// A live page fetches and compares all of this at each update.
	err := templates().ExecuteTemplate(&out, "chart", draw(events, options, limits{lanes: 100, marks: 1500}))
	return template.HTML(out.String()), err //nolint:gosec // html/template wrote it
}

// Page writes the chart as one HTML document that loads nothing. It is meant to be passed
// on, so it leaves out the output of checks and the details of templates' errors, which can quote a job or its data.
func Page(w io.Writer, events []messages.Event, options Options) error {
	hash := func(source string) string {
		sum := sha256.Sum256([]byte(source))
		return base64.StdEncoding.EncodeToString(sum[:])
	}
	style := theme.CSS + CSS
	return templates().ExecuteTemplate(w, "page", struct {
		Title, Policy string
		Style         template.CSS
		Script        template.JS
		Chart         drawing
	}{
		Title:  printable(options.Title),
		Policy: fmt.Sprintf("default-src 'none'; base-uri 'none'; form-action 'none'; style-src 'sha256-%s'; script-src 'sha256-%s'", hash(style), hash(JS)),
		Style:  template.CSS(style), //nolint:gosec // embedded
		Script: template.JS(JS),     //nolint:gosec // embedded
		Chart:  draw(events, options, limits{lanes: 400, marks: 6000, noQuotes: true}),
	})
}
