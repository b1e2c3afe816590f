package alloc

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// maxPortsTried is how many dynamic ports may turn out to be taken before a pause.
const maxPortsTried = 256

// setup is redone by every incarnation: its effects keep what exists, and restore
// what was lost in a restart of the agent or of the machine.
type setup struct {
	Claiming []messages.HostPort
	Taken    []int // ports that were refused since the last pause
	Claimed  bool
	Prepared bool
	Retry    loop.Retry
	Failure  string
	// RepairPace slows down the setups of a network whose rules something keeps removing.
	RepairPace loop.Pace
	// MigrateUntil is when it gives up on the data of another node. It is set by the first failure.
	MigrateUntil messages.Time
}

// setUp gets what the tasks need, or releases it.
func (a *alloc) setUp(c *loop.Context, scope taskenv.Scope) {
	r, s := &a.Record, &a.Setup
	s.Claimed = s.Claimed || len(scope.Group.Network.Ports) == 0
	switch {
	case r.Phase == finished, r.Phase == releasing && !a.socketsClosed(c), !s.Retry.Due(c, worldSlot):
	case r.Phase == releasing && !s.Claimed:
		// An abandoned claim may still be running, and could finish after the release.
		// Send an empty claim and wait for it, so that the earlier one finishes first.
		s.Claiming = r.Ports
		c.Do(worldSlot, effect.ClaimPorts{Alloc: a.Order.ID, Adopt: true})
	case r.Phase == releasing && a.releasesWithoutSave(c):
		c.DoEvenIfUnsaved(worldSlot, effect.ReleaseAlloc{Alloc: a.Order.ID})
	case r.Phase == releasing:
		c.DoOnceSaved(worldSlot, effect.ReleaseAlloc{Alloc: a.Order.ID})
	case s.Prepared && s.Claimed, s.Failure != "", r.Phase != running && r.ToRestart == nil && !r.Prepared:
	case a.Order.Inherits != "" && !r.Inherited && !r.Prepared:
		// This comes first, so that whatever else fails, the data is known to be here.
		if a.Order.InheritLater {
			a.waitFor(c, "waiting for the sticky data of allocation "+a.Order.Inherits.Short()+", which is still stopping")
		} else {
			c.DoOnceSaved(worldSlot, effect.InheritData{Alloc: a.Order.ID, From: a.Order.InheritFrom})
		}
	case a.migratesIn() && !r.Inherited && !r.Prepared:
		a.migrate(c, scope.Group)
	case !s.Claimed && r.Ports != nil:
		s.Claiming = r.Ports
		c.Do(worldSlot, effect.ClaimPorts{Alloc: a.Order.ID, Ports: a.claims(), Adopt: true})
	case !s.Claimed:
		if s.Failure = a.pickPorts(c, scope); s.Failure != "" {
			c.Passed(c.Now() + 1) // Settle again at once, to end the allocation.
			return
		}
		c.DoOnceSaved(worldSlot, effect.ClaimPorts{Alloc: a.Order.ID, Ports: s.Claiming, Fixed: a.fixedPorts(scope.Group)})
	default:
		c.DoOnceSaved(worldSlot, effect.PrepareAlloc{Alloc: a.Order.ID, Network: scope.Network(), Ports: r.Ports, Pinned: a.pinned(scope, r.Ports)})
	}
}

// releasesWithoutSave reports whether the release goes ahead even if the disk refuses. It deletes
// the exit statuses, and without those a crash would repeat finished work.
func (a *alloc) releasesWithoutSave(c *loop.Context) bool {
	order := a.Order
	return order.Stop != "" && (order.Purge || order.StopOptions.Force || !c.Spec(order.Spec).Type.Finite())
}

// pickPorts fills in the ports to claim. It returns why that cannot be done.
func (a *alloc) pickPorts(c *loop.Context, scope taskenv.Scope) string {
	node, wanted := scope.Node, scope.Group.Network.Ports
	ports := make([]messages.HostPort, len(wanted))
	for i, want := range wanted {
		ip := a.addressOf(scope, want)
		if ip == "" {
			return fmt.Sprintf("port %q: this node has no host_network %q", want.Label, scope.Resolve(want.HostNetwork))
		}
		ports[i] = messages.HostPort{Label: want.Label, Task: want.Task, IP: ip, Port: a.fixedPort(want)}
	}
	size := node.MaxPort - node.MinPort + 1
	for i := range ports {
		// The first time round the range, ports that are known to be taken are passed over.
		for offset, tries := c.IntN(size), 0; ports[i].Port == 0; tries++ {
			if tries == 2*size {
				return fmt.Sprintf("the group needs more dynamic ports than %d to %d holds", node.MinPort, node.MaxPort)
			}
			pick := node.MinPort + (offset+tries)%size
			taken := tries < size && slices.Contains(a.Setup.Taken, pick)
			if !taken && !slices.ContainsFunc(ports, func(p messages.HostPort) bool { return p.Port == pick }) {
				ports[i].Port = pick
			}
		}
		if ports[i].To = wanted[i].To; ports[i].To <= 0 {
			ports[i].To = ports[i].Port
		}
	}
	a.Setup.Claiming = ports
	return ""
}

// fixedPort returns the number that the job or its scheduler has chosen for a port, or 0.
func (a *alloc) fixedPort(port messages.Port) int {
	chosen, _ := a.Order.Chosen(port)
	return cmp.Or(chosen, port.Static)
}

// fixedPorts lists the port numbers that are not the allocation's to pick.
func (a *alloc) fixedPorts(group *messages.Group) (fixed []int) {
	for _, want := range group.Network.Ports {
		if port := a.fixedPort(want); port != 0 {
			fixed = append(fixed, port)
		}
	}
	return fixed
}

func (a *alloc) onInherited(c *loop.Context, fault effect.Fault) {
	if !fault.OK() {
		a.setupFault(c, "its sticky data", fault)
		return
	}
	a.Record.Inherited, a.Setup.Retry, a.Waiting = true, loop.Retry{}, ""
}

func (a *alloc) onPortsClaimed(c *loop.Context, m effect.PortsClaimed) {
	s := &a.Setup
	if first := a.Record.Ports == nil && !a.over(); first && a.relocated(a.scope(c), s.Claiming) != nil {
		return // The node's address has changed meanwhile, and another may have these ports there.
	}
	if m.OK() {
		a.Record.Ports = s.Claiming
		s.Claimed, s.Taken, s.Retry, a.Waiting = true, nil, loop.Retry{}, ""
		return
	}
	fixed := slices.ContainsFunc(a.fixedPorts(a.scope(c).Group), func(port int) bool { return slices.Contains(m.Taken, port) })
	fault := m.Fault
	if m.Kind == effect.Busy && !fixed {
		news := slices.ContainsFunc(m.Taken, func(port int) bool { return !slices.Contains(s.Taken, port) })
		if s.Taken = append(s.Taken, m.Taken...); news && len(s.Taken) < maxPortsTried {
			return
		}
		fault.Text = "no dynamic port is free"
	}
	s.Taken = nil
	a.setupFault(c, "its ports", fault)
}

func (a *alloc) onPrepared(c *loop.Context, m effect.AllocPrepared) {
	if !m.OK() {
		a.setupFault(c, "its directories and network", m.Fault)
		return
	}
	if !a.Record.Prepared {
		a.Record.Prepared = true
		a.warnIfStranded(c)
	}
	a.Record.Address = m.Address
	a.Setup.Prepared, a.Setup.Retry, a.Waiting = true, loop.Retry{}, ""
}

// setupFault fails only an allocation that has never been set up. The tasks of
// any other may be running, and go on.
func (a *alloc) setupFault(c *loop.Context, what string, fault effect.Fault) {
	if fault.Kind == effect.Fatal && !a.Record.Prepared {
		a.Setup.Failure = fmt.Sprintf("cannot get %s: %s", what, fault.Text)
		return
	}
	a.Setup.Retry.Fail(c, backoff)
	a.waitFor(c, fmt.Sprintf("waiting for %s: %s", what, fault.Text))
}

func (a *alloc) waitFor(c *loop.Context, text string) {
	if text != a.Waiting {
		a.Waiting = text
		a.event(c, messages.EventWaiting, text)
	}
}

func (a *alloc) onReleased(c *loop.Context, fault effect.Fault) {
	if !fault.OK() {
		a.Setup.Retry.Fail(c, backoff)
		a.waitFor(c, "cannot clean up yet: "+fault.Text)
		return
	}
	r := &a.Record
	Chart.Move(&r.Phase, finished)
	r.FinishedAt, a.Waiting = c.Now(), ""
	a.warnIfStranded(c)
	a.event(c, messages.EventAlloc, fmt.Sprintf("%s: %s", a.state(), r.Reason))
}

// setupFailure is why the allocation cannot run, through no fault of a task.
func (a *alloc) setupFailure() string {
	for _, kind := range slices.Sorted(maps.Keys(a.Sockets)) {
		if fault := a.Sockets[kind].Fault; fault.Kind == effect.Fatal {
			return fmt.Sprintf("cannot open %s: %s", kind, fault.Text)
		}
	}
	if a.Services != nil && a.Services.Failure != "" {
		return a.Services.Failure
	}
	return cmp.Or(a.Order.Refusal, a.Setup.Failure)
}

// ready reports whether a task could start now.
func (a *alloc) ready(group *messages.Group) bool {
	return a.Setup.Prepared && !slices.ContainsFunc(taskenv.Sockets(group), func(kind effect.SocketKind) bool {
		// A socket that can never open ends the allocation, and holds no poststop task up.
		socket := a.Sockets[kind]
		return !socket.Listening && (a.Record.Phase == running || socket.Fault.Kind != effect.Fatal)
	})
}
