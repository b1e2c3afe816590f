package sim

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/internal/sim/simnode"
	"github.com/troupe/troupe/messages"
)

// Advance is [Cluster.Advance].
func (n *Node) Advance(d time.Duration) { n.sim.cluster.Advance(d) }

// Elapsed is [Cluster.Elapsed].
func (n *Node) Elapsed() time.Duration { return n.sim.cluster.Elapsed() }

func (s *simulation) set(kind, name, value string) {
	defer s.lock()()
	s.agent.Set(model.Datum{Kind: kind, Name: name}, value)
}

// SetKey is [Cluster.SetKey].
func (n *Node) SetKey(key, value string) { n.sim.cluster.SetKey(key, value) }

// SetSecret is [Cluster.SetSecret].
func (n *Node) SetSecret(path, value string) { n.sim.cluster.SetSecret(path, value) }

// SetVariable writes a variable of the node. It has one value, whichever item a template reads.
func (n *Node) SetVariable(path, value string) { n.sim.set("nomadVar", path, value) }

// SetCheck forces the status of the checks that have a name, or belong to a service
// of that name. With an empty status they pass again whenever their task runs.
func (n *Node) SetCheck(name string, status messages.CheckStatus) {
	defer n.sim.lock()()
	n.sim.agent.Note("the checks of %s are forced to %q", name, status)
	n.sim.agent.World.SetCheck(name, status)
}

// ConsulServices lists the ids of the node's services that Consul holds.
func (n *Node) ConsulServices() []string {
	defer n.sim.lock()()
	return slices.Sorted(maps.Keys(n.sim.agent.World.Consul.Services))
}

// CrashTask makes a task's process exit. An empty Alloc or Name matches any. It
// returns troupe.ErrNotFound if no such task is running.
func (n *Node) CrashTask(task troupe.TaskRef, exitCode int) error {
	defer n.sim.lock()()
	err := fmt.Errorf("a running task %q: %w", task, troupe.ErrNotFound)
	for _, p := range n.sim.agent.Running(task) {
		n.sim.exit(p, exitCode)
		err = nil
	}
	return err
}

func (s *simulation) exit(p *model.Process, code int) {
	s.agent.Note("%s exits with %d", p.Run.Task, code)
	s.agent.World.Exit(p, messages.Exit{Code: code})
}

// ConsulDown is [Cluster.ConsulDown].
func (n *Node) ConsulDown() { n.sim.cluster.ConsulDown() }

// ConsulUp is [Cluster.ConsulUp].
func (n *Node) ConsulUp() { n.sim.cluster.ConsulUp() }

// VaultDown is [Cluster.VaultDown].
func (n *Node) VaultDown() { n.sim.cluster.VaultDown() }

// VaultUp is [Cluster.VaultUp].
func (n *Node) VaultUp() { n.sim.cluster.VaultUp() }

// CrashAgent kills the agent and starts another, which adopts the tasks. It does nothing to a node that is off.
func (n *Node) CrashAgent() {
	defer n.sim.lock()()
	n.sim.crashAgent()
}

func (s *simulation) crashAgent() { s.replaceAgent("the agent is killed", s.agent.Crash) }

// Reboot cuts the machine's power, and starts it again. It does nothing to a node that is off.
func (n *Node) Reboot() {
	defer n.sim.lock()()
	n.sim.replaceAgent("the machine loses power", n.sim.agent.Reboot)
}

func (s *simulation) replaceAgent(what string, end func()) {
	if s.agent.Up() {
		s.agent.Note("%s", what)
		end()
		s.agent.Start()
	}
}

// PanicActor makes the next actor of a kind that gets a message panic: "node", "job",
// "alloc", "task", "templates", "services", "socket", "consul" or "vault".
func (n *Node) PanicActor(kind string) {
	defer n.sim.lock()()
	n.sim.agent.SetTrap(simnode.Trap{Actor: kind})
}
