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

// Advance lets time pass.
func (n *Node) Advance(d time.Duration) {
	defer n.sim.lock()()
	n.sim.agent.Advance(d)
}

// Elapsed is the virtual time since [New].
func (n *Node) Elapsed() time.Duration {
	defer n.sim.lock()()
	return n.sim.agent.Elapsed()
}

func (s *simulation) set(kind, name, value string) {
	defer s.lock()()
	s.agent.Set(model.Datum{Kind: kind, Name: name}, value)
}

// SetKey writes a key in Consul.
func (n *Node) SetKey(key, value string) { n.sim.set("key", key, value) }

// SetSecret writes a secret in Vault. It has one value, whichever field a template reads.
func (n *Node) SetSecret(path, value string) { n.sim.set("secret", path, value) }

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
		n.sim.agent.Note("%s exits with %d", p.Run.Task, exitCode)
		n.sim.agent.World.Exit(p, messages.Exit{Code: exitCode})
		err = nil
	}
	return err
}

// Behaviour is what a task's process does.
type Behaviour struct {
	// ExitAfter is when it exits by itself, with ExitCode. 0 means never.
	ExitAfter time.Duration
	ExitCode  int
	// IgnoreSignals makes it wait for its kill_timeout.
	IgnoreSignals bool
	// Unhealthy makes its checks fail.
	Unhealthy bool
}

// SetBehaviour says what a task does. An empty Alloc or Name matches any. ExitAfter
// applies from the next start, and the rest at once.
func (n *Node) SetBehaviour(task troupe.TaskRef, b Behaviour) {
	defer n.sim.lock()()
	n.sim.agent.Behave(task, func(model *model.Behaviour) {
		model.ExitAfter, model.ExitCode, model.IgnoreSignals, model.Unhealthy = b.ExitAfter, b.ExitCode, b.IgnoreSignals, b.Unhealthy
	})
}

func (n *Node) setServer(name string, set func(model.Condition), c model.Condition) {
	defer n.sim.lock()()
	n.sim.agent.Note("%s: %s", name, c)
	set(c)
}

// ConsulDown makes Consul unreachable. It keeps its data.
func (n *Node) ConsulDown() { n.setServer("Consul", n.sim.agent.World.SetConsul, model.Down) }

// ConsulUp undoes [Node.ConsulDown].
func (n *Node) ConsulUp() { n.setServer("Consul", n.sim.agent.World.SetConsul, model.Up) }

// VaultDown makes Vault unreachable. Its leases still expire.
func (n *Node) VaultDown() { n.setServer("Vault", n.sim.agent.World.SetVault, model.Down) }

// VaultUp undoes [Node.VaultDown].
func (n *Node) VaultUp() { n.setServer("Vault", n.sim.agent.World.SetVault, model.Up) }

// CrashAgent kills the agent and starts another, which adopts the tasks.
func (n *Node) CrashAgent() { n.replaceAgent("the agent is killed", n.sim.agent.Crash) }

// Reboot cuts the machine's power, and starts it again.
func (n *Node) Reboot() { n.replaceAgent("the machine loses power", n.sim.agent.Reboot) }

func (n *Node) replaceAgent(what string, end func()) {
	defer n.sim.lock()()
	if n.sim.Err() == nil {
		n.sim.agent.Note("%s", what)
		end()
		n.sim.agent.Start()
	}
}

// PanicActor makes the next actor of a kind that gets a message panic: "node", "job",
// "alloc", "task", "templates", "services", "socket", "consul" or "vault".
func (n *Node) PanicActor(kind string) {
	defer n.sim.lock()()
	n.sim.agent.SetTrap(simnode.Trap{Actor: kind})
}
