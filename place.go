package troupe

import (
	"cmp"
	"context"
	"net"
	"regexp"
	"slices"
	"sync"

	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
)

// Placement is one allocation as a scheduler chose it.
type Placement struct {
	// ID must be unique on the node, and on all nodes that share a Consul agent. It has
	// up to 64 ASCII letters, digits, '-' and '_', and starts with a letter or a digit.
	ID AllocID
	// Group may be empty if the job has only one.
	Group string
	// Index is NOMAD_ALLOC_INDEX.
	Index int
	// Ports gives host ports by label, or as TASK/LABEL for one task's own network block. The node picks the others.
	Ports map[string]int
	// HostIPs gives the addresses of ports, by the same names. The others are on the node's address or their host_network's.
	HostIPs map[string]string
	// Cores gives the cores that tasks are pinned to, by task. They are its NOMAD_CPU_CORES.
	Cores map[string][]int

	// Previous is the allocation that this one replaces. If this node has it, a sticky
	// disk's data is moved from there once it has ended.
	Previous AllocID
	// Canary advertises the services with their canary_tags and canary_meta. Place it again without, to promote it.
	Canary bool
	// Deployment names a rollout. The node judges the allocation's Health once for each, by its
	// group's update block. Without one, it judges each version.
	Deployment string

	// Generation orders a job's placements and stops, if it is not 0. The node refuses with [ErrOutdated] one that is
	// lower than the allocation has had, or not higher than the job had when it was stopped.
	Generation uint64
	// Data is the scheduler's own. It is saved in the same commit, and shown in the allocation's status and in the journal.
	Data string
	// HoldAfterReboot starts no task after a reboot or a [SuspendTasks] until the allocation is placed again.
	HoldAfterReboot bool
	// Decided says that the scheduler has checked constraints and room, so the node does not, and that it
	// has decided what is an update in place. The node reads only this group, and takes the job's
	// Version, ParentID and Payload. What it cannot run is no error: a new allocation
	// fails with the reason, and one that exists goes on as it was, and is unhealthy.
	Decided bool
}

// Place runs one allocation of a job, or updates it in place if it exists. The node
// restarts its tasks, but never replaces it. A job's allocations are either all placed
// this way or all made by [Node.Submit].
func (n *Node) Place(ctx context.Context, file *jobspec.File, placement Placement) (Receipt, error) {
	if file != nil && file.Job != nil && placement.Group == "" {
		if groups := file.Effective().TaskGroups; len(groups) == 1 {
			placement.Group = *groups[0].Name
		}
	}
	alloc := placement.assignment()
	admit := n.admit
	if placement.Decided {
		admit = func(ctx context.Context, file *jobspec.File) (*admitted, error) {
			return n.admitDecided(ctx, file, alloc.Group)
		}
	}
	job, err := admit(ctx, file)
	if err != nil {
		return Receipt{}, err
	}
	if err := placement.check(job); err != nil {
		return Receipt{}, err
	}
	if alloc.Refusal, alloc.Version = job.refusal, -1; file.Job.Version != nil {
		alloc.Version = int(*file.Job.Version)
	}
	return n.send(ctx, command.Place{Job: job.spec, Alloc: alloc}, job, nil)
}

func (p Placement) assignment() messages.Assignment {
	cores := cloneMap(p.Cores)
	for task := range cores {
		cores[task] = cloneSlice(cores[task])
	}
	return messages.Assignment{
		ID: p.ID, Group: p.Group, Index: p.Index, ChosenPorts: cloneMap(p.Ports), ChosenIPs: cloneMap(p.HostIPs), Cores: cores,
		Previous: p.Previous, Canary: p.Canary, Deployment: p.Deployment,
		Generation: p.Generation, Data: p.Data, HoldAfterReboot: p.HoldAfterReboot, Decided: p.Decided,
	}
}

// maxPlacementData bounds Placement.Data, which is saved with each change of the allocation.
const maxPlacementData = 16 << 10

var allocIDPattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$`) })

func (p Placement) check(admitted *admitted) error {
	job := admitted.spec
	group := job.Group(p.Group)
	switch {
	case !allocIDPattern().MatchString(string(p.ID)):
		return errorf(ErrInvalid, "allocation id %.80q is not valid; use up to 64 ASCII letters, digits, '-' and '_', starting with a letter or a digit", p.ID)
	case job.Launches():
		return errorf(ErrInvalid, "job %q launches children, and has no allocations of its own to place; submit it instead", job.Key)
	case group == nil:
		return errorf(ErrInvalid, "job %q has no group %q; its groups are %q", job.Key, p.Group, convert(job.Groups, func(g messages.Group) string { return g.Name }))
	case p.Index < 0:
		return errorf(ErrInvalid, "allocation %s: the index is %d, but must not be negative", p.ID, p.Index)
	case p.Previous == p.ID:
		return errorf(ErrInvalid, "allocation %s cannot replace itself", p.ID)
	case len(p.Data) > maxPlacementData:
		return errorf(ErrInvalid, "allocation %s: its data has %d bytes, and the limit is %d", p.ID, len(p.Data), maxPlacementData)
	case admitted.refusal != "":
		return nil
	}
	for _, task := range sortedKeys(p.Cores) {
		if group.Task(task) == nil {
			return errorf(ErrInvalid, "allocation %s: cores are given for task %q, which group %q does not have", p.ID, task, group.Name)
		} else if slices.ContainsFunc(p.Cores[task], func(core int) bool { return core < 0 }) {
			return errorf(ErrInvalid, "allocation %s: the cores of task %q are %d, but must not be negative", p.ID, task, p.Cores[task])
		}
	}
	return p.checkPorts(group)
}

func (p Placement) checkPorts(group *messages.Group) error {
	asked, alloc := group.Network.Ports, p.assignment()
	for _, name := range slices.Concat(sortedKeys(p.Ports), sortedKeys(p.HostIPs)) {
		if !slices.ContainsFunc(asked, func(port messages.Port) bool { return port.Label == name || port.Task+"/"+port.Label == name }) {
			return errorf(ErrInvalid, "allocation %s: group %q has no port %q; its ports are %q", p.ID, group.Name, name, convert(asked, func(port messages.Port) string { return port.Label }))
		}
		if number, chosen := p.Ports[name]; chosen && (number < 1 || number > 65535) {
			return errorf(ErrInvalid, "allocation %s: port %q is %d, but must be from 1 to 65535", p.ID, name, number)
		}
		if ip, chosen := p.HostIPs[name]; chosen && net.ParseIP(ip) == nil {
			return errorf(ErrInvalid, "allocation %s: port %q has the address %.80q, but it must be an IP address", p.ID, name, ip)
		}
	}
	type binding struct {
		network string
		number  int
	}
	taken := map[binding]string{}
	for _, port := range asked {
		number, ip := alloc.Chosen(port)
		if number = cmp.Or(number, port.Static); port.Static != 0 && port.Static != number {
			return errorf(ErrInvalid, "allocation %s: port %q is %d, but the job makes it the static port %d", p.ID, port.Label, number, port.Static)
		}
		at := binding{cmp.Or(ip, port.HostNetwork), number}
		if other, ok := taken[at]; ok && number != 0 {
			return errorf(ErrInvalid, "allocation %s: ports %q and %q are both %d", p.ID, other, port.Label, number)
		}
		taken[at] = port.Label
	}
	return nil
}
