package node

import (
	"maps"
	"slices"

	"github.com/troupe/troupe/actors/job"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/job/waits"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
)

// knownJob is what the node keeps of a job that is no child, to find cycles of troupe_wait_for.
type knownJob struct {
	Versions []messages.Version
	Stopped  bool
}

// cycle says why the version that a command would run could never start, or returns "".
func (n *node) cycle(c *loop.Context, m command.Command) string {
	var spec *messages.Job
	name := job.Name(m.Target())
	switch m := m.(type) {
	case command.Submit:
		spec = m.Job
	case command.Revert:
		for _, v := range n.Known[name].Versions {
			if v.Number == m.Version && c.HasSpec(v.Spec) {
				spec = c.Spec(v.Spec)
			}
		}
	case command.Scale: // A group without replicas has been no part of a cycle.
		if versions := n.Known[name].Versions; versions != nil && m.Event.Count != nil && *m.Event.Count > 0 && c.HasSpec(versions[0].Spec) {
			if old := c.Spec(versions[0].Spec); old.Group(m.Event.Group) != nil && old.Group(m.Event.Group).Count == 0 {
				spec = old.WithCount("", m.Event.Group, *m.Event.Count)
			}
		}
	}
	if spec == nil || waits.Services(spec) == nil {
		return ""
	}
	var others []*messages.Job
	for _, other := range slices.Sorted(maps.Keys(n.Known)) {
		if known := n.Known[other]; other != name && !known.Stopped && c.HasSpec(known.Versions[0].Spec) {
			others = append(others, c.Spec(known.Versions[0].Spec))
		}
	}
	return waits.Cycle(spec, others)
}
