package troupe

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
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
	defer job.release()
	if placement.Group == "" && len(job.spec.Groups) == 1 {
		placement.Group = job.spec.Groups[0].Name
	}
	if err := placement.check(job.spec); err != nil {
		return Receipt{}, err
	}
	unclaim, err := n.claimID(placement.ID, job.spec.Key)
	if err != nil {
		return Receipt{}, err
	}
	offered := n.specs.Offer(job.spec.Spec, job.source(nil), job.credentials)
	command := messages.Place{Job: job.spec, Alloc: placement.ID, Group: placement.Group, Index: placement.Index, Ports: cloneMap(placement.Ports)}
	reply, err := n.call(ctx, command, func(fault messages.Fault) {
		unclaim()
		offered(fault)
	})
	return newReceipt(reply, job.warnings), err
}

var allocID = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$`) })

func (p Placement) check(job *messages.Job) error {
	group := job.Group(p.Group)
	switch {
	case !allocID().MatchString(string(p.ID)):
		return invalid("allocation id %.80q is not valid; use up to 64 ASCII letters, digits, '-' and '_', starting with a letter or a digit", p.ID)
	case job.Periodic != nil || job.Parameterized != nil:
		return invalid("job %q launches children, and has no allocations of its own to place; submit it instead", job.Key)
	case group == nil:
		return invalid("job %q has no group %q; its groups are %q", job.Key, p.Group, convert(job.Groups, func(g messages.Group) string { return g.Name }))
	case p.Index < 0:
		return invalid("allocation %s: the index is %d, but must not be negative", p.ID, p.Index)
	}
	return p.checkPorts(group)
}

func (p Placement) checkPorts(group *messages.Group) error {
	asked := group.Network.Ports
	for _, label := range slices.Sorted(maps.Keys(p.Ports)) {
		if !slices.ContainsFunc(asked, func(port messages.Port) bool { return port.Label == label }) {
			return invalid("allocation %s: group %q has no port %q; its ports are %q", p.ID, group.Name, label, convert(asked, func(port messages.Port) string { return port.Label }))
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
			return invalid("allocation %s: port %q is %d, but must be from 1 to 65535", p.ID, port.Label, number)
		case port.Static != 0 && port.Static != number:
			return invalid("allocation %s: port %q is %d, but the job makes it the static port %d", p.ID, port.Label, number, port.Static)
		}
		at := binding{port.HostNetwork, number}
		if other, ok := taken[at]; ok && number != 0 {
			return invalid("allocation %s: ports %q and %q are both %d", p.ID, other, port.Label, number)
		}
		taken[at] = port.Label
	}
	return nil
}

// idClaim keeps an id for one job while commands that place it are on their way.
type idClaim struct {
	job   JobKey
	count int
}

// claimID refuses an id that another job has. An actor cannot, as it knows only its own job.
func (n *Node) claimID(id AllocID, job JobKey) (unclaim func(), err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	claim, claimed := n.claims[id]
	if alloc, ok := n.view.Alloc(id); ok {
		claim.job = newAlloc(alloc).job()
	} else if !claimed {
		claim.job = job
	}
	if claim.job != job {
		return nil, conflict("allocation %s belongs to job %q; choose another id", id, claim.job)
	}
	claim.count++
	n.claims[id] = claim
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		claim := n.claims[id]
		if claim.count--; claim.count > 0 {
			n.claims[id] = claim
		} else {
			delete(n.claims, id)
		}
	}, nil
}

func (a Alloc) job() JobKey {
	if a.Job != nil {
		return a.Job.Key
	}
	return a.Placement.Job
}

// StopAlloc stops one allocation, which a submitted job then replaces. It returns
// once that intent is on disk; [Node.WaitAlloc] waits for the end.
func (n *Node) StopAlloc(ctx context.Context, id AllocID, options StopOptions) error {
	if options.Purge {
		return invalid("an allocation cannot be purged alone; purge its job")
	}
	job, err := n.owner(ctx, TaskRef{Alloc: id})
	if err != nil {
		return err
	}
	return n.do(ctx, messages.StopAlloc{ForJob: job, StopOptions: options.message(), Alloc: id})
}

// RestartOptions choose what to restart. The zero value is the running tasks, in order.
type RestartOptions struct {
	// Task restarts this task alone.
	Task string
	// All also runs the tasks that have finished, such as prestart ones.
	All bool
}

// Restart restarts tasks of an allocation. It does not count against their restart policy.
func (n *Node) Restart(ctx context.Context, id AllocID, options RestartOptions) error {
	if options.Task != "" && options.All {
		return invalid("a restart is of one task or of all, not both")
	}
	job, err := n.owner(ctx, TaskRef{Alloc: id, Name: options.Task})
	if err != nil {
		return err
	}
	return n.do(ctx, messages.Restart{ForJob: job, Alloc: id, Task: options.Task, All: options.All})
}

// Signal signals a task or, if its name is empty, all running tasks of the
// allocation. The signal's name is in any case, with or without SIG.
func (n *Node) Signal(ctx context.Context, task TaskRef, signal string) error {
	name := "SIG" + strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(signal)), "SIG")
	if unix.SignalNum(name) == 0 {
		return invalid("%.40q is not the name of a signal, such as HUP or SIGUSR1", signal)
	}
	job, err := n.owner(ctx, task)
	if err != nil {
		return err
	}
	return n.do(ctx, messages.SendSignal{ForJob: job, Alloc: task.Alloc, Task: task.Name, Signal: messages.Signal(name)})
}

// owner addresses a command to the job of an allocation, which must have the task if that is named.
func (n *Node) owner(ctx context.Context, task TaskRef) (messages.ForJob, error) {
	alloc, err := n.Alloc(ctx, task.Alloc)
	if err == nil && task.Name != "" {
		_, err = pickTask(alloc, task.Name)
	}
	return messages.ForJob{Job: alloc.job()}, err
}
