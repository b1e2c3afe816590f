package timeline

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	words "github.com/troupe/troupe/internal/engine/timeline"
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

func (k kind) trouble() bool {
	return k == kindCrash || k == kindFailure || k == kindFailing || k == kindWarning
}

// mark is an event, or a cause of one.
type mark struct {
	at          messages.Time
	kind        kind
	title, text string
	alloc       messages.AllocID
	// order sorts the marks of one instant. A cause has that of its event, negated, and so comes before every event.
	order int
	id    string // set once it is to be drawn
}

func byTime(a, b *mark) int {
	if a.at == b.at && a.order < 0 && b.order < 0 {
		return cmp.Compare(b.order, a.order)
	}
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
	case messages.EventOOM:
		return kindCrash
	case messages.EventNotRestarting, messages.EventSetupFailed, messages.EventArtifactFailed, messages.EventDriverFailed, messages.EventPanic:
		return kindFailure
	case messages.EventWarning:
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
	return strings.HasPrefix(text, "failed: ") || text == string(messages.Unhealthy)
}

// splitCheck returns what the event of a check calls it, and its text without the check's output.
func splitCheck(e *messages.Event) (name, summary string) {
	const prefix = "check "
	quoted, _ := strconv.QuotedPrefix(strings.TrimPrefix(e.Text, prefix)) // the name may hold anything
	summary, _, _ = strings.Cut(strings.TrimPrefix(e.Text, prefix+quoted), ": ")
	summary = prefix + quoted + summary
	return strings.TrimSuffix(summary, string(e.Check)), summary
}

func withoutOutput(events []messages.Event) []messages.Event {
	events = slices.Clone(events)
	for i := range events {
		if e := &events[i]; e.Type == messages.EventCheck {
			_, e.Text = splitCheck(e)
		}
	}
	return events
}

// printable shortens a user's text, and spells out what could hide or reorder the text around it.
func printable(text string) string {
	const maxLen = 400
	return words.Clean(words.Shorten(text, maxLen))
}
