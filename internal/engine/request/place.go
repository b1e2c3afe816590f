package request

import (
	"maps"
	"regexp"
	"slices"
	"sync"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
)

// Placement has the fields of the root package's.
type Placement struct {
	ID    messages.AllocID
	Group string
	Index int
	Ports map[string]int
}

// Place is the command to run one allocation of a job.
func Place(job *messages.Job, p Placement) (command.Place, error) {
	if p.Group == "" && len(job.Groups) == 1 {
		p.Group = job.Groups[0].Name
	}
	command := command.Place{Job: job, Alloc: p.ID, Group: p.Group, Index: p.Index}
	if len(p.Ports) > 0 { // An empty map would come back from the journal as nil.
		command.Ports = maps.Clone(p.Ports)
	}
	return command, p.check(job)
}

var allocID = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$`) })

func (p Placement) check(job *messages.Job) error {
	group := job.Group(p.Group)
	switch {
	case !allocID().MatchString(string(p.ID)):
		return Invalid("allocation id %.80q is not valid; use up to 64 ASCII letters, digits, '-' and '_', starting with a letter or a digit", p.ID)
	case job.Periodic != nil || job.Parameterized != nil:
		return Invalid("job %q launches children, and has no allocations of its own to place; submit it instead", job.Key)
	case group == nil:
		return Invalid("job %q has no group %q; its groups are %q", job.Key, p.Group, convert(job.Groups, func(g messages.Group) string { return g.Name }))
	case p.Index < 0:
		return Invalid("allocation %s: the index is %d, but must not be negative", p.ID, p.Index)
	}
	return p.checkPorts(group)
}

func (p Placement) checkPorts(group *messages.Group) error {
	asked := group.Network.Ports
	for _, label := range slices.Sorted(maps.Keys(p.Ports)) {
		if !slices.ContainsFunc(asked, func(port messages.Port) bool { return port.Label == label }) {
			return Invalid("allocation %s: group %q has no port %q; its ports are %q", p.ID, group.Name, label, convert(asked, func(port messages.Port) string { return port.Label }))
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
			return Invalid("allocation %s: port %q is %d, but must be from 1 to 65535", p.ID, port.Label, number)
		case port.Static != 0 && port.Static != number:
			return Invalid("allocation %s: port %q is %d, but the job makes it the static port %d", p.ID, port.Label, number, port.Static)
		}
		at := binding{port.HostNetwork, number}
		if other, ok := taken[at]; ok && number != 0 {
			return Invalid("allocation %s: ports %q and %q are both %d", p.ID, other, port.Label, number)
		}
		taken[at] = port.Label
	}
	return nil
}
