package sim

import (
	"context"
	"slices"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/engine/request"
	"github.com/troupe/troupe/messages"
)

// Events returns all events so far, oldest first.
func (n *Node) Events() []messages.Event { return slices.Clone(n.events) }

// Subscribe returns a subscription that misses nothing, across crashes of the agent
// too. Its Next lets time pass, as [Node.WaitJob] does.
func (n *Node) Subscribe(ctx context.Context, filter troupe.EventFilter) (troupe.Subscription, error) {
	if err := n.usable(ctx); err != nil {
		return nil, err
	}
	s := &subscription{node: n, matches: request.Events(filter.Job, filter.Alloc), next: len(n.events)}
	for backlog := filter.Backlog; backlog > 0 && s.next > 0; {
		if s.next--; s.matches(&n.events[s.next]) {
			backlog--
		}
	}
	return s, nil
}

type subscription struct {
	node    *Node
	matches func(*messages.Event) bool
	next    int
}

func (s *subscription) Next(ctx context.Context) (troupe.Event, error) {
	return wait(s.node, func() (troupe.Event, error) {
		for s.next < len(s.node.events) {
			e := s.node.events[s.next]
			if s.next++; s.matches(&e) {
				return troupe.Event{Event: e, Seq: uint64(s.next)}, nil
			}
		}
		return troupe.Event{}, s.node.usable(ctx)
	}, func(e troupe.Event) bool { return e.Seq > 0 })
}
