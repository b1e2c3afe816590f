package check

import (
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/messages"
)

// checkRoom is called when a process has started, and fails one that the node has no room for.
func (c *Checker) checkRoom(started *model.Process) {
	a, memory := c.alloc(started.Run.Task.Alloc), 0
	for _, p := range c.world.Running() {
		t := c.task(p.Run.Task)
		memory += c.limitedMemory(t.spec())
		if t.alloc == a {
			continue
		}
		if conflictingWriters(a.group(), t.alloc.group()) {
			c.Fail("single writer", "allocations %s and %s both write to a volume that allows one writer", a.id, t.alloc.id)
		}
		if t.alloc.key() == a.key() && distinct(a.status, t.alloc.status) && distinct(t.alloc.status, a.status) {
			c.Fail("distinct_hosts", "allocations %s and %s run on one node", a.id, t.alloc.id)
		}
	}
	if node := &c.world.Node; node.Overcommit {
		c.overcommitted = max(c.overcommitted, memory)
	} else if node.MemoryMB > 0 && memory > max(node.MemoryMB, c.overcommitted) {
		c.Fail("memory", "the limits of the running tasks come to %d MiB, and the node has %d", memory, node.MemoryMB)
	}
}

func (c *Checker) limitedMemory(task *messages.Task) int {
	if c.world.Node.Drivers[task.Driver].LimitsMemory && task.StatesMemory() {
		return task.Resources.MemoryMB
	}
	return 0
}

func conflictingWriters(a, b *messages.Group) bool {
	return slices.ContainsFunc(a.Volumes, func(x messages.Volume) bool {
		return slices.ContainsFunc(b.Volumes, func(y messages.Volume) bool {
			return x.Source == y.Source && !x.ReadOnly && !y.ReadOnly && (x.SingleWriter || y.SingleWriter)
		})
	})
}

// distinct reports whether an allocation's version forbids another of its job beside it.
func distinct(a, other messages.AllocStatus) bool {
	if a.Job == nil || a.Job.Type == messages.SystemJob || a.Job.Type == messages.SysbatchJob {
		return false
	}
	rule := messages.Constraint{Operator: "distinct_hosts"}
	return slices.Contains(a.Job.Constraints, rule) || a.Group == other.Group && slices.Contains(a.Job.Group(a.Group).Constraints, rule)
}

// checkReplaced fails a working allocation that has been stopped for the present version, if that gets no room after all.
// During a shutdown nothing is placed, so the lack of a successor says nothing.
func (c *Checker) checkReplaced(a *alloc) {
	job := &c.job(a.key()).status
	if a.finalStep == c.step && a.workedWhenStopped && a.replacedByVersion() && a.status.Next == "" && c.disruptions == 0 && !c.Suspended() &&
		len(job.Versions) > 0 && a.stoppedInVersion == job.Versions[0].Number && job.Unplaced[a.status.Group] != "" {
		c.Fail("no harm", "allocation %s was stopped for a version that does not fit: %s", a.id, job.Unplaced[a.status.Group])
	}
}

// needlessShortage returns a violation if a group waits for room, and there is enough even if every
// allocation that is live or may be replaced holds all the memory of all its tasks.
func (c *Checker) needlessShortage(job *messages.JobStatus, group *messages.Group) *Violation {
	why, memory, writer, sibling := job.Unplaced[group.Name], 0, false, false
	for _, task := range group.Tasks {
		memory += task.Resources.MemoryMB
	}
	for _, a := range c.allocs {
		if !a.live() && (!a.current || !a.status.Current() || a.completed && a.status.Job.Type.Finite()) {
			continue
		}
		for i := range a.group().Tasks {
			memory += c.limitedMemory(&a.group().Tasks[i])
		}
		writer, sibling = writer || conflictingWriters(group, a.group()), sibling || a.key() == job.Key
	}
	if strings.Contains(why, "memory") && memory <= c.world.Node.MemoryMB || strings.Contains(why, "writer") && !writer || strings.Contains(why, "distinct_hosts") && !sibling {
		return c.violation("converges", "%s.%s waits for room that is free: %s", job.Key, group.Name, why)
	}
	return nil
}
