package acl

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"
)

func rightsOf(t *testing.T, policies string) (r Rights) {
	t.Helper()
	for rules := range strings.SplitSeq(policies, "|") {
		if err := r.add(rules); err != nil {
			t.Fatalf("%s: %v", rules, err)
		}
	}
	return r
}

func TestOneRuleDecidesForANamespace(t *testing.T) {
	for policies, want := range map[string]bool{
		``:                                      false,
		`namespace "prod" { policy = "write" }`: true,
		`namespace "prod" { policy = "read" }`:  false,
		`namespace "pro" { policy = "write" }`:  false,
		`namespace "prod" { policy = "other" }`: false,
		`namespace "prod" { capabilities = ["read-fs", "deny"] }`:                                                       false,
		`namespace "prod" { policy = "read" } | namespace "prod" { policy = "write" }`:                                  true,
		`namespace "prod" { policy = "deny" } | namespace "prod" { policy = "write" }`:                                  false,
		`namespace "*" { policy = "deny" } | namespace "prod" { policy = "write" }`:                                     true,
		`namespace "*" { policy = "write" } | namespace "p*" { policy = "read" }`:                                       false,
		`namespace "prod*" { policy = "write" } | namespace "prod" { policy = "read" }`:                                 false,
		`namespace "p*****" { policy = "read" } | namespace "*od" { policy = "write" }`:                                 true,
		`namespace "*od" { policy = "write" } | namespace "pr*" { policy = "read" }`:                                    false,
		`{"namespace": [{"x": [{"policy": "deny"}]}, {"p*": [{"capabilities": ["read-fs"]}]}]}`:                         true,
		`{"namespace": {"*": {"policy": "write"}, "prod": {"variables": {"path": {"a": {"capabilities": ["read"]}}}}}}`: false,
		`namespace "*" { policy = "write" } | namespace "prod" { variables { path "a" { capabilities = ["read"] } } }`:  false,
	} {
		if got := rightsOf(t, policies).InNamespace("prod", ReadFS); got != want {
			t.Errorf("%s: read-fs is %v", policies, got)
		}
	}
}

func TestTheStrongestRuleDecidesForNodes(t *testing.T) {
	for policies, want := range map[string][2]bool{
		`agent { policy = "write" }`:                           {false, false},
		`node { policy = "read" }`:                             {true, false},
		`node { policy = "write" } | node { policy = "read" }`: {true, true},
		`node { policy = "deny" } | node { policy = "write" }`: {false, false},
	} {
		if r := rightsOf(t, policies); [2]bool{r.OnNode(Read), r.OnNode(Write)} != want {
			t.Errorf("%s: read is %v, and write %v", policies, r.OnNode(Read), r.OnNode(Write))
		}
	}
}

// Real servers refuse these callers themselves, or cannot be made to fail halfway, so the answers are made up.
func TestWhatCannotBeResolvedHasNoRights(t *testing.T) {
	const (
		client = `{"Identity": {"ACLToken": {"Policies": ["a"], "Roles": [{"ID": "r"}]}}}`
		grant  = `{"Policies": {"a": {"Rules": "node { policy = \"write\" }"}}}`
		broken = `{"Policies": {"a": {"Rules": "node { policy = \"write\" }"}, "b": {"Rules": "node {"}}}`
	)
	for name, answers := range map[string]map[string]string{
		"granted":         {"ACL.WhoAmI": client, "ACL.GetRolesByID": "{}", "ACL.GetPolicies": grant},
		"no identity":     {"ACL.GetRolesByID": "{}", "ACL.GetPolicies": grant},
		"no roles":        {"ACL.WhoAmI": client, "ACL.GetPolicies": grant},
		"a broken policy": {"ACL.WhoAmI": client, "ACL.GetRolesByID": "{}", "ACL.GetPolicies": broken},
		"a node":          {"ACL.WhoAmI": `{"Identity": {"Claims": {"NodeID": "n"}}}`, "ACL.GetClaimPolicies": grant, "ACL.GetPolicies": grant},
	} {
		rights, err := Resolver{Call: func(_ context.Context, method string, _, result any) error {
			if answers[method] == "" {
				return errors.New("no answer")
			}
			return json.Unmarshal([]byte(answers[method]), result)
		}}.Resolve(t.Context(), "token")
		if rights.OnNode(Read) != (name == "granted") {
			t.Errorf("%s: %+v, %v", name, rights, err)
		}
	}
}
