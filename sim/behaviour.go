package sim

import (
	"encoding/json"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/messages/effect"
)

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

func (b Behaviour) applyTo(m *model.Behaviour) {
	m.ExitAfter, m.ExitCode, m.IgnoreSignals, m.Unhealthy = b.ExitAfter, b.ExitCode, b.IgnoreSignals, b.Unhealthy
}

// SetBehaviour says what a task does, and takes precedence over [Cluster.Behave]. An empty Alloc or Name
// matches any. ExitAfter applies from the next start, and the rest at once.
func (n *Node) SetBehaviour(task troupe.TaskRef, b Behaviour) {
	defer n.sim.lock()()
	n.sim.agent.Behave(task, b.applyTo)
}

// Task is what a task's process finds when it starts.
type Task struct {
	troupe.TaskRef
	// Node is the name of its node.
	Node string
	Job  troupe.JobKey
	// Version is that of its allocation. Each node counts its own, unless a Decided placement gives one.
	Version int
	// Config is its config block and Env its environment, with that of env templates. References are resolved.
	Config json.RawMessage
	Env    map[string]string
	// Files has the content of its rendered templates and its payload, by paths such as local/app.conf.
	Files map[string]string
}

// Behave has decide choose what each task does that starts from now on, on any node. It gets the usual behaviour
// to change. It must not call the cluster or its nodes, and may be asked more than once about one start.
func (c *Cluster) Behave(decide func(Task, *Behaviour)) {
	defer c.lock()()
	c.decide = decide
}

func (s *simulation) decide(e effect.StartTask, usual *model.Behaviour) {
	if s.cluster.decide == nil {
		return
	}
	machine, ref := s.agent.World, e.Run.Task
	env, config := machine.Resolve(e)
	task := Task{TaskRef: ref, Node: machine.Node.Name, Job: e.Placement.Job, Config: json.RawMessage(config), Env: env, Files: map[string]string{}}
	if alloc, ok := s.agent.View.Alloc(ref.Alloc); ok {
		task.Version = alloc.Status.Version
	}
	for path, file := range machine.Dir(ref).Files {
		task.Files[path] = file.Content
	}
	b := Behaviour{ExitAfter: usual.ExitAfter}
	s.cluster.decide(task, &b)
	b.applyTo(usual)
}
