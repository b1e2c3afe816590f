package scheduler

import (
	"slices"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// NodeCheck asks whether the node could start a group's new version. It keeps a rollout
// from stopping a replica whose successor could not start.
type NodeCheck struct {
	Group  string
	Effect effect.CheckNode
}

// checkAnswer is the outcome of a NodeCheck. A success holds for one pass.
type checkAnswer struct {
	Passed bool
	Fault  string
}

// NodeChecked gives the scheduler the outcome of a NodeCheck that its last Reconcile asked for.
func (s *Scheduler) NodeChecked(group string, fault effect.Fault) {
	s.Checks[group] = checkAnswer{Passed: fault.OK(), Fault: fault.Text}
}

func (g *groupPass) nodeCanStart(replaced *alloc) bool {
	name := g.group.Name
	if _, asked := g.Checks[name]; asked || g.check.Passed {
		return g.check.Passed
	}
	g.Checks[name] = g.check
	if g.check.Fault != "" {
		g.note("group %q keeps running as it is, since the node could not start its new version: %s", name, g.check.Fault)
	}
	var drivers []string
	for _, task := range g.group.Tasks {
		drivers = append(drivers, task.Driver)
	}
	slices.Sort(drivers)
	g.NodeChecks = append(g.NodeChecks, NodeCheck{name, effect.CheckNode{Drivers: slices.Compact(drivers), Tasks: g.extraTasks(), Secrets: g.secretChecks(replaced)}})
	return false
}

// secretChecks lists the secrets that the successor of an allocation needs in order to start.
func (g *groupPass) secretChecks(a *alloc) (checks []effect.SecretCheck) {
	for _, task := range g.group.Tasks {
		if task.Hook == messages.Poststop || len(task.Secrets) == 0 {
			continue
		}
		check := effect.SecretCheck{Task: messages.TaskRef{Alloc: a.ID, Name: task.Name}, Job: g.spec.Key, Group: g.group.Name, Secrets: task.Secrets}
		if task.Vault != nil {
			check.Vault, check.Audiences = *task.Vault, g.group.LoginAudiences[messages.LoginKey(task.Name, messages.VaultIdentity)]
		}
		checks = append(checks, check)
	}
	return checks
}

// extraTasks is how many more tasks with logs the node may come to hold while every replica
// gets the present version. A task is held from its start until its allocation is released.
func (g *groupPass) extraTasks() int {
	needed, _ := loggedTasks(g.group)
	growth, stopping := 0, 0
	for _, r := range g.replicas[:g.wanted] {
		switch a := r.current; {
		case a != nil && a.final() && a.Version == g.version:
		case a == nil || a.Report.State != messages.AllocRunning:
			growth += needed
		case a.Version != g.version && !g.inPlace(a):
			freed, poststop := loggedTasks(g.groupOf(a))
			growth, stopping = growth+max(needed-freed, 0), max(stopping, poststop)
		}
	}
	return growth + stopping // An allocation frees nothing until its poststop tasks have run.
}

func loggedTasks(group *messages.Group) (others, poststop int) {
	for _, task := range group.Tasks {
		switch {
		case task.Logs.Disabled:
		case task.Hook == messages.Poststop:
			poststop++
		default:
			others++
		}
	}
	return others, poststop
}
