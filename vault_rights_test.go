package troupe_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/vault/api"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
)

type fields = map[string]any

func allows(path, capabilities string) string {
	return fmt.Sprintf("path %q { capabilities = [\"%s\"] }\n", path, strings.ReplaceAll(capabilities, " ", `", "`))
}

func countTokens(vault *testenv.Vault) int {
	return len(must(vault.Client.Logical().List("auth/token/accessors")).Data["keys"].([]any))
}

// refused waits for the failure of a task that must not start.
func (r *rig) refused(ref troupe.TaskRef, run int, parts ...string) {
	r.t.Helper()
	alloc := must(r.WaitAlloc(r.ctx, ref.Alloc, func(a troupe.Alloc) bool { return a.State.Final() || a.Tasks[0].Run >= run }))
	for _, part := range parts {
		if alloc.State != messages.AllocFailed || !strings.Contains(alloc.Reason, part) {
			r.t.Errorf("job %s: want a failure with %q, got %s %q", alloc.Job.Key, part, alloc.State, alloc.Reason)
		}
	}
}

const noReschedule = "reschedule {\nattempts = 0\nunlimited = false\n}"

func TestNoTaskGetsAVaultTokenThatCanCreateTokens(t *testing.T) {
	t.Parallel()
	vault := testenv.StartVault(t, testenv.VaultOptions{})
	for name, rules := range map[string]string{
		"node":    allows("auth/token/*", "create read update list sudo"),
		"billing": allows("secret/data/billing", "read"),
		"orphans": allows("auth/token/create-orphan", "update"),
		"by-role": allows("auth/token/create/later", "update"),
		"by-glob": allows("auth/token/create/team-*", "update"),
		"by-plus": allows("auth/+/create/tight", "update"),
		"editor":  allows("sys/policies/acl/editor", "update"),
		"fenced":  allows("*", "read update") + allows("auth/token/create*", "deny") + allows("sys/pol*", "deny"),
	} {
		must(0, vault.Client.Sys().PutPolicy(name, rules))
	}
	for name, role := range map[string]fields{"loose": {}, "tight": {"allowed_policies": "billing"}, "bare": {"disallowed_policies": "default"}} {
		must(vault.Client.Logical().Write("auth/token/roles/"+name, role))
	}
	tokens := vault.Client.Auth().Token()
	own := must(tokens.Create(&api.TokenCreateRequest{Policies: []string{"node", "billing"}})).Auth.ClientToken
	r := newRig(t, troupe.Config{Vault: troupe.VaultConfig{Address: vault.Addr, Token: own}})
	jobs := 0
	submit := func(block string) troupe.TaskRef {
		jobs++
		return r.latest(r.submit(script{id: fmt.Sprint("j", jobs), group: noReschedule, task: "vault {\n" + block + "\n}", run: "exec sleep 600"}).Job)
	}

	for block, want := range map[string]string{
		`role = "loose"`:                            "allowed_policies",
		`policies = ["billing", "node"]`:            "auth/token/create",
		`policies = ["orphans"]`:                    "auth/token/create-orphan",
		`policies = ["by-role"]`:                    "auth/token/create/later",
		`policies = ["by-glob"]`:                    "auth/token/create/team-",
		`policies = ["by-plus"]`:                    "auth/token/create/tight",
		`policies = ["editor"]`:                     "sys/policies/acl/editor",
		"role = \"bare\"\npolicies = [\"node\"]":    "auth/token/create",
		"role = \"bare\"\npolicies = [\"by-plus\"]": "auth/token/create/tight",
	} {
		r.refused(submit(block), 1, want, "vault block")
	}
	testenv.Eventually(t, "the end of every refused token", func() bool { return t.Failed() || countTokens(vault) == 2 })

	for block, want := range map[string]string{
		``:                       "[default]",
		`role = "tight"`:         "[billing default]",
		`policies = ["billing"]`: "[billing default]",
		`policies = ["fenced"]`:  "[default fenced]",
		"role = \"loose\"\npolicies = [\"billing\"]": "[billing default]",
		"role = \"bare\"\npolicies = [\"billing\"]":  "[billing]",
	} {
		ref := r.running(submit(block), 1).Task
		if got := fmt.Sprint(must(tokens.Lookup(r.vaultToken(ref))).Data["policies"]); got != want {
			t.Errorf("%q gave %s, want %s", block, got, want)
		}
	}
}

func TestATaskKeepsATokenThatCanCreateTokensOnlyUntilItsNextStart(t *testing.T) {
	t.Parallel()
	vault := testenv.StartVault(t, testenv.VaultOptions{})
	r := newRig(t, troupe.Config{Vault: troupe.VaultConfig{Address: vault.Addr, Token: vault.Token}})
	task := r.start(script{id: "web", group: noReschedule, task: `vault { policies = ["app"] }`, run: "exec sleep 600"})
	token, tokens := r.vaultToken(task.Task), vault.Client.Auth().Token()
	must(0, vault.Client.Sys().PutPolicy("app", allows("auth/token/create", "update")))
	r.reopen()
	if must(tokens.Lookup(token)); r.running(task.Task, 1).PID != task.PID {
		t.Error("the task has been restarted")
	}
	r.ok(r.Restart(r.ctx, task.Task.Alloc, troupe.RestartOptions{}))
	r.refused(task.Task, 2, "auth/token/create")
	if _, err := tokens.Lookup(token); err == nil {
		t.Error("the token is still valid")
	}
}
