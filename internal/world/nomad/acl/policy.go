// Package acl finds what a token of a Nomad cluster may do on a node. It knows only the
// rights that calls to a node need, and grants nothing that it does not understand.
package acl

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl"
	"github.com/ryanuber/go-glob"
)

// Capability is a right within a namespace.
type Capability string

// The capabilities that a node asks about.
const (
	ReadJob   Capability = "read-job"
	SubmitJob Capability = "submit-job"
	Collect   Capability = "gc-allocation"
	ReadLogs  Capability = "read-logs"
	ReadFS    Capability = "read-fs"
	Lifecycle Capability = "alloc-lifecycle"
	Exec      Capability = "alloc-exec"
	// NodeExec is needed besides Exec for a task that sees the host's files. No shorthand includes it.
	NodeExec Capability = "alloc-node-exec"

	deny Capability = "deny"
)

// Level is the value of policy in a rule.
type Level string

// The levels that a node asks about.
const (
	Read  Level = "read"
	Write Level = "write"
)

var shorthands = map[Level][]Capability{
	"deny":  {deny},
	"scale": {ReadJob},
	Read:    {ReadJob},
	Write:   {ReadJob, SubmitJob, ReadLogs, ReadFS, Lifecycle, Exec},
}

// Rights are those of one token. The zero value has none.
type Rights struct {
	// Holder says whose they are, for the log. It is no secret.
	Holder string

	all        bool
	namespaces map[string][]Capability // by name or pattern
	node       []Level
}

// add merges in a policy's rules. Servers read those with the first version of HCL, which takes JSON too.
func (r *Rights) add(rules string) (err error) {
	defer func() {
		if recover() != nil { // That library has panicked on odd input.
			err = errors.New("its rules are malformed")
		}
	}()
	var policy struct {
		Namespaces []*struct {
			Name         string `hcl:",key"`
			Policy       string
			Capabilities []string
		} `hcl:"namespace,expand"`
		Node *struct{ Policy string } `hcl:"node"`
	}
	if err := hcl.Decode(&policy, rules); err != nil {
		return err
	}
	if r.namespaces == nil {
		r.namespaces = map[string][]Capability{}
	}
	for _, rule := range policy.Namespaces {
		granted := slices.Concat(r.namespaces[rule.Name], shorthands[Level(rule.Policy)])
		for _, capability := range rule.Capabilities {
			granted = append(granted, Capability(capability))
		}
		r.namespaces[rule.Name] = granted
	}
	if policy.Node != nil {
		r.node = append(r.node, Level(policy.Node.Policy))
	}
	return nil
}

// InNamespace reports whether they include any of the capabilities there.
func (r Rights) InNamespace(namespace string, anyOf ...Capability) bool {
	granted := r.closest(namespace)
	return r.all || !slices.Contains(granted, deny) && slices.ContainsFunc(anyOf, func(c Capability) bool { return slices.Contains(granted, c) })
}

// closest returns the one rule that counts for a namespace, even if it grants nothing: that of its name, or
// else that of the pattern whose stars stand for the fewest characters. Of equals, Nomad takes the last by name.
func (r Rights) closest(namespace string) []Capability {
	if granted, named := r.namespaces[namespace]; named {
		return granted
	}
	patterns := slices.DeleteFunc(slices.Collect(maps.Keys(r.namespaces)), func(pattern string) bool { return !glob.Glob(pattern, namespace) })
	if len(patterns) == 0 {
		return nil
	}
	literal := func(pattern string) int { return len(pattern) - strings.Count(pattern, "*") }
	return r.namespaces[slices.MaxFunc(patterns, func(a, b string) int { return cmp.Or(cmp.Compare(literal(a), literal(b)), cmp.Compare(a, b)) })]
}

// OnNode reports whether they include that level of access to nodes.
func (r Rights) OnNode(level Level) bool {
	return r.all || !slices.Contains(r.node, "deny") && (slices.Contains(r.node, level) || slices.Contains(r.node, Write))
}
