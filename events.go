package troupe

import (
	"context"
	"time"

	"github.com/troupe/troupe/internal/engine/view"
	"github.com/troupe/troupe/messages"
)

// Event is something that happened on the node, with its cause.
type Event struct {
	messages.Event
	// Seq counts the node's events since Open, from 1.
	Seq uint64
	// Epoch is another with each Open, and so says which count Seq belongs to.
	Epoch string
	// Missed is how many of the node's events were dropped before this one because the
	// subscriber was too slow, or resumed too late. It counts those that the filter would have left out too.
	Missed uint64 `json:",omitempty"`
}

// EventFilter chooses events. The zero value chooses all that are yet to come.
type EventFilter struct {
	Job   JobKey  // of this job, if it has an ID
	Alloc AllocID // of this allocation, if set
	// Backlog asks for up to this many past events first. The node keeps its latest 8,192.
	Backlog int
	// Since, if set, leaves out earlier events. Without a Backlog, it asks for all past events from then on.
	Since time.Time
	// After and Epoch resume after the event with this Seq and Epoch, in place of a Backlog.
	After uint64
	Epoch string
}

// Subscription is a position in the node's events, for one goroutine. It holds no
// resource, and blocks nothing when it is not read.
type Subscription interface {
	// Next waits for the next event. It yields those that have already happened even
	// if ctx has ended or the node has closed; after the node's last, it returns [ErrClosed].
	Next(ctx context.Context) (Event, error)
}

// Subscribe returns a subscription that has every event from now on, or from where the filter says.
// A node keeps no events when it closes, so resuming in another epoch gives [ErrOutdated]: subscribe
// without After and Epoch, and then read the state anew.
func (n *Node) Subscribe(ctx context.Context, filter EventFilter) (Subscription, error) {
	if err := n.usable(ctx); err != nil {
		return nil, err
	}
	job := withNamespace(filter.Job)
	match := func(e *messages.Event) bool {
		return (job.ID == "" || e.Job == job) && (filter.Alloc == "" || e.Alloc == filter.Alloc) && !e.At.Std().Before(filter.Since)
	}
	switch {
	case filter.Epoch == "" && filter.After == 0:
		if filter.Backlog == 0 && !filter.Since.IsZero() {
			filter.Backlog = view.KeptEvents
		}
		return subscription{n, n.view.Follow(filter.Backlog, match)}, nil
	case filter.Epoch == "":
		return nil, errorf(ErrInvalid, "to resume after event %d, give its epoch too: the numbers begin anew each time the node is opened", filter.After)
	case filter.Backlog != 0:
		return nil, errorf(ErrInvalid, "a subscription resumes after an event or has a backlog, not both")
	case filter.Epoch != n.epoch:
		return nil, errorf(ErrOutdated, "event %d of epoch %.80q is from before the node was last opened, or from another node; subscribe anew, and then read the state", filter.After, filter.Epoch)
	}
	cursor, ok := n.view.Resume(filter.After, match)
	if !ok {
		return nil, errorf(ErrInvalid, "there has been no event %d to resume after", filter.After)
	}
	return subscription{n, cursor}, nil
}

type subscription struct {
	node   *Node
	cursor *view.Cursor
}

func (s subscription) Next(ctx context.Context) (Event, error) {
	event, err := s.cursor.Next(ctx, s.node.backend.Wait)
	if err != nil {
		return Event{}, err
	}
	return Event{Event: event.Event, Seq: event.Seq, Epoch: s.node.epoch, Missed: event.Missed}, nil
}
