package troupe

import (
	"context"

	"github.com/rs/zerolog"

	"github.com/troupe/troupe/internal/engine/request"
	"github.com/troupe/troupe/internal/engine/view"
	"github.com/troupe/troupe/messages"
)

// Event is something that happened on the node, with its cause.
type Event struct {
	messages.Event
	// Seq counts the node's events since Open, from 1.
	Seq uint64
	// Missed is how many of the node's events were dropped before this one because the
	// subscriber was too slow. It counts those that the filter would have left out too.
	Missed uint64 `json:",omitempty"`
}

// EventFilter chooses events. The zero value chooses all that are yet to come.
type EventFilter struct {
	Job   JobKey  // of this job, if it has an ID
	Alloc AllocID // of this allocation, if set
	// Backlog asks for up to this many past events first. The node keeps its latest 8,192.
	Backlog int
}

// Subscription is a place in the node's events, for one goroutine. It holds no
// resource, and blocks nothing when it is not read.
type Subscription interface {
	// Next waits for the next event. It yields those that have already happened even
	// if ctx has ended or the node has closed; after the node's last, it returns [ErrClosed].
	Next(ctx context.Context) (Event, error)
}

type subscription struct{ cursor *view.Cursor }

// Subscribe returns a subscription that has every event from now on.
func (n *Node) Subscribe(ctx context.Context, filter EventFilter) (Subscription, error) {
	if err := n.usable(ctx); err != nil {
		return nil, err
	}
	return subscription{n.view.Follow(filter.Backlog, request.Events(filter.Job, filter.Alloc))}, nil
}

func (s subscription) Next(ctx context.Context) (Event, error) {
	event, err := s.cursor.Next(ctx)
	return Event(event), closedError(err)
}

// logEvents is a subscriber like any other.
func logEvents(cursor *view.Cursor, log zerolog.Logger) {
	for {
		e, err := cursor.Next(context.Background())
		if err != nil {
			return
		}
		if e.Missed > 0 {
			log.Warn().Uint64("missed", e.Missed).Msg("the log fell behind, and lacks some events")
		}
		line := log.WithLevel(eventLevel(e.Event)).Str("event", string(e.Type))
		if e.Job.ID != "" {
			line.Stringer("job", e.Job)
		}
		if e.Alloc != "" {
			line.Str("alloc", e.Alloc.Short())
		}
		if e.Task != "" {
			line.Str("task", e.Task)
		}
		line.Msg(e.Text)
	}
}

func eventLevel(e messages.Event) zerolog.Level {
	switch e.Type {
	case messages.EventPanic:
		return zerolog.ErrorLevel
	case messages.EventWarning, messages.EventSetupFailed, messages.EventArtifactFailed, messages.EventDriverFailed, messages.EventNotRestarting:
		return zerolog.WarnLevel
	case messages.EventReceived, messages.EventSetup:
		return zerolog.DebugLevel
	default:
		return zerolog.InfoLevel
	}
}
