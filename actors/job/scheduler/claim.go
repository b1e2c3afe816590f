package scheduler

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/peer"
)

// Claim returns what one allocation of a group holds on a node: the memory that its job
// states and its drivers enforce, and the volumes that it may write to.
func Claim(node *messages.Node, group *messages.Group) peer.Usage {
	claim := peer.Usage{MemoryMB: peakMemory(group, func(t *messages.Task) bool { return node.Drivers[t.Driver].LimitsMemory && t.StatesMemory() })}
	for _, volume := range group.Volumes {
		if !volume.ReadOnly {
			writer := peer.Usage{Writers: map[string]int{node.HostVolumes[volume.Source].Path: 1}}
			if volume.SingleWriter {
				writer.SoleWriters = writer.Writers
			}
			claim = claim.Max(writer)
		}
	}
	return claim
}

// peakMemory is the most memory that the tasks which count ask for at one time.
func peakMemory(group *messages.Group, counts func(*messages.Task) bool) int {
	var sidecars, prestart, main, poststop int
	for i := range group.Tasks {
		switch t := &group.Tasks[i]; {
		case !counts(t):
		case t.Sidecar:
			sidecars += t.Resources.MemoryMB
		case t.Hook == messages.Prestart:
			prestart += t.Resources.MemoryMB
		case t.Hook == messages.Poststop:
			poststop += t.Resources.MemoryMB
		default:
			main += t.Resources.MemoryMB
		}
	}
	return max(sidecars+prestart, sidecars+main, poststop)
}

// checkMemory says why an allocation of a group does not fit beside the rest, or returns "". It may
// always have as much as one of the group old, which it replaces, even on a node that is too full.
func checkMemory(node *messages.Node, group, old *messages.Group, heldMB, restMB int) string {
	const advice = "; ask for less, or set allow_overcommit in the node's config"
	all := func(*messages.Task) bool { return true }
	switch total, alone, need := node.MemoryMB, peakMemory(group, all), Claim(node, group).MemoryMB; {
	case total == 0 || node.Overcommit:
	case alone > max(total, peakMemory(old, all)):
		return fmt.Sprintf("an allocation needs %d MiB of memory, and the node has %d MiB"+advice, alone, total)
	case need > max(heldMB, total-restMB):
		return fmt.Sprintf("an allocation needs %d MiB of memory, and the others leave %d of the node's %d MiB"+advice, need, max(total-restMB, 0), total)
	}
	return ""
}

// checkVolumes says why an allocation of a group may not write to its volumes beside the rest, or returns "".
func checkVolumes(node *messages.Node, group *messages.Group, rest peer.Usage) string {
	for _, volume := range group.Volumes {
		switch path := node.HostVolumes[volume.Source].Path; {
		case volume.ReadOnly:
		case volume.SingleWriter && rest.Writers[path] > 0:
			return fmt.Sprintf("volume %q allows a single writer, and another allocation writes to it", volume.Name)
		case rest.SoleWriters[path] > 0:
			return fmt.Sprintf("volume %q is held by another allocation as its single writer", volume.Name)
		}
	}
	return ""
}

// Fits reports whether a node has room for a claim beside the rest.
func Fits(node *messages.Node, claim, rest peer.Usage) bool {
	for path := range claim.Writers { // in any order
		if rest.SoleWriters[path] > 0 || claim.SoleWriters[path] > 0 && rest.Writers[path] > 0 {
			return false
		}
	}
	return node.MemoryMB == 0 || node.Overcommit || claim.MemoryMB <= max(node.MemoryMB-rest.MemoryMB, 0)
}

// checkDistinct applies distinct_hosts and distinct_property to a node that has so many other
// allocations of the job or the group. As on Nomad, the first does not apply to system jobs.
func checkDistinct(spec *messages.Job, constraints []messages.Constraint, others int, of string) string {
	for _, c := range constraints {
		limit, _ := strconv.Atoi(cmp.Or(c.Right, "1"))
		perNode := slices.Contains([]messages.JobType{messages.SystemJob, messages.SysbatchJob}, spec.Type)
		switch {
		case c.Operator == "distinct_hosts" && !perNode && others > 0:
			return "constraint distinct_hosts allows one allocation of the " + of + " on a node"
		case c.Operator == "distinct_property" && others >= limit:
			return fmt.Sprintf("constraint distinct_property allows %d of the %s's allocations for each %s", limit, of, c.Left)
		}
	}
	return ""
}
