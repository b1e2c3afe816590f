package troupe

import (
	"context"
	"io/fs"
	"slices"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/engine/view"
	"github.com/troupe/troupe/internal/state/variables"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
)

// Caller is the one for whom a program calls a node. The zero value has no name and no limits.
//
// The limits cover jobs, allocations, services, variables and events. Lists leave out what is beyond them, an id
// of such a thing gives [ErrNotFound], and any other call [fs.ErrPermission]. Which methods
// a caller may use at all is for the program to decide.
type Caller struct {
	// Name is the By of the events that its commands cause at once, and of the versions that it submits.
	Name string
	// Namespace, if set, is the only one that it can see or change.
	Namespace string
	// Confined keeps it from drivers that do not isolate their tasks, such as raw_exec. It can read and stop a job
	// that has such a task. It cannot submit, change, restart or purge one, run a command in it, or write its variables.
	Confined bool
	// HideValues leaves out the values of jobs' env, the text of their templates and of their files, and their payloads.
	HideValues bool
	// Variables, if set, says which ones it can read and write.
	Variables func(namespace, path string) bool
}

type callerKey struct{}

// WithCaller returns a context with which every call of a [Node] is made for the caller.
func WithCaller(ctx context.Context, caller Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, caller)
}

func callerOf(ctx context.Context) Caller {
	caller, _ := ctx.Value(callerKey{}).(Caller)
	return caller
}

func denied(format string, args ...any) error {
	return errorf(fs.ErrPermission, "Permission denied: "+format, args...)
}

func (c Caller) sees(namespace string) bool { return c.Namespace == "" || c.Namespace == namespace }

// checkNamespace does not look whether anything is there, so its error gives nothing away.
func (c Caller) checkNamespace(namespace string) error {
	if !c.sees(namespace) {
		return denied("%q is limited to the namespace %q, and this is in %.128q", c.Name, c.Namespace, namespace)
	}
	return nil
}

// sign marks a command as the caller's. The job's actor checks Confined, since only it has the versions that count.
func (c Caller) sign(cmd command.Command) (command.Command, error) {
	return codec.WithOrigin(cmd, command.Origin{By: c.Name, Confined: c.Confined}), c.checkNamespace(cmd.Target().Namespace)
}

// checkUse refuses a job that the caller may not run, or reach into.
func (n *Node) checkUse(ctx context.Context, job *messages.Job) error {
	caller := callerOf(ctx)
	if err := caller.checkNamespace(job.Key.Namespace); err != nil || !caller.Confined {
		return err
	}
	if why := (command.Origin{By: caller.Name, Confined: true}).Refusal(new(n.Info()), job); why != "" {
		return denied("%s", why)
	}
	return nil
}

func (c Caller) checkVariable(namespace, path string) error {
	namespace = withNamespace(JobKey{Namespace: namespace}).Namespace
	if c.Variables != nil && !c.Variables(namespace, path) {
		return denied("%q has no access to the variable %.128q", c.Name, path)
	}
	return c.checkNamespace(namespace)
}

// checkVariableWrite counts a write as a use of each job that can read the variable, since a template may put it into a script.
func (n *Node) checkVariableWrite(ctx context.Context, namespace, path string) error {
	caller := callerOf(ctx)
	if err := caller.checkVariable(namespace, path); err != nil || !caller.Confined {
		return err
	}
	namespace = withNamespace(JobKey{Namespace: namespace}).Namespace
	grants := convert(n.config.VariableGrants, func(g VariableGrant) variables.Grant { return variables.Grant(g) })
	for _, spec := range n.specsInUse() {
		reads := func(g messages.Group) bool {
			return slices.ContainsFunc(g.Tasks, func(t messages.Task) bool {
				return variables.Reader{Job: spec.Key.Family(), Group: g.Name, Task: t.Name, Grants: grants}.CanRead(namespace, path)
			})
		}
		if slices.ContainsFunc(spec.Groups, reads) {
			if err := n.checkUse(ctx, spec); err != nil {
				return errorf(fs.ErrPermission, "%v; that job can read the variable %q", err, path)
			}
		}
	}
	return nil
}

// checkPurge counts a purge as a use of the job and its children: it deletes their data, and frees their names and variables for the caller.
func (n *Node) checkPurge(ctx context.Context, key JobKey) error {
	caller := callerOf(ctx)
	if err := caller.checkNamespace(key.Namespace); err != nil || !caller.Confined {
		return err
	}
	for _, spec := range n.specsInUse() {
		if spec.Key == key || spec.Key.Namespace == key.Namespace && spec.Key.DescendsFrom(key) {
			if err := n.checkUse(ctx, spec); err != nil {
				return err
			}
		}
	}
	return nil
}

// specsInUse lists each job's current version, and the earlier ones that still run.
func (n *Node) specsInUse() []*messages.Job {
	specs := convert(n.view.Jobs(), func(job view.Job) *messages.Job { return job.Status.Job })
	for _, alloc := range n.view.Allocs(JobKey{}, "") {
		if !alloc.Status.State.Final() {
			specs = append(specs, alloc.Status.Job)
		}
	}
	seen := map[*messages.Job]bool{nil: true}
	return slices.DeleteFunc(specs, func(spec *messages.Job) (again bool) {
		again, seen[spec] = seen[spec], true
		return again
	})
}
