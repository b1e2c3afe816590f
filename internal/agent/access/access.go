// Package access says who has sent a request, and what each role may do. A listener finds the
// [Caller], and each route of the API and of the web page declares its [Need].
package access

import (
	"context"
	"fmt"
	"io/fs"
	"net/http"
	"slices"
	"strings"

	"github.com/troupe/troupe"
)

// Role is a set of rights. The zero value has none.
type Role string

// The roles of tokens, each with all rights of the one before.
const (
	RoleMetrics Role = "metrics"
	RoleRead    Role = "read"
	RoleDeploy  Role = "deploy"
	RoleAdmin   Role = "admin"
)

// RoleWorkload is that of a task which shows its identity. No token has it.
const RoleWorkload Role = "workload"

// Roles lists those of tokens, the least first.
func Roles() []Role { return []Role{RoleMetrics, RoleRead, RoleDeploy, RoleAdmin} }

// Need is what a route asks of its caller. Nobody meets the zero value, so a route that declares nothing is closed.
type Need uint8

const (
	// Nothing is met without a token.
	Nothing Need = iota + 1
	// Health is met by every caller that is known.
	Health
	// Metrics covers the figures of the node and its tasks.
	Metrics
	// Services covers the lists of built-in services.
	Services
	// Read covers jobs, allocations, events and logs.
	Read
	// Variables covers reading them.
	Variables
	// Deploy covers what changes jobs and variables, and what shows a job's secrets: its text, its files and exec.
	Deploy
	// Admin covers what uses the node's own credentials, or reaches all of its data.
	Admin
)

// Least returns the first of [Roles] that meets the need, or nothing if it takes no token.
func (n Need) Least() Role {
	switch n {
	case Health, Metrics:
		return RoleMetrics
	case Services, Read:
		return RoleRead
	case Variables, Deploy:
		return RoleDeploy
	case Admin:
		return RoleAdmin
	default:
		return ""
	}
}

// Caller is who has sent a request. The zero value is a stranger.
type Caller struct {
	// ID tells a token from an earlier one of its name. It is no secret.
	ID string
	// Name is what events and the log call it.
	Name string
	Role Role
	// Namespace, if set, is the only one that it can see or change.
	Namespace string `json:",omitempty"`
	// RawExec lets the role deploy use the raw_exec driver.
	RawExec bool `json:",omitempty"`
	// CanRead says which variables the role workload may read.
	CanRead func(namespace, path string) bool `json:"-"`
}

// MayReadVariable reports whether a caller that meets the need [Variables] may read this one.
func (c Caller) MayReadVariable(namespace, path string) bool {
	return c.Role != RoleWorkload || c.CanRead != nil && c.CanRead(namespace, path)
}

// Owner is whoever can use the agent's socket.
func Owner() Caller { return Caller{ID: ownerID, Role: RoleAdmin} }

// May reports whether the caller meets a need.
func (c Caller) May(need Need) bool {
	switch least := need.Least(); {
	case least == "":
		return need == Nothing
	case c.Role == RoleWorkload:
		return need == Health || need == Services || need == Variables
	default:
		return slices.Index(Roles(), c.Role) >= slices.Index(Roles(), least)
	}
}

// Check returns nil if the caller meets a need, and else an [fs.ErrPermission] that says which role does.
func (c Caller) Check(need Need) error {
	switch least := need.Least(); {
	case c.May(need):
		return nil
	case least == "":
		return denied("this route does not declare what it needs, which is a bug in Troupe")
	case c.Role == "":
		return denied(`the request has no token; set NOMAD_TOKEN to one from "runtime token create", or to the content of the file "token" in the agent's data directory`)
	case c.Role == RoleWorkload:
		return denied(fmt.Sprintf("this needs a token with the role %s; a task's identity can read only its own variables, and services", atLeast(least)))
	default:
		return denied(fmt.Sprintf("this needs the role %s, and the token %q has the role %s", atLeast(least), c.Name, c.Role))
	}
}

// Sees reports whether a namespace is open to the caller.
func (c Caller) Sees(namespace string) bool { return c.Namespace == "" || c.Namespace == namespace }

// CheckNamespace is [Caller.Check] for a namespace that a request names. Neither "" nor "*" names one.
func (c Caller) CheckNamespace(namespace string) error {
	if namespace == "" || namespace == "*" || c.Sees(namespace) {
		return nil
	}
	return denied(fmt.Sprintf("%q is limited to the namespace %q, and the request is for %.128q", c.Name, c.Namespace, namespace))
}

// atLeast names a role and those above it.
func atLeast(least Role) string {
	var names []string
	for _, role := range Roles()[slices.Index(Roles(), least):] {
		names = append(names, string(role))
	}
	if last := len(names) - 1; last > 0 {
		return strings.Join(names[:last], ", ") + " or " + names[last]
	}
	return names[0]
}

// denied starts with the words by which Nomad's clients know a refusal.
type denied string

func (d denied) Error() string { return "Permission denied: " + string(d) }
func (d denied) Unwrap() error { return fs.ErrPermission }

type callerKey struct{}

// With returns a context whose requests are the caller's. With it, a node shows and does only what the caller may.
func With(ctx context.Context, caller Caller) context.Context {
	limits := troupe.Caller{
		Name: caller.Name, Namespace: caller.Namespace, HideValues: !caller.May(Deploy), Confined: !caller.May(Admin) && !caller.RawExec,
	}
	if !caller.May(Deploy) {
		limits.Variables = func(namespace, path string) bool {
			return caller.May(Variables) && caller.MayReadVariable(namespace, path)
		}
	}
	return context.WithValue(troupe.WithCaller(ctx, limits), callerKey{}, caller)
}

// From returns the caller that [With] has set, or a stranger.
func From(ctx context.Context) Caller {
	caller, _ := ctx.Value(callerKey{}).(Caller)
	return caller
}

// As serves every request as the caller's.
func As(caller Caller, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(w, r.WithContext(With(r.Context(), caller)))
	})
}
