package timeline

import (
	"cmp"
	"strconv"
	"strings"

	words "github.com/troupe/troupe/internal/engine/timeline"
	"github.com/troupe/troupe/internal/text/lazy"
	"github.com/troupe/troupe/messages"
)

// kind is the shape of a mark. timeline.html draws each.
type kind string

const (
	kindData    kind = "data"
	kindRender  kind = "render"
	kindRestart kind = "restart"
	kindSignal  kind = "signal"
	kindScript  kind = "script"
	kindStart   kind = "start"
	kindStop    kind = "stop"
	kindCrash   kind = "crash"
	kindFailure kind = "failure"
	kindWarning kind = "warning"
	kindFailing kind = "failing"
	kindPassing kind = "passing"
	kindJob     kind = "job"
	kindNote    kind = "note"
)

func (k kind) trouble() bool { return k == kindCrash || k == kindFailure || k == kindWarning }

// mark is an event, or a cause of one.
type mark struct {
	at          messages.Time
	kind        kind
	title, text string
	alloc       messages.AllocID
	cause       bool
	reach       int    // the number of lanes that a change of data has led to something in
	order       int    // sorts the marks of one instant
	id          string // set once it is to be drawn
}

func byTime(a, b *mark) int {
	return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.order, b.order))
}

func kindOf(e *messages.Event) kind {
	switch e.Type {
	case messages.EventStarted:
		return kindStart
	case messages.EventRestartSignal:
		return kindRestart
	case messages.EventSignaling:
		return kindSignal
	case messages.EventScript:
		return kindScript
	case messages.EventTerminated, messages.EventKilling, messages.EventFinished:
		return kindStop
	case messages.EventNotRestarting, messages.EventSetupFailed, messages.EventArtifactFailed, messages.EventDriverFailed, messages.EventPanic:
		return kindFailure
	case messages.EventWarning, messages.EventOOM: // after which the task runs on
		return kindWarning
	case messages.EventTemplate:
		if strings.HasPrefix(e.Text, "keeping the last good files") {
			return kindWarning
		}
	case messages.EventCheck:
		if e.Check == messages.Passing {
			return kindPassing
		}
		return kindFailing
	case messages.EventJob, messages.EventDeployment, messages.EventAlloc:
		switch {
		case failed(e):
			return kindFailure
		case e.Alloc == "":
			return kindJob
		}
	default:
	}
	return kindNote
}

// failed reports whether an event says that an allocation or a deployment has failed.
func failed(e *messages.Event) bool {
	text := e.Text
	if e.Type == messages.EventDeployment && e.Alloc == "" {
		_, text, _ = strings.Cut(text, ": ") // after the version
	}
	return strings.HasPrefix(text, "failed: ") || strings.HasPrefix(text, string(messages.Unhealthy))
}

// checkName returns what the event of a check calls it.
func checkName(e *messages.Event) string {
	rest := strings.TrimPrefix(e.Text, "check ")
	quoted, _ := strconv.QuotedPrefix(rest) // the name may hold anything
	service, _, _ := strings.Cut(rest[len(quoted):], " is "+string(e.Check))
	return quoted + service
}

var templateError = lazy.Regexp(`(?s)(template .*?: line \d+): .*`)

// withoutQuotes ends a text where it begins to quote a job or its data: after the line of a template's error, or before
// the output in a [messages.DescribeCheck]. A quote may hold anything, so its own end cannot be found.
func withoutQuotes(text string) string {
	for _, status := range []messages.CheckStatus{messages.Critical, messages.Warning} {
		said := " is " + string(status)
		if before, _, found := strings.Cut(text, said+" ("); found {
			text = before + said
		}
	}
	if strings.Contains(text, ": line ") {
		text = templateError().ReplaceAllString(text, "$1 has an error")
	}
	return text
}

// printable shortens a user's text, and spells out what could hide or reorder the text around it.
func printable(text string) string {
	const maxLen = 400
	return words.Clean(words.Shorten(text, maxLen))
}
