package journal

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/engine/timeline"
	"github.com/troupe/troupe/messages"
)

// Event is an event that a journal holds.
type Event struct {
	messages.Event
	// Message is the number of the message that led to it.
	Message uint64
	// Early says that it comes before Options.From or Since. It still tells what state its task was in.
	Early bool `json:"-"`
}

// events passes on the events that a step has recorded. It needs no actor, so it works for a journal of any release.
func (s *printer) events(st step) error {
	if s.onEvent == nil && s.story == nil {
		return nil
	}
	for _, out := range st.outputs {
		e := Event{Message: st.number, Early: s.early()}
		if out.Value.Type != codec.Name(e.Event) {
			continue
		}
		if err := codec.Unmarshal(out.Value.Body, &e.Event); err != nil {
			return fmt.Errorf("an event cannot be decoded: %w", err)
		}
		if !s.filter.hasJob(e.Job) || s.filter.task != "" && s.filter.task != e.Task {
			continue
		}
		if s.onEvent != nil {
			s.onEvent(e)
		}
		if !e.Early {
			s.matches++
			s.tell(e.Event)
		}
	}
	return nil
}

func (s *printer) onlyEvents() bool {
	return (s.onEvent != nil || s.story != nil) && s.lines == nil && s.diagram == nil
}

// told is what has last been printed about a task.
type told struct {
	text   string
	causes []messages.Cause
}

// tell prints an event with its first cause, and with those others that are news.
func (s *printer) tell(e messages.Event) {
	if s.story == nil {
		return
	}
	const clock = "15:04:05.000"
	at := e.At.Std().Local()
	if day := at.Format("2006-01-02 MST"); day != s.day {
		s.day = day
		s.printf(s.story, "-- %s\n", day)
	}
	who := timeline.Label(e.Job, e.Group, e.Index, e.Task)
	s.printf(s.story, "%s\n", timeline.Line(at.Format(clock), timeline.Clean(who), timeline.Event(e)))

	last := s.told[who]
	for i, cause := range e.Causes {
		word, layout := "because", clock
		if i > 0 {
			if word = "then"; slices.Contains(last.causes, cause) || cause.Kind == messages.CauseOther && strings.Contains(last.text, cause.Text) {
				continue
			}
		}
		when := cause.At.Std().Local()
		if when.Format(time.DateOnly) != at.Format(time.DateOnly) {
			layout = time.DateTime
		}
		s.printf(s.story, "%s\n", timeline.Line(strings.Repeat(" ", len(clock)), "", fmt.Sprintf("  %s %s, at %s", word, timeline.Clean(cause.Text), when.Format(layout))))
	}
	if last.text = e.Text; len(e.Causes) > 0 {
		last.causes = e.Causes
	}
	s.told[who] = last
}

// End returns the time of a journal's last message, or of the one numbered until unless that is 0. It is zero if there is no message.
func End(ctx context.Context, path string, until uint64) (time.Time, error) {
	paths, err := findSegments(path)
	for _, path := range slices.Backward(paths) {
		p := newPlayer(Options{Until: until})
		p.readOnly = true
		_ = p.playFile(ctx, path) // A replay reports what is wrong with it.
		if p.report.Messages > 0 {
			return p.report.Ended, nil
		}
	}
	return time.Time{}, err
}
