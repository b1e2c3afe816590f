package consul

import (
	"slices"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

const lookupSlot loop.Slot = "lookup"

// lookups polls, for the dependencies actor, which services have a healthy instance on another
// node. It takes its turn in the queue of writes, and so needs no connection of its own.
type lookups struct {
	Services []string
	State    peer.HealthyState
	Fault    effect.FaultKind // of State.Trouble
	Poll     loop.Retry
}

func (l *lookups) onWant(c *loop.Context, m peer.WantHealthy) {
	l.Services, l.Poll = m.Services, loop.Retry{}
	if len(l.Services) == 0 {
		l.State, l.Fault = peer.HealthyState{}, ""
	}
	l.answer(c, l.State.Healthy)
}

// answer leaves out what is no longer wanted, since that is not kept fresh.
func (l *lookups) answer(c *loop.Context, healthy []string) {
	l.State.Healthy = nil
	for _, service := range healthy {
		if slices.Contains(l.Services, service) {
			l.State.Healthy = append(l.State.Healthy, service)
		}
	}
	c.Declare(peer.DependenciesAddr, l.State)
}

func (a *consul) queueLookup(c *loop.Context) {
	if l := &a.Lookups; len(l.Services) > 0 && l.Poll.Due(c, lookupSlot.For("")) {
		a.Writes.add(lookupSlot, "")
	}
}

func (l *lookups) ask(c *loop.Context) {
	if len(l.Services) > 0 {
		c.Do(lookupSlot.For(""), effect.FindInstances{Services: l.Services})
	}
}

func (a *consul) onInstancesFound(c *loop.Context, m effect.InstancesFound) {
	l := &a.Lookups
	a.Writes.InFlight--
	l.Poll.Fail(c, loop.LookupBackoff)
	if m.Kind != l.Fault { // Another wording of the same trouble is not worth an event of every task.
		l.Fault, l.State.Trouble = m.Kind, m.Text
	}
	l.answer(c, m.Services)
}
