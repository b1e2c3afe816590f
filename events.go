package troupe

import (
	"context"

	"github.com/troupe/troupe/internal/engine/backend"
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

// Subscription is a position in the node's events, for one goroutine. It holds no
// resource, and blocks nothing when it is not read.
type Subscription interface {
	// Next waits for the next event. It yields those that have already happened even
	// if ctx has ended or the node has closed; after the node's last, it returns [ErrClosed].
	Next(ctx context.Context) (Event, error)
}

// Subscribe returns a subscription that has every event from now on.
func (n *Node) Subscribe(ctx context.Context, filter EventFilter) (Subscription, error) {
	if err := n.usable(ctx); err != nil {
		return nil, err
	}
	job := withNamespace(filter.Job)
	return subscription{n.backend, n.view.Follow(filter.Backlog, func(e *messages.Event) bool {
		return (job.ID == "" || e.Job == job) && (filter.Alloc == "" || e.Alloc == filter.Alloc)
	})}, nil
}

type subscription struct {
	backend backend.Backend
	cursor  *view.Cursor
}

func (s subscription) Next(ctx context.Context) (Event, error) {
	event, err := s.cursor.Next(ctx, s.backend.Wait)
	return Event(event), err
}
