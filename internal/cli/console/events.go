package console

import (
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/troupe/troupe/internal/engine/timeline"
	"github.com/troupe/troupe/messages"
)

// maxLabel is the widest that the column of labels grows.
const maxLabel = 40

// Event writes an event as: time, label, type and text.
func (c *Console) Event(e messages.Event) {
	c.Status(e.At.Std(), timeline.Label(e.Job, e.Group, e.Index, e.Task), eventStyle(e), string(e.Type), e.Signed())
}

// Status writes a line in the shape of an event.
func (c *Console) Status(at time.Time, label string, style Style, title, text string) {
	if text != "" {
		title += ":"
		text = " " + text
	}
	c.labelled(at, label, c.Paint(style, title)+Escape(text))
}

// Output writes a line of a task's output, behind | for stdout and ! for stderr.
func (c *Console) Output(label string, stderr bool, line string) {
	mark := c.Paint(Dim, "|")
	if stderr {
		mark = c.Paint(Yellow, "!")
	}
	c.labelled(time.Now(), label, mark+" "+Escape(stripColours(line)))
}

// Tagged writes a line of a task's output whose time is not known.
func (c *Console) Tagged(label, line string) {
	fmt.Fprintf(c, "%s %s %s\n", c.label(label), c.Paint(Dim, "|"), Escape(stripColours(line)))
}

// Quote writes a line of a task's output within an explanation.
func (c *Console) Quote(indent, line string) {
	fmt.Fprintf(c, "%s%s %s\n", indent, c.Paint(Dim, "|"), Escape(stripColours(line)))
}

// Reserve widens the column of labels for one that will be printed, and returns the padding that it needs.
func (c *Console) Reserve(label string) (padding int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	width := utf8.RuneCountInString(Escape(label))
	c.width = max(c.width, min(width, maxLabel))
	return max(c.width-width, 0)
}

func (c *Console) labelled(at time.Time, label, rest string) {
	fmt.Fprintf(c, "%s %s %s\n", c.Paint(Dim, Clock(at)), c.label(label), rest)
}

func (c *Console) label(label string) string {
	return c.Paint(labelColour(label), label) + strings.Repeat(" ", c.Reserve(label))
}

// Clock formats a time of day, with the date unless it is today.
func Clock(at time.Time) string {
	if at.Format(time.DateOnly) == time.Now().Format(time.DateOnly) {
		return at.Format(time.TimeOnly)
	}
	return at.Format(time.DateTime)
}

// Routine reports whether an event is one that every task has, and that tells people nothing.
func Routine(e messages.Event) bool {
	return e.Type == messages.EventReceived || e.Type == messages.EventSetup
}

func eventStyle(e messages.Event) Style {
	if e.Type == messages.EventCheck {
		return map[messages.CheckStatus]Style{messages.Passing: Green, messages.Warning: Yellow, messages.Critical: Red}[e.Check]
	}
	switch e.Type {
	case messages.EventPanic, messages.EventSetupFailed, messages.EventArtifactFailed, messages.EventDriverFailed, messages.EventNotRestarting:
		return Red
	case messages.EventWarning, messages.EventWaiting, messages.EventRestarting:
		return Yellow
	case messages.EventStarted, messages.EventAdopted:
		return Green
	default:
		return Bold
	}
}
