package troupe

import (
	"context"
	"math"
	"time"

	"github.com/troupe/troupe/internal/engine/view"
	"github.com/troupe/troupe/messages"
)

// Event is something that happened on the node, with its cause.
type Event struct {
	messages.Event
	// Seq counts the node's events from 1, and goes on when the node is opened again.
	Seq uint64
	// Epoch names the Open that has yielded the event. With Seq, it is a position to resume from.
	Epoch string
	// Missed is how many of the node's events were dropped before this one because the subscriber was too
	// slow, or resumed too late, or they could not be stored. It counts those that the filter would have left out too.
	Missed uint64 `json:",omitempty"`
}

// EventFilter chooses events. The zero value chooses all that are yet to come.
type EventFilter struct {
	// Job chooses the events of a job, if it has an ID. The namespace "*" stands for any.
	Job JobKey
	// Children adds those of the jobs that a periodic or parameterized Job has launched.
	Children bool
	// Namespace, if set, leaves out the events of jobs in other namespaces.
	Namespace string
	Alloc     AllocID // of this allocation, if set
	// Backlog asks for up to this many past events first, also from before the node was opened.
	Backlog int
	// Since, if set, leaves out earlier events. Without a Backlog, it asks for all past events from then on.
	Since time.Time
	// After and Epoch resume after the event with this Seq and Epoch, in place of a Backlog.
	After uint64
	Epoch string
}

// AllEvents is a Backlog that asks for every event that the node has kept.
const AllEvents = math.MaxInt32

func (f EventFilter) matcher(caller Caller) func(view.Head) bool {
	job := withNamespace(f.Job)
	return func(e view.Head) bool {
		child := f.Children && e.Job.DescendsFrom(job)
		ofJob := (e.Job.ID == job.ID || child) && (job.Namespace == "*" || e.Job.Namespace == job.Namespace)
		return caller.sees(e.Job.Namespace) && (job.ID == "" || ofJob) && (f.Namespace == "" || e.Job.ID == "" || e.Job.Namespace == f.Namespace) &&
			(f.Alloc == "" || e.Alloc == f.Alloc) && !e.At.Std().Before(f.Since)
	}
}

// Subscription is a position in the node's events, for one goroutine. It holds no
// resource, and blocks nothing when it is not read.
type Subscription interface {
	// Next waits for the next event. It yields those that have already happened even
	// if ctx has ended or the node has closed; after the node's last, it returns [ErrClosed].
	Next(ctx context.Context) (Event, error)
}

// Subscribe returns a subscription that has every event from now on, or from where the filter says.
// It resumes across a restart of the node, and across kill -9. If events may have been lost uncounted, as after a reboot,
// it gives [ErrOutdated]: subscribe without After and Epoch, and then read the state anew.
func (n *Node) Subscribe(ctx context.Context, filter EventFilter) (Subscription, error) {
	if err := n.usable(ctx); err != nil {
		return nil, err
	}
	match := filter.matcher(callerOf(ctx))
	switch {
	case filter.Epoch == "" && filter.After == 0:
		if filter.Backlog == 0 && !filter.Since.IsZero() {
			filter.Backlog = AllEvents
		}
		return subscription{n, n.view.Follow(filter.Backlog, match)}, nil
	case filter.Epoch == "":
		return nil, errorf(ErrInvalid, "to resume after event %d, give its epoch too: the number alone does not show whether events were lost", filter.After)
	case filter.Backlog != 0:
		return nil, errorf(ErrInvalid, "a subscription resumes after an event or has a backlog, not both")
	case filter.Epoch != n.epoch && (n.live == nil || !n.live.Events().Continues(filter.Epoch, filter.After)):
		return nil, errorf(ErrOutdated, "event %d of epoch %.80q is from another node, or events may have been lost since, as in a reboot; subscribe anew, and then read the state", filter.After, filter.Epoch)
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
