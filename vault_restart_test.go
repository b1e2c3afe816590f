package troupe_test

import (
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/test/testenv"
)

// lineOfRun returns the words of the line that a task has printed in one of its runs.
func (r *rig) lineOfRun(ref troupe.TaskRef, run int) (words []string) {
	r.t.Helper()
	r.running(ref, run)
	testenv.Eventually(r.t, "the run's line", func() bool {
		lines := strings.Split(r.output(ref, troupe.LogOptions{}), "\n")
		words = strings.Fields(lines[min(run, len(lines))-1])
		return len(lines) > run
	})
	return words
}

func TestARestartBringsNoStaleSecret(t *testing.T) {
	t.Parallel()
	vault := testenv.StartVault(t, testenv.VaultOptions{})
	write := func(path string, data fields) { must(vault.Client.Logical().Write(path, data)) }
	write("sys/policy/app", fields{"policy": allows("secret/*", "read") + allows("pki/issue/*", "update")})
	write("sys/mounts/pki", fields{"type": "pki"})
	write("pki/root/generate/internal", fields{"common_name": "ca", "key_type": "ec", "ttl": "24h"})
	write("pki/roles/leased", fields{"allow_any_name": true, "key_type": "ec", "generate_lease": true})
	write("sys/auth/userpass", fields{"type": "userpass"})
	write("auth/userpass/users/app", fields{"password": "made-up", "token_ttl": "1h"})
	setWord := func(word string) { write("secret/data/word", fields{"data": fields{"v": word}}) }
	r := newRig(t, troupe.Config{Vault: troupe.VaultConfig{Address: vault.Addr, Token: vault.Token}})
	const word, certificate, login, token = 0, 1, 2, 3
	start := func(id, restart string) (troupe.TaskRef, []string) {
		ref := r.start(script{id: id, group: restart, run: "echo $(cat local/out) $VAULT_TOKEN; exec sleep 600", task: `
vault { policies = ["app"] }
template {
  destination = "local/out"
  data        = <<-EOT
    {{ (secret "secret/word").Data.data.v }}
    {{ (secret "pki/issue/leased" "common_name=a.test" "ttl=1h").Data.serial_number }}
    {{ (secret "auth/userpass/login/app" "password=made-up").Auth.ClientToken }}
  EOT
}`}).Task
		return ref, r.lineOfRun(ref, 1)
	}
	restart := func(ref troupe.TaskRef, run int) []string {
		r.ok(r.Restart(r.ctx, ref.Alloc, troupe.RestartOptions{}))
		return r.lineOfRun(ref, run)
	}
	want := func(what string, ok bool, before, after []string) {
		t.Helper()
		if !ok {
			t.Errorf("%s: %q became %q", what, before, after)
		}
	}

	setWord("old")
	plain, first := start("plain", "")
	setWord("new")
	must(0, vault.Client.Auth().Token().RevokeTree(first[login]))
	second := restart(plain, 2)
	want("a changed secret", second[word] == "new", first, second)
	want("a revoked lease", second[login] != first[login], first, second)
	want("what is still valid", second[certificate] == first[certificate] && second[token] == first[token], first, second)
	must(0, vault.Client.Auth().Token().RevokeTree(second[token]))
	third := restart(plain, 3)
	want("a revoked token", third[token] != second[token] && third[certificate] != second[certificate], second, third)

	fresh, first := start("fresh", "restart { render_templates = true }")
	setWord("newer")
	must(0, vault.Client.Sys().RevokePrefix("pki/issue/leased"))
	second = restart(fresh, 2)
	want("render_templates", second[word] == "newer" && second[certificate] != first[certificate] && second[login] != first[login], first, second)

	// Neither a new agent nor an outage costs the task its secrets.
	r.reopen()
	r.ok(r.StopJob(r.ctx, troupe.JobKey{ID: "plain"}, troupe.StopOptions{}))
	r.finished(plain.Alloc)
	vault.Stop()
	third = restart(fresh, 3)
	want("an outage", strings.Join(third, " ") == strings.Join(second, " "), second, third)
}

func TestAStartThatLacksAKeyDoesNotWaitForThePollInterval(t *testing.T) {
	t.Parallel()
	vault := testenv.StartVault(t, testenv.VaultOptions{})
	write := func(path string, data fields) { must(vault.Client.Logical().Write(path, data)) }
	write("sys/policy/app", fields{"policy": allows("secret/*", "read")})
	write("secret/data/db", fields{"data": fields{"pasword": "misspelt"}})
	r := newRig(t, troupe.Config{Vault: troupe.VaultConfig{Address: vault.Addr, Token: vault.Token, PollInterval: time.Hour}})
	r.submit(script{id: "app", run: `test "$A" = corrected && echo right; exec sleep 600`, task: `
vault { policies = ["app"] }
secret "db" {
  provider = "vault"
  path     = "secret/data/db"
  config { engine = "kv_v2" }
}
env { A = "${secret.db.password}" }`})
	var task troupe.Task
	testenv.Eventually(t, "the task waits for the key", func() bool {
		if allocs := must(r.Allocs(r.ctx, troupe.AllocFilter{})); len(allocs) > 0 && len(allocs[0].Tasks) > 0 {
			task = allocs[0].Tasks[0]
		}
		return task.Waiting == `secret "db" is missing the key "password" of Vault path secret/data/db`
	})
	write("secret/data/db", fields{"data": fields{"password": "corrected"}})
	if line := r.lineOfRun(task.Task, 1); strings.Join(line, " ") != "right" {
		t.Errorf("the task has printed %q", line)
	}
}
