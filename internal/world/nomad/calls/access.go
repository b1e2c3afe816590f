package calls

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/sys/taskio"
	"github.com/troupe/troupe/internal/world/nomad/acl"
	"github.com/troupe/troupe/messages"
)

// NodeRequest is embedded in each request.
type NodeRequest struct{ AuthToken acl.Token }

// AllocRequest is embedded in each request about an allocation. The namespace that
// the caller names is left out: only the allocation's own counts.
type AllocRequest struct {
	NodeRequest
	AllocID messages.AllocID
}

// denied is a refusal. Servers make a 403 of a text that ends so.
func denied(lacking string) error {
	return taskio.Errorf(http.StatusForbidden, "the token lacks %s: Permission denied", lacking)
}

func (c *call) rights(r NodeRequest) (acl.Rights, error) {
	rights, err := c.Rights(c.ctx, r.AuthToken)
	if err != nil {
		return rights, fmt.Errorf("the node cannot check the token: %w", err)
	}
	return rights, nil
}

// allowNode refuses a caller without that level of access to nodes.
func (c *call) allowNode(r NodeRequest, level acl.Level) error {
	rights, err := c.rights(r)
	if err == nil && !rights.OnNode(level) {
		return denied("node:" + string(level))
	}
	return err
}

// allowed is an allocation, and the rights of a caller who may use it.
type allowed struct {
	Alloc
	rights acl.Rights
}

// allowAlloc returns the request's allocation, if the caller has any of the capabilities in its namespace.
func (c *call) allowAlloc(r AllocRequest, anyOf ...acl.Capability) (a allowed, err error) {
	if a.rights, err = c.rights(r.NodeRequest); err != nil {
		return a, err
	}
	var found bool
	if a.Alloc, found = c.Node.Find(r.AllocID); !found { // Servers make a 404 of a text that begins so.
		return a, taskio.Errorf(http.StatusNotFound, "Unknown allocation %.40q", r.AllocID)
	}
	return a, a.require(anyOf...)
}

func (a allowed) require(anyOf ...acl.Capability) error {
	if a.rights.InNamespace(a.Placement.Job.Namespace, anyOf...) {
		return nil
	}
	return denied(string(anyOf[0]) + " in the allocation's namespace")
}

func (a Alloc) task(name string) (messages.TaskStatus, error) {
	if i := slices.IndexFunc(a.Tasks, func(t messages.TaskStatus) bool { return t.Task.Name == name }); i >= 0 {
		return a.Tasks[i], nil
	}
	var names []string
	for _, t := range a.Tasks {
		names = append(names, t.Task.Name)
	}
	return messages.TaskStatus{}, taskio.Errorf(http.StatusBadRequest, "allocation %s has no task %.80q; it has %s", a.ID.Short(), name, strings.Join(names, ", "))
}
