package sim

import (
	"errors"
	"time"
)

// ErrUnreachable is the error of a call to a node that is off or partitioned, and of a command whose reply was
// lost. Such a command may have taken effect.
var ErrUnreachable = errors.New("the node cannot be reached")

// connectTimeout is how long a call takes to find that a node cannot be reached. Without it, a scheduler that
// tries again at once would never see the outage end.
const connectTimeout = time.Second

// byTest is the cause of an outage that the test itself has asked for. The other causes are the numbers of faults.
const byTest = 0

// outage lasts while it has any cause, so that the end of one fault undoes neither another nor a step of the test.
type outage struct {
	causes uint64 // a bit for each
	change func(active bool)
}

func (o *outage) active() bool { return o.causes != 0 }

func (o *outage) set(cause int, applies bool) {
	was := o.active()
	if o.causes &^= 1 << cause; applies {
		o.causes |= 1 << cause
	}
	if o.active() != was {
		o.change(!was)
	}
}

func (c *Cluster) setOutage(o *outage, active bool) {
	defer c.lock()()
	o.set(byTest, active)
}

// ConsulDown makes Consul unreachable. It keeps its data.
func (c *Cluster) ConsulDown() { c.setOutage(&c.consulDown, true) }

// ConsulUp undoes [Cluster.ConsulDown].
func (c *Cluster) ConsulUp() { c.setOutage(&c.consulDown, false) }

// VaultDown makes Vault unreachable. Its leases still expire.
func (c *Cluster) VaultDown() { c.setOutage(&c.vaultDown, true) }

// VaultUp undoes [Cluster.VaultDown].
func (c *Cluster) VaultUp() { c.setOutage(&c.vaultDown, false) }

// PowerOff takes the node offline until [Node.PowerOn]. Its tasks end, and it is as unreachable as after [Node.Partition].
func (n *Node) PowerOff() { n.sim.cluster.setOutage(&n.sim.off, true) }

// PowerOn undoes [Node.PowerOff]. The node starts as after a reboot.
func (n *Node) PowerOn() { n.sim.cluster.setOutage(&n.sim.off, false) }

// Partition cuts the node off from its callers, Consul and Vault until [Node.Reconnect]. Its agent and its tasks go
// on, and other nodes no longer find its services. Each call that can fail, a wait under way included, gives
// [ErrUnreachable] after a virtual second, or at once with ManualClock. Done stays open.
// Close gives that error too, and ends the agent but no task.
func (n *Node) Partition() { n.sim.cluster.setOutage(&n.sim.partitioned, true) }

// Reconnect undoes [Node.Partition].
func (n *Node) Reconnect() { n.sim.cluster.setOutage(&n.sim.partitioned, false) }

// LoseReply makes the node carry out its next command, such as a Place or a StopAlloc, and the caller get [ErrUnreachable].
// Each call loses one more reply.
func (n *Node) LoseReply() {
	defer n.sim.lock()()
	n.sim.repliesToLose++
}

func (s *simulation) onPower(off bool) {
	if off {
		s.agent.Note("the machine is off")
		s.agent.Reboot()
	}
	if s.isolate(); !off && s.closed.Err() == nil {
		s.agent.Note("the machine is on")
		s.agent.Start()
	}
}

func (s *simulation) onPartition(partitioned bool) {
	if partitioned {
		s.agent.Note("the node is partitioned")
	} else {
		s.agent.Note("the partition ends")
	}
	s.isolate()
}

func (s *simulation) isolate() {
	s.agent.World.Isolate(s.off.active() || s.partitioned.active())
	if s.cluster.config.ManualClock {
		s.agent.View.Touch() // wakes the waits
	}
}
