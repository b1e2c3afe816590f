package templates_test

import (
	"crypto/tls"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	vaultapi "github.com/hashicorp/vault/api"

	"github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/test/testenv"
)

type fields = map[string]any

type vault struct {
	*testenv.Vault
	t *testing.T
}

// startVault serves both KV engines and a CA over TLS, and has a policy "app" for them.
func startVault(t *testing.T) vault {
	v := vault{testenv.StartVault(t, testenv.VaultOptions{TLS: true}), t}
	v.write("sys/mounts/kv", fields{"type": "kv"})
	v.write("sys/mounts/pki", fields{"type": "pki"})
	v.write("pki/root/generate/internal", fields{"common_name": "test", "key_type": "ec", "ttl": "48h"})
	v.write("pki/roles/plain", fields{"allow_any_name": true, "key_type": "ec", "ttl": "1h"})
	v.write("pki/roles/leased", fields{"allow_any_name": true, "key_type": "ec", "ttl": "1h", "generate_lease": true})
	v.write("pki/roles/brief", fields{"allow_any_name": true, "key_type": "ec", "ttl": "4s", "generate_lease": true})
	v.write("sys/policies/acl/app", fields{"policy": `
		path "kv/app" { capabilities = ["read"] }
		path "secret/data/app" { capabilities = ["read"] }
		path "pki/issue/*" { capabilities = ["update"] }`})
	v.write("kv/app", fields{"password": "first-of-v1"})
	v.write("secret/data/app", fields{"data": fields{"password": "first-of-v2"}})
	return v
}

func (v vault) write(path string, data fields) *vaultapi.Secret {
	v.t.Helper()
	answer, err := v.Client.Logical().Write(path, data)
	operator.Check(v.t, err)
	return answer
}

func (v vault) config(more string) string {
	return fmt.Sprintf("log { level = \"trace\" }\nvault {\naddress = %q\ntoken = %q\npoll_interval = \"1s\"\n%s\n}", v.Addr, v.Token, more)
}

func (v vault) trusted() string { return v.config(fmt.Sprintf("ca_file = %q", v.CAFile)) }

const (
	withVault = "vault {\npolicies = [\"app\"]\n}\n"
	readsV1   = `{{ with secret "kv/app" }}{{ .Data.password }}{{ end }}`
	readsV2   = `{{ with secret "secret/data/app" }}{{ .Data.data.password }}{{ end }}`
)

func TestATaskGetsVaultsSecretsWithATokenThatEndsWithIt(t *testing.T) {
	n := newNode(t)
	v := startVault(t)
	n.Boot(v.trusted()).Deploy(operator.Spec{
		ID: "app", Group: operator.Once,
		Task: withVault + template("secrets/v1", readsV1) + template("secrets/v2", readsV2) +
			template("secrets/cert", `{{ with pkiCert "pki/issue/plain" "common_name=app" }}{{ .Cert }}{{ end }}`) +
			template("secrets/key", `{{ with pkiCert "pki/issue/plain" "common_name=app" }}{{ .Key }}{{ end }}`) +
			template("secrets/lease", `{{ with secret "pki/issue/leased" "common_name=app" }}{{ .LeaseID }}{{ end }}`),
	})
	alloc := n.Running("app", 1)[0]
	awaitFile(t, n, alloc, "main/secrets/v1", "first-of-v1")
	awaitFile(t, n, alloc, "main/secrets/v2", "first-of-v2")
	_, err := tls.LoadX509KeyPair(n.Path(alloc, "main/secrets/cert"), n.Path(alloc, "main/secrets/key"))
	operator.Check(t, err)
	token, lease, key := n.Read(alloc, "main/secrets/vault_token"), n.Read(alloc, "main/secrets/lease"), n.Read(alloc, "main/secrets/key")
	if policies := fmt.Sprint(v.write("auth/token/lookup", fields{"token": token}).Data["policies"]); policies != "[app default]" {
		t.Errorf("the task's token has the policies %s", policies)
	}
	if environ := operator.Proc(operator.MainTask(alloc).PID, "environ"); !strings.Contains(environ, "VAULT_TOKEN="+token+"\x00") {
		t.Errorf("the token is not in %q", environ)
	}
	v.write("sys/leases/lookup", fields{"lease_id": lease})

	files := map[string]os.FileInfo{}
	for _, name := range []string{"v1", "cert", "key", "lease", "vault_token"} {
		files[name], err = os.Stat(n.Path(alloc, "main/secrets/"+name))
		operator.Check(t, err)
	}
	n.Agent.Kill()
	log := n.Agent.Output()
	n.Again()
	n.Undisturbed(alloc)
	v.write("secret/data/app", fields{"data": fields{"password": "second-of-v2"}})
	awaitFile(t, n, alloc, "main/secrets/v2", "second-of-v2")
	n.Await("app", "one restart", func(j operator.Job) bool { return j.Runs(1) && operator.MainTask(j.Allocs[0]).Restarts == 1 })
	for name, before := range files {
		if now, err := os.Stat(n.Path(alloc, "main/secrets/"+name)); err != nil || !os.SameFile(before, now) || !now.ModTime().Equal(before.ModTime()) {
			t.Errorf("secrets/%s was written again: %v", name, err)
		}
	}
	v.write("kv/app", fields{"password": "second-of-v1"})
	awaitFile(t, n, alloc, "main/secrets/v1", "second-of-v1")

	n.Stop("app")
	for path, data := range map[string]fields{"auth/token/lookup": {"token": token}, "sys/leases/lookup": {"lease_id": lease}} {
		operator.Eventually(t, func() error {
			_, err := v.Client.Logical().Write(path, data)
			return operator.Want(err != nil, "%s still succeeds", path)
		})
	}
	expectNoLeak(t, n, log, v.Token, token, "-of-v1", "-of-v2", strings.Split(key, "\n")[1])
}

func TestALeaseIsReplacedAndAnOutageOfVaultKeepsTheFile(t *testing.T) {
	n := newNode(t)
	v := startVault(t)
	n.Boot(v.trusted()).Deploy(operator.Spec{ID: "app", Task: withVault + template("secrets/serial",
		`{{ with secret "pki/issue/brief" "common_name=app" }}{{ .Data.serial_number }}{{ end }}`, `change_mode = "noop"`)})
	alloc := n.Running("app", 1)[0]
	first := n.Read(alloc, "main/secrets/serial")
	testenv.Eventually(t, "a second certificate", func() bool { return n.Read(alloc, "main/secrets/serial") != first })

	v.Stop()
	n.Await("app", "its template stale", func(j operator.Job) bool {
		return strings.Contains(operator.MainTask(j.Allocs[0]).Stale, "unreachable")
	})
	if n.Undisturbed(alloc); n.Read(alloc, "main/secrets/serial") == "" {
		t.Error("the last good file is gone")
	}
}

func TestVaultIsVerifiedAndServesOnlyTasksThatAsk(t *testing.T) {
	n := newNode(t)
	v := startVault(t)
	reader := operator.Spec{ID: "app", Type: "batch", Script: "cat secrets/v2", Group: operator.Once, Task: withVault + template("secrets/v2", readsV2)}
	n.Boot(v.config("")).Deploy(reader)
	n.Says("app", `Vault is unreachable[^"]*certificate`)

	n.Agent.Stop().Expect(0)
	if got := n.Boot(v.config("tls_skip_verify = true")).Output("app"); got != "first-of-v2" {
		t.Errorf("without verification, the task says %q", got)
	}

	reader.ID, reader.Task = "blockless", template("secrets/v2", readsV2)
	n.Deploy(reader)
	expectFailure(t, n, "blockless", `vault block`)
	v.write("kv/other", fields{"password": "not-for-app"})
	reader.ID, reader.Task = "nosy", withVault+template("secrets/v2", `{{ secret "kv/other" }}`)
	n.Deploy(reader)
	n.Says("nosy", `kv/other[^"]*denied`)
	expectNoLeak(t, n, "", v.Token, "not-for-app")
}

// replicas has three tasks that answer once they have started, and take turns.
func replicas(task string) operator.Spec {
	return operator.Spec{ID: "app", Task: task, Group: "count = 3\nupdate {\nmax_parallel = 1\nmin_healthy_time = \"1s\"\n}\n" + operator.Once}
}

func TestNewTokensRestartReplicasInTurn(t *testing.T) {
	n := newNode(t)
	v := startVault(t)
	v.write("auth/token/roles/brief", fields{"allowed_policies": "app", "token_explicit_max_ttl": "30s"})
	n.Boot(v.trusted()).Deploy(replicas(`vault { role = "brief" }`))
	job := n.Await("app", "a second run of each", func(j operator.Job) bool {
		return j.Runs(3) && !slices.ContainsFunc(j.Live(), func(a api.Alloc) bool { return operator.MainTask(a).Run < 2 })
	})
	allocs := job.Live()
	slices.SortFunc(allocs, func(a, b api.Alloc) int { return int(operator.MainTask(a).StartedAt - operator.MainTask(b).StartedAt) })
	for i, a := range allocs[1:] {
		if gap := operator.MainTask(a).RestartedAt.Sub(operator.MainTask(allocs[i]).StartedAt); gap < time.Second {
			t.Errorf("replica %d went down %s after the one before it started", a.Index, gap)
		}
	}
}

func TestAHaltedRolloutKeepsNoReplicaFromANewCertificate(t *testing.T) {
	n := newNode(t)
	v := startVault(t)
	// The first replica is not called healthy for minutes, and keeps its turn.
	spec := replicas(withVault + template("secrets/serial", `{{ with secret "pki/issue/brief" "common_name=app" }}{{ .Data.serial_number }}{{ end }}`))
	spec.Group = strings.Replace(spec.Group, `"1s"`, `"4m"`, 1)
	n.Boot(v.trusted()).Deploy(spec)
	n.Await("app", "a third run of each", func(j operator.Job) bool {
		return j.Runs(3) && !slices.ContainsFunc(j.Live(), func(a api.Alloc) bool { return operator.MainTask(a).Run < 3 })
	})
}
