package troupe

import (
	"context"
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
	// Ports gives host ports by label. The node picks the others.
	Ports map[string]int
}

// Place runs one allocation of a job, or updates it in place if it exists. The node
// restarts its tasks, but never replaces it. A job's allocations are either all placed
// this way or all made by [Node.Submit].
func (n *Node) Place(ctx context.Context, file *jobspec.File, placement Placement) (Receipt, error) {
	job, err := n.admit(ctx, file)
	if err != nil {
		return Receipt{}, err
	}
	if placement.Group == "" && len(job.spec.Groups) == 1 {
		placement.Group = job.spec.Groups[0].Name
	}
	if err := placement.check(job.spec); err != nil {
		return Receipt{}, err
	}
	cmd := command.Place{Job: job.spec, Alloc: messages.Assignment{
		ID: placement.ID, Group: placement.Group, Index: placement.Index, ChosenPorts: cloneMap(placement.Ports),
	}}
	return n.send(ctx, cmd, job, nil)
}

var allocIDPattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$`) })

func (p Placement) check(job *messages.Job) error {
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
	}
	return p.checkPorts(group)
}

func (p Placement) checkPorts(group *messages.Group) error {
	asked := group.Network.Ports
	for _, label := range sortedKeys(p.Ports) {
		if !slices.ContainsFunc(asked, func(port messages.Port) bool { return port.Label == label }) {
			return errorf(ErrInvalid, "allocation %s: group %q has no port %q; its ports are %q", p.ID, group.Name, label, convert(asked, func(port messages.Port) string { return port.Label }))
		}
	}
	type binding struct {
		network string
		number  int
	}
	taken := map[binding]string{}
	for _, port := range asked {
		number, chosen := p.Ports[port.Label]
		switch {
		case !chosen:
			number = port.Static
		case number < 1 || number > 65535:
			return errorf(ErrInvalid, "allocation %s: port %q is %d, but must be from 1 to 65535", p.ID, port.Label, number)
		case port.Static != 0 && port.Static != number:
			return errorf(ErrInvalid, "allocation %s: port %q is %d, but the job makes it the static port %d", p.ID, port.Label, number, port.Static)
		}
		at := binding{port.HostNetwork, number}
		if other, ok := taken[at]; ok && number != 0 {
			return errorf(ErrInvalid, "allocation %s: ports %q and %q are both %d", p.ID, other, port.Label, number)
		}
		taken[at] = port.Label
	}
	return nil
}
