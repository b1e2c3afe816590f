package template

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/vault/api"

	"github.com/troupe/troupe/internal/state/store"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/internal/world/consul"
	"github.com/troupe/troupe/internal/world/vault"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

type fields = map[string]any

func newVaultRig(t *testing.T, settings vault.Settings) *rig {
	r := newRig(t, consul.Settings{}, Config{})
	r.vault = settings
	r.restart()
	return r
}

func (r *rig) create(block messages.Vault, replace effect.Rev) effect.TokenIssued {
	r.task.Vault = true
	return do[effect.TokenIssued](r, effect.CreateToken{Task: r.task.Task, Job: r.task.Job, Vault: block, Replace: replace, Kind: effect.TokenKind{Orphan: true, Periodic: true}})
}

func (r *rig) token() string {
	token, _ := r.config.Tokens.Vault.Get(r.task.Task)
	return token.Login.Token
}

func (r *rig) revoke() {
	r.wantFault(do[effect.Done](r, effect.RevokeToken{Task: r.task.Task}).Fault, "", "")
}

func TestVault(t *testing.T) {
	t.Parallel()
	v := testenv.StartVault(t, testenv.VaultOptions{})
	write := func(path string, data fields) { must(v.Client.Logical().Write(path, data)) }
	lookup := func(token string) fields {
		if s, err := v.Client.Auth().Token().Lookup(token); err == nil {
			return s.Data
		}
		return nil
	}
	write("sys/policy/app", fields{"policy": `path "*" { capabilities = ["create", "read", "update", "list"] }
		path "kv/private*" { capabilities = ["deny"] }
		path "auth/token/create*" { capabilities = ["deny"] }
		path "sys/pol*" { capabilities = ["deny"] }`})
	write("sys/auth/userpass", fields{"type": "userpass"})
	write("auth/userpass/users/app", fields{"password": "made-up", "token_ttl": "1h"})
	for path, kind := range map[string]string{"kv": "kv", "pki": "pki", "transit": "transit"} {
		write("sys/mounts/"+path, fields{"type": kind})
	}
	write("kv/a", fields{"k": "v1"})
	write("transit/keys/k", nil)
	write("pki/root/generate/internal", fields{"common_name": "ca", "key_type": "ec", "ttl": "24h"})
	write("pki/roles/plain", fields{"allow_any_name": true, "key_type": "ec", "ttl": "1h"})
	write("pki/roles/leased", fields{"allow_any_name": true, "key_type": "ec", "ttl": "1h", "generate_lease": true})
	write("secret/data/db", fields{"data": fields{"k": "v2"}})
	app := messages.Vault{Policies: []string{"app"}, Env: true}
	start := func(t *testing.T) *rig {
		r := newVaultRig(t, vault.Settings{Address: v.Addr, Token: v.Token})
		r.wantFault(r.create(app, "").Fault, "", "")
		return r
	}

	t.Run("a token's life", func(t *testing.T) {
		r := start(t)
		first, value := r.create(app, ""), r.token()
		if data := lookup(value); fmt.Sprintf("%v %v %v", data["policies"], data["orphan"], data["period"]) != "[app default] true 259200" {
			t.Errorf("%v", data)
		}
		r.restart()
		renewed := do[effect.TokenIssued](r, effect.RenewToken{Task: r.task.Task})
		if r.create(app, "").Rev != first.Rev || renewed.Rev != first.Rev || !renewed.Lease.Renewable || renewed.Lease.TTL < 71*time.Hour {
			t.Errorf("%+v, then %+v", first, renewed)
		}
		do[effect.Done](r, effect.WriteToken{Task: r.task.Task})
		if string(must(os.ReadFile(r.path("secrets/vault_token")))) != value || r.config.Tokens.VaultEnv(r.task.Task)["VAULT_TOKEN"] != value || r.config.Secrets.Redact(value) == value {
			t.Error("the token is not in its file, in the environment and redacted")
		}
		id := r.renders(`{{ (secret "kv/a").Data.k }}`, "v1").Reads[0].ID
		if r.create(app, first.Rev).Rev == first.Rev {
			t.Error("the token was not replaced")
		}
		r.wantFault(r.get(id).Fault, effect.NotFound, "")
		r.renders(`{{ (secret "kv/a").Data.k }}`, "v1")
		second := r.token()
		if r.revoke(); lookup(value) != nil || lookup(second) != nil || len(must(r.db.Load(store.Secrets))) != 0 {
			t.Error("a token or an answer is left")
		}
		r.create(app, "")
		check(v.Client.Auth().Token().RevokeTree(r.token()))
		r.wantFault(do[effect.TokenIssued](r, effect.RenewToken{Task: r.task.Task}).Fault, effect.Denied, "")
		r.revoke()
	})

	t.Run("a supplied token is renewed and never revoked", func(t *testing.T) {
		own := must(v.Client.Auth().Token().Create(&api.TokenCreateRequest{Policies: []string{"app"}, TTL: "1h"})).Auth.ClientToken
		r := newVaultRig(t, vault.Settings{Address: v.Addr,
			TokenFunc: func(context.Context, messages.TaskRef, messages.JobKey, messages.Vault) (string, error) {
				return own, nil
			}})
		r.create(app, "")
		r.renders(`{{ (secret "kv/a").Data.k }}`, "v1")
		renewed := do[effect.TokenIssued](r, effect.RenewToken{Task: r.task.Task})
		if r.revoke(); !renewed.Lease.Renewable || lookup(own) == nil {
			t.Errorf("%+v", renewed)
		}
	})

	t.Run("KV", func(t *testing.T) {
		r := start(t)
		r.renders(`{{ (secret "secret/db").Data.data.k }} {{ secrets "secret" }} {{ secrets "kv/" }} {{ secrets "kv/none" }}`, "v2 [db] [a] []")
		for _, text := range []string{`{{ (secret "kv/a").Data.k }}`, `{{ (secret "secret/data/db").Data.data.k }}`} {
			read := r.settle(text).Reads[0]
			if again := r.get(read.ID); again.Rev != read.Rev || again.Lease.TTL != 0 {
				t.Errorf("%s: %+v, then %+v", text, read, again)
			}
		}
		const later = `{{ (secret "secret/later").Data.data.k | toUpper }}`
		read := r.settle(later).Reads[0]
		if !read.Absent || !r.get(read.ID).Absent || read.Label != "secret secret/later" {
			t.Errorf("%+v", read)
		}
		r.settle(`{{ secret "secret/later" "k=a" }}{{ secret "secret/later" "k=a" }}`)
		write("secret/data/later", fields{"data": fields{"k": "b"}})
		r.get(read.ID)
		r.renders(later+`{{ (secret "secret/later?version=1").Data.data.k }}`, "Ba")
		r.wantFault(r.settle(`{{ secret "kv/private" }}`).Fault, effect.Denied, "permission denied")

		issue := inline(`{{ pkiCert "pki/issue/plain" "common_name=a" }}`)
		issue.Template.Destination = "b"
		if got := r.Preview(t.Context(), r.effect(inline(later), issue)); got[0].Text != "B" || !slices.ContainsFunc(got[1].Missing, func(m string) bool { return strings.Contains(m, "write") }) {
			t.Errorf("preview: %+v", got)
		}
	})

	t.Run("leases are renewed, and replaced when old or gone", func(t *testing.T) {
		r := start(t)
		read := r.settle(`{{ (secret "auth/userpass/login/app" "password=made-up").Auth.ClientToken }}`).Reads[0]
		if got := do[effect.Fetched](r, effect.RenewLease{Dep: read.ID}); got.Rev != read.Rev || !got.Lease.Renewable {
			t.Errorf("%+v", got)
		}
		check(v.Client.Auth().Token().RevokeTree(r.output()))
		r.wantFault(do[effect.Fetched](r, effect.RenewLease{Dep: read.ID}).Fault, effect.Denied, "")
		if r.get(read.ID).Rev == read.Rev {
			t.Error("a revoked secret was kept")
		}
		for _, role := range []string{"plain", "leased"} {
			read = r.settle(`{{ pkiCert "pki/issue/` + role + `" "common_name=a" "ttl=2s" }}`).Reads[0]
			testenv.Eventually(t, "a new certificate", func() bool { return r.get(read.ID).Rev != read.Rev })
		}
	})

	t.Run("a restart issues nothing and needs no Vault", func(t *testing.T) {
		r := start(t)
		const text = `{{ with pkiCert "pki/issue/plain" "common_name=a" }}{{ .Cert }}{{ .Key }}{{ .CA }}{{ end }}
			{{ (pkiCert "pki/issue/plain" "common_name=b").Data.Cert }} {{ (secret "pki/issue/leased" "common_name=c").LeaseID }}
			{{ (secret "transit/encrypt/k" "plaintext=aGk=").Data.ciphertext }}`
		before := r.settle(text)
		must(tls.X509KeyPair([]byte(r.output()), []byte(r.output())))
		r.renders(`{{ (secret "kv/a").Data.k }}`, "v1")
		v.Stop()
		r.restart()
		r.wantFault(r.create(app, "").Fault, "", "")
		r.wantFault(r.get(r.renders(`{{ (secret "kv/a").Data.k }}`, "v1").Reads[0].ID).Fault, effect.Unreachable, "Vault is unreachable")
		for _, read := range slices.Concat(before.Reads, before.Reads) {
			if got := r.get(read.ID); got.Rev != read.Rev || (got.Lease.TTL > 50*time.Minute) != strings.Contains(read.Label, "pki") {
				t.Errorf("%s: %+v", read.Label, got)
			}
		}
		if after := r.once(inline(text)); after.File != before.File || len(after.Reads) != 4 {
			t.Errorf("%+v became %+v", before, after)
		}
		r.Forget(effect.Forget{Deps: []effect.DepID{before.Reads[0].ID}})
		r.restart()
		r.wantFault(r.get(before.Reads[0].ID).Fault, effect.NotFound, "")
	})
}

// A fake stands in for what a development server lacks: namespaces, client
// certificates and a database with renewable leases.
func TestVaultGetsNamespaceCertificateAndRenewals(t *testing.T) {
	certs := testenv.NewCerts(t)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if got := r.Header.Get("X-Vault-Namespace"); got != "team" {
			t.Errorf("namespace %q", got)
		}
		ttl := 3600
		if r.URL.Path == "/v1/sys/leases/renew" {
			ttl = 600
		}
		fmt.Fprintf(w, `{"auth": {"client_token": "task-token"}, "lease_id": "l", "renewable": true, "lease_duration": %d}`, ttl)
	}))
	server.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert, Certificates: []tls.Certificate{must(tls.LoadX509KeyPair(certs.CertFile, certs.KeyFile))}}
	server.StartTLS()
	defer server.Close()
	r := newVaultRig(t, vault.Settings{Address: server.URL, Token: "node-token", Namespace: "node",
		TLS: vault.TLS{CAFile: certs.CAFile, CertFile: certs.CertFile, KeyFile: certs.KeyFile}})
	r.wantFault(r.create(messages.Vault{Namespace: "team"}, "").Fault, "", "")
	read := r.renders(`{{ (secret "db/creds/a").LeaseID }}`, "l").Reads[0]
	got := do[effect.Fetched](r, effect.RenewLease{Dep: read.ID})
	if got.Rev != read.Rev || got.Lease.Renewable || got.Lease.TTL > 10*time.Minute || got.Lease.TTL < 5*time.Minute {
		t.Errorf("a lease at its maximum: %+v", got)
	}
}
