package job

import (
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
)

// extraTasks is how many more tasks with logs the node may come to hold while every seat
// gets the present version. A task is held from its start until its allocation is released.
func (g *replicas) extraTasks(c *loop.Context) int {
	needed, _ := loggedTasks(g.group)
	growth, stopping := 0, 0
	for _, s := range g.seats[:wanted(g.spec, g.group.Name)] {
		switch a := s.holder; {
		case a != nil && a.final() && a.Record.Version == g.version():
		case a == nil || a.Report.State != messages.AllocRunning:
			growth += needed
		case a.Record.Version != g.version() && !g.inPlace(c, a):
			freed, poststop := loggedTasks(a.group(c))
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
