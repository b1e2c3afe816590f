package vault

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/world/template/renderer"
	"github.com/troupe/troupe/internal/world/tokens"
	"github.com/troupe/troupe/messages/effect"
)

const (
	createPath = "auth/token/create"
	// anyName completes a pattern that ends in a wildcard.
	anyName = "any"
)

// checkRights returns a Fatal fault for a task's token that can create tokens, and a Temporary one if Vault
// cannot tell now. Vault itself is asked, since a policy's name says nothing and an identity brings more policies.
func (c *client) checkRights(ctx context.Context, token tokens.Vault, role string) effect.Fault {
	if token.Supplied || token.Granted || token.Restricted { // The first two are another's choice, and a question would use the third up.
		return effect.Fault{}
	}
	roles, fault := c.rolesToCheck(ctx, token.Login)
	if !fault.OK() {
		return fault
	}
	creating := []string{createPath, createPath + "-orphan"}
	for _, name := range append(roles, role, c.Role, anyName) {
		if path := createPath + "/" + name; name != "" && !slices.Contains(creating, path) {
			creating = append(creating, path)
		}
	}
	paths := slices.Clone(creating)
	for _, policy := range token.Policies { // One that it can rewrite can be made to allow anything.
		paths = append(paths, "sys/policies/acl/"+policy, "sys/policy/"+policy)
	}
	reply := c.put(ctx, token.Login, "sys/capabilities-self", encode(map[string][]string{"paths": paths}))
	if reply.Temporary() {
		return reply.Fault
	} else if !reply.OK() {
		return c.tryToCreate(ctx, token.Login, creating)
	}
	granted := reply.response().Data
	for _, path := range paths {
		if may := decode[[]string](granted[path]); slices.Contains(may, "update") || slices.Contains(may, "root") {
			return canCreate(path)
		}
	}
	return effect.Fault{}
}

// tryToCreate serves a token that lacks the default policy, and so may not ask for its capabilities.
// Vault checks a request's rights before its content, and this content creates nothing.
func (c *client) tryToCreate(ctx context.Context, as tokens.Login, paths []string) effect.Fault {
	for _, path := range paths {
		if reply := c.put(ctx, as, path, `{"num_uses": -1}`); reply.Temporary() {
			return reply.Fault
		} else if reply.status == http.StatusBadRequest {
			return canCreate(path)
		}
	}
	return effect.Fault{}
}

func canCreate(path string) effect.Fault {
	return effect.Faultf(effect.Fatal, "the task's token could create other tokens, since it may write to %s; "+
		"leave the policy that allows this out of the task's vault block and of its role's allowed_policies, or deny that path in the policy", path)
}

// rolesToCheck names the token roles that the node can list, and those that its policies or the task's mention.
func (c *client) rolesToCheck(ctx context.Context, task tokens.Login) (roles []string, _ effect.Fault) {
	node := c.nodeLogin(task.Namespace)
	list := c.call(ctx, node, renderer.MethodList, "auth/token/roles", "", "")
	if list.Temporary() {
		return nil, list.Fault
	}
	roles = decode[[]string](list.response().Data["keys"])
	for _, as := range []tokens.Login{task, node} {
		acl := c.get(ctx, as, "sys/internal/ui/resultant-acl")
		if acl.Temporary() {
			return nil, acl.Fault
		}
		for field, suffix := range map[string]string{"exact_paths": "", "glob_paths": anyName} {
			for path := range maps.Keys(decode[map[string]any](acl.response().Data[field])) {
				if _, name, ok := strings.Cut(path, "/create/"); ok {
					roles = append(roles, strings.TrimSuffix(name, "*")+suffix)
				}
			}
		}
		if acl.OK() { // The node's policies are only a hint at the task's.
			break
		}
	}
	slices.Sort(roles)
	return roles, effect.Fault{}
}

// checkNotInherited refuses the token that a role without allowed_policies makes for a task that
// names no policy. Vault gives that one all the policies of the token that asked for it.
func (c *client) checkNotInherited(ctx context.Context, token tokens.Vault, role string) effect.Fault {
	reply := c.get(ctx, c.nodeLogin(""), "auth/token/lookup-self")
	if reply.Temporary() {
		return reply.Fault
	}
	own := slices.DeleteFunc(decode[[]string](reply.response().Data["policies"]), func(policy string) bool { return policy == "default" })
	if len(own) == 0 || slices.ContainsFunc(own, func(policy string) bool { return !slices.Contains(token.Policies, policy) }) {
		return effect.Fault{}
	}
	return effect.Faultf(effect.Fatal, "the role %q would give the task the node's own policies; "+
		"set allowed_policies on the role, or name policies in the task's vault block", role)
}
