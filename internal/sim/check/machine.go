package check

import (
	"slices"

	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
)

// machine is what the present agent has been told of its machine.
type machine struct {
	address string
	// The steps in which it learnt of that address, and of a shutdown.
	addressStep, suspendStep int
	// panicStep is that of the node actor's last panic, which may have lost the address.
	panicStep int
	// suspendLost says that the node actor panicked at the very command. No later panic excuses anything.
	suspendLost bool
	// suspendSaved says that a crash cannot undo the shutdown.
	suspendSaved bool
	shutdown     command.ShutdownMode
}

// Suspended reports whether the present agent has been told that the machine shuts down.
func (c *Checker) Suspended() bool { return c.machine.suspendStep != 0 }

func (c *Checker) onShutdown(m command.Shutdown) {
	switch c.machine.shutdown = m.Mode; m.Mode {
	case command.StopTasks:
		for _, j := range c.jobs {
			j.commands++
		}
		clear(c.outages)
	case command.SuspendTasks:
		c.onSuspend(m)
	case command.LeaveTasks:
	}
}

func (c *Checker) onShutdownDone(done command.ShutdownDone) {
	if running := c.world.Running(); len(running) > 0 && done.Remaining == 0 && c.machine.shutdown != command.LeaveTasks && !c.RestartsExhausted() {
		c.Fail("shutdown", "the shutdown is said to be done, and %s still runs", running[0].Run.Task)
	}
}

func (c *Checker) onSuspend(m command.Shutdown) {
	c.machine.suspendStep, c.machine.suspendLost = c.step, c.machine.panicStep == c.step
	for _, a := range c.allocs {
		a.restartedByName = true // a shutdown that is called off restarts it
		a.stopOptions = a.stopOptions.Join(m.StopOptions)
		for _, t := range a.tasks {
			t.askedToRestart(false)
		}
	}
}

// checkMachine fails a task that starts during a shutdown, or at an address that the node has left.
func (c *Checker) checkMachine(t *task, r *run, e effect.StartTask) {
	m, group := c.machine, t.alloc.group()
	if c.Suspended() && r.step > m.suspendStep && !m.suspendLost {
		c.Fail("shutdown", "%s starts while the machine shuts down", t.ref)
	}
	for i, port := range e.Placement.Ports {
		if _, chosen := t.alloc.status.Chosen(group.Network.Ports[i]); chosen != "" {
			if port.IP != chosen {
				c.Fail("address", "%s starts on %s, and its scheduler has chosen %s", t.ref, port.IP, chosen)
			}
		} else if len(group.Tasks) == 1 && group.Network.Ports[i].HostNetwork == "" && r.step > m.addressStep && m.panicStep < m.addressStep && port.IP != m.address {
			c.Fail("address", "%s starts on %s, and the node's address is %s", t.ref, port.IP, m.address)
		}
	}
}

// unreachable returns a violation unless an allocation's ports are claimed, mapped, and on an address that the machine has.
func (c *Checker) unreachable(a *alloc) *Violation {
	held, ports := c.world.Alloc(a.id), a.status.Placement.Ports
	for _, port := range ports {
		if !slices.Contains(held.Ports, port) {
			return c.violation("ports", "allocation %s has port %d, and holds no claim to it", a.id, port.Port)
		}
		if !c.world.HasAddress(port.IP) {
			return c.violation("address", "allocation %s is on %s, which the machine has lost", a.id, port.IP)
		}
	}
	if a.group().Network.Bridge && (!held.HasRules || !slices.Equal(held.Mapped, ports)) {
		return c.violation("ports", "the firewall does not map the ports of allocation %s", a.id)
	}
	return nil
}
