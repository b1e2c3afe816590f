package acl

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/world/nomad/rpc"
)

// Token is what a caller has presented: an ACL token's secret, a workload identity, or nothing.
type Token string

// Resolver asks the servers about a token, in that token's own name. It keeps no
// answers, so a revocation or an expiry applies to the very next call.
type Resolver struct {
	Region string
	// Call makes one call to a server, and decodes its result into a pointer.
	Call func(ctx context.Context, method string, argument, result any) error
}

type request struct {
	Region    string
	AuthToken Token
	// AllowStale lets operators reach their tasks while the servers have no leader.
	AllowStale bool
	Names      []string `codec:",omitempty"`
	ACLRoleIDs []string `codec:",omitempty"`
}

type policies struct {
	Policies map[string]struct{ Rules string }
}

// Resolve returns a token's rights. With ACLs off, anybody has all. With an error there are none.
func (r Resolver) Resolve(ctx context.Context, token Token) (Rights, error) {
	// This is the one question whose answer says, on every version, that ACLs are off.
	holder, found := "anonymous", policies{}
	err := r.Call(ctx, "ACL.GetPolicies", request{Region: r.Region, AllowStale: true, Names: []string{"anonymous"}}, &found)
	if refusal, ok := errors.AsType[rpc.Error](err); ok && strings.HasSuffix(string(refusal), "ACL support disabled") {
		return Rights{Holder: "anybody", all: true}, nil
	}
	if token != "" {
		var management bool
		if holder, management, found, err = r.identify(ctx, token); management {
			return Rights{Holder: holder, all: true}, nil
		}
	}
	if err != nil {
		return Rights{}, err
	}
	rights := Rights{Holder: holder}
	for _, name := range slices.Sorted(maps.Keys(found.Policies)) {
		if err := rights.add(found.Policies[name].Rules); err != nil { // It might have denied something.
			return Rights{}, fmt.Errorf("cannot read the policy %q: %w", name, err)
		}
	}
	return rights, nil
}

func (r Resolver) identify(ctx context.Context, token Token) (holder string, management bool, found policies, err error) {
	as := request{Region: r.Region, AuthToken: token, AllowStale: true}
	var who struct {
		Identity struct {
			ACLToken *struct {
				AccessorID, Type string
				Policies         []string
				Roles            []struct{ ID string }
			}
			Claims struct{ AllocationID string }
		}
	}
	err = r.Call(ctx, "ACL.WhoAmI", as, &who) // It fails for a token that has expired.
	switch held, alloc := who.Identity.ACLToken, who.Identity.Claims.AllocationID; {
	case err != nil:
	case held != nil && held.Type == "management":
		holder, management = "token "+held.AccessorID, true
	case held != nil:
		holder = "token " + held.AccessorID
		for _, role := range held.Roles {
			as.ACLRoleIDs = append(as.ACLRoleIDs, role.ID)
		}
		found, err = r.policiesOf(ctx, as, held.Policies)
	case alloc != "":
		holder, err = "allocation "+alloc, r.Call(ctx, "ACL.GetClaimPolicies", as, &found)
	default: // A node's secret or identity gives no right on another node.
		holder = "a node"
	}
	return holder, management, found, err
}

// policiesOf fetches the named policies, and those of the request's roles.
func (r Resolver) policiesOf(ctx context.Context, as request, names []string) (found policies, err error) {
	var roles struct {
		ACLRoles map[string]struct{ Policies []struct{ Name string } }
	}
	if len(as.ACLRoleIDs) > 0 {
		if err := r.Call(ctx, "ACL.GetRolesByID", as, &roles); err != nil {
			return found, err
		}
	}
	for _, role := range roles.ACLRoles {
		for _, policy := range role.Policies {
			names = append(names, policy.Name)
		}
	}
	as.Names, as.ACLRoleIDs = slices.Compact(slices.Sorted(slices.Values(names))), nil
	err = r.Call(ctx, "ACL.GetPolicies", as, &found)
	return found, err
}
