package node

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/troupe/troupe/actors/job"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/peer"
)

func parentName(key messages.JobKey, parent string) string {
	return job.Name(messages.JobKey{Namespace: key.Namespace, ID: parent})
}

func (n *node) onReport(c *loop.Context, m peer.JobReport) {
	name, parent := loop.NameOf(c.From()), parentName(m.Key, m.Parent)
	if m.Empty {
		n.erase(c, name)
	}
	if m.Parent == "" {
		if !m.Empty {
			n.Known[name] = knownJob{m.Versions, m.Stopped}
		}
		return
	}
	if n.Children[parent] == nil {
		n.Children[parent] = map[string]peer.JobReport{}
	}
	if n.Children[parent][name] = m; m.DeadAt != 0 {
		n.ToPrune[parent] = true
	}
	var record jobRecord
	if loop.Load(c, jobPrefix+name, &record); m.Run.ID != "" && !record.Orphan {
		changeRuns(c, parent, func(r *runs) { r.add(c.Now(), m.Run) })
	}
}

// erase forgets a job of which nothing is left.
func (n *node) erase(c *loop.Context, name string) {
	delete(n.Known, name)
	c.Delete(jobPrefix + name)
	c.Delete(runsPrefix + name)
	c.Erase(c.Child(job.Kind, name))
	for _, child := range slices.Sorted(maps.Keys(n.Children[name])) {
		loop.Save(c, jobPrefix+child, &jobRecord{Orphan: true})
	}
	maps.DeleteFunc(n.Children, func(_ string, children map[string]peer.JobReport) bool {
		delete(children, name)
		return len(children) == 0
	})
	// The name tells the parent, even if a panic has lost the child's reports.
	if i := strings.LastIndexByte(name, '/'); i >= 0 {
		_, id, _ := strings.Cut(name, ":")
		changeRuns(c, name[:i], func(r *runs) { r.erased(c.Now(), id) })
	}
}

func (n *node) onLaunch(c *loop.Context, m peer.Launch) {
	key := messages.JobKey{Namespace: m.Job.Key.Namespace, ID: m.Job.Parent}
	parent := job.Name(key)
	if m.Missed.Outcome != "" {
		changeRuns(c, parent, func(r *runs) { r.add(c.Now(), m.Missed) })
	}
	if m.Alone {
		if alive := n.children(parent, false); len(alive) > 0 {
			why := fmt.Sprintf("%s is still running and prohibit_overlap is set", alive[0].Key)
			c.Notify(messages.Event{At: c.Now(), Type: messages.EventJob, Job: key, Text: "a launch is skipped, since " + why})
			changeRuns(c, parent, func(r *runs) {
				r.add(c.Now(), messages.JobRun{Launched: c.Now(), Finished: c.Now(), Outcome: messages.RunSkipped, Reason: alive[0].Key.String() + " had not ended, and prohibit_overlap is set"})
			})
			return
		}
	}
	n.route(c, command.Submit{Job: m.Job})
}

// children lists a parent's dead children, the first to die first, or else its others.
func (n *node) children(parent string, dead bool) (list []peer.JobReport) {
	for _, child := range n.Children[parent] { // in any order
		if (child.DeadAt != 0) == dead {
			list = append(list, child)
		}
	}
	slices.SortFunc(list, func(a, b peer.JobReport) int {
		return cmp.Or(cmp.Compare(a.DeadAt, b.DeadAt), cmp.Compare(a.Key.ID, b.Key.ID))
	})
	return list
}

// purgeOldChildren purges a parent's oldest dead children, down to Node.KeepAllocs.
func (n *node) purgeOldChildren(c *loop.Context, parent string) {
	dead := n.children(parent, true)
	for _, child := range dead[:max(0, len(dead)-c.Node().KeepAllocs)] {
		n.purge(c, child.Key, messages.StopOptions{})
	}
}
