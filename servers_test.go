package troupe_test

import (
	"context"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	consulapi "github.com/hashicorp/consul/api"
	vaultapi "github.com/hashicorp/vault/api"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
)

// reloading prints local/out at its start and on each SIGHUP.
func reloading(id, template string) script {
	return script{
		id: id, run: "trap 'cat local/out' HUP; cat local/out; " + idle,
		task: fmt.Sprintf("template {\ndata = %q\ndestination = \"local/out\"\nchange_mode = \"signal\"\nchange_signal = \"HUP\"\nsplay = \"0s\"\n}\n", template),
	}
}

func TestNodesShareAConsulAndEachRemovesOnlyItsOwn(t *testing.T) {
	t.Parallel()
	consul := testenv.StartConsul(t, testenv.ConsulOptions{ACL: true})
	put := func(value string) {
		must(consul.Client.KV().Put(&consulapi.KVPair{Key: "k", Value: []byte(value)}, nil))
	}
	registered := func() int { return len(must(consul.Client.Agent().Services())) }
	put("first-value")
	s := reloading("web", `{{ key "k" }}`)
	s.group = `service { name = "web" }`
	var rigs []*rig
	for range 2 {
		r := newRig(t, troupe.Config{Consul: troupe.ConsulConfig{Address: consul.Addr, Token: consul.Token, TemplateToken: consul.Token}})
		r.secrets = []string{consul.Token, "first-value", "second-value"}
		r.prints(r.start(s).Task, "first-value")
		rigs = append(rigs, r)
	}
	a, b := rigs[0], rigs[1]
	testenv.Eventually(t, "both services", func() bool { return registered() == 2 })

	a.ok(a.Close(a.ctx, troupe.LeaveTasks))
	put("second-value")
	a.open()
	for _, r := range rigs {
		r.prints(r.latest(s.key()), "second-value")
	}
	for i, r := range []*rig{a, b} {
		if r.ok(r.Close(r.ctx, troupe.StopTasks)); registered() != 1-i {
			t.Errorf("%d services after %d nodes have closed", registered(), i+1)
		}
	}
}

func TestWithConsulDownAJobRunsAndTheNodeCloses(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{})
	r.start(script{id: "web", group: `service { name = "web" }`, run: "exec sleep 600"})
	testenv.Eventually(t, "the trouble to show", func() bool { return must(r.Health(r.ctx)).Consul != "" })
	r.ok(r.Close(r.ctx, troupe.StopTasks))
	if !strings.Contains(r.log.String(), "could not be removed") {
		t.Error("the log does not say that a service may be left")
	}
}

func TestVaultTokensAreIssuedAndRevokedAndNeverRecorded(t *testing.T) {
	t.Parallel()
	vault := testenv.StartVault(t, testenv.VaultOptions{})
	must(vault.Client.KVv2("secret").Put(t.Context(), "db", map[string]any{"password": "from-vault"}))
	if err := vault.Client.Sys().PutPolicy("db", `path "secret/*" { capabilities = ["read"] }`); err != nil {
		t.Fatal(err)
	}
	s := reloading("web", `{{ with secret "secret/data/db" }}{{ .Data.data.password }}{{ end }}`)
	s.task += `vault { policies = ["db"] }`
	tokenOf := func(r *rig) string {
		ref := r.start(s).Task
		r.prints(ref, "from-vault")
		token := string(must(os.ReadFile(filepath.Join(r.Info().AllocDir, string(ref.Alloc), "t/secrets/vault_token"))))
		r.secrets = []string{vault.Token, token, "from-vault"}
		return token
	}

	// A revocation that outlasts the task's stop shows whether Close waits for it.
	proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(vault.Addr)))
	slow := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if strings.Contains(request.URL.Path, "revoke") {
			time.Sleep(500 * time.Millisecond)
		}
		proxy.ServeHTTP(w, request)
	}))
	t.Cleanup(slow.Close)
	r := newRig(t, troupe.Config{Vault: troupe.VaultConfig{Address: slow.URL, Token: vault.Token}})
	token := tokenOf(r)
	must(vault.Client.Auth().Token().Lookup(token))
	r.ok(r.Close(r.ctx, troupe.StopTasks))
	if _, err := vault.Client.Auth().Token().Lookup(token); err == nil {
		t.Error("the token outlives Close")
	}

	supplied := must(vault.Client.Auth().Token().Create(&vaultapi.TokenCreateRequest{Policies: []string{"db"}, TTL: "1h"})).Auth.ClientToken
	r = newRig(t, troupe.Config{Vault: troupe.VaultConfig{Address: vault.Addr, TokenFunc: func(_ context.Context, request troupe.VaultTokenRequest) (string, error) {
		if request.Job.ID != "web" || request.Task.Name != "t" || fmt.Sprint(request.Policies) != "[db]" {
			t.Errorf("%+v", request)
		}
		return supplied, nil
	}}})
	if tokenOf(r) != supplied {
		t.Error("the task has not the embedder's token")
	}
}

func TestVariablesFeedTemplatesAndPreviews(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{VariableGrants: []troupe.VariableGrant{{Job: "web", Paths: []string{"shared/*"}}}})
	r.secrets = []string{"first-value", "second-value"}
	s := reloading("web", `{{ env "NOMAD_TASK_NAME" }} {{ with nomadVar "shared/db" }}{{ .password }}{{ end }}`)
	variable := func(value string) troupe.Variable {
		return troupe.Variable{Path: "shared/db", Items: map[string]string{"password": value}}
	}
	if got := must(r.Preview(r.ctx, s.file())); len(got) != 1 || len(got[0].Missing) != 1 || !strings.Contains(got[0].Missing[0], "shared/db") {
		t.Errorf("before there is a variable: %+v", got)
	}
	index := r.Index()
	first := must(r.PutVariable(r.ctx, variable("first-value"), new(uint64(0))))
	must(r.WaitIndex(r.ctx, index))
	if got := must(r.Preview(r.ctx, s.file())); got[0].Text != "t first-value" || got[0].Destination != "local/out" {
		t.Errorf("the preview: %+v", got)
	}
	if left, _ := os.ReadDir(r.Info().AllocDir); len(left) > 0 {
		t.Errorf("the preview left %v", left)
	}
	ref := r.start(s).Task
	r.prints(ref, "t first-value")

	r.reopen()
	present, err := r.PutVariable(r.ctx, variable("lost"), new(uint64(0)))
	if fails(t, err, troupe.ErrConflict, "shared/db"); present.Items["password"] != "first-value" {
		t.Errorf("with the conflict: %+v", present)
	}
	fails(t, errOf(r.PutVariable(r.ctx, troupe.Variable{Path: "no spaces", Items: first.Items}, nil)), troupe.ErrInvalid, "path")
	must(r.PutVariable(r.ctx, variable("second-value"), &first.ModifyIndex))
	r.prints(ref, "t second-value")
	if list := must(r.Variables(r.ctx, "*", "shared")); len(list) != 1 || list[0].Namespace != "default" || list[0].Items != nil {
		t.Errorf("the list: %+v", list)
	}
	fails(t, r.DeleteVariable(r.ctx, "", "shared/db", &first.ModifyIndex), troupe.ErrConflict, "shared/db")
	r.ok(r.DeleteVariable(r.ctx, "", "shared/db", nil))
	fails(t, errOf(r.Variable(r.ctx, "", "shared/db")), troupe.ErrNotFound, "shared/db")
}

func TestBuiltInServicesAreCheckedAndDiscovered(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "fine") }))
	defer server.Close()
	_, port, _ := net.SplitHostPort(server.Listener.Addr().String())
	r := newRig(t, troupe.Config{})
	client := reloading("client", `[{{ range nomadService "db" }}{{ .Address }}:{{ .Port }}{{ end }}]`)
	client.task += fmt.Sprintf("artifact {\nsource = %q\nmode = \"file\"\ndestination = \"local/got\"\n}", server.URL+"/file")
	ref := r.start(client).Task
	r.prints(ref, "[]")
	if got := must(fs.ReadFile(must(r.Files(r.ctx, ref.Alloc)), "t/local/got")); string(got) != "fine" {
		t.Errorf("the artifact: %q", got)
	}

	db := r.start(script{id: "db", run: "exec sleep 600", group: fmt.Sprintf(`service {
  name     = "db"
  provider = "nomad"
  address  = "127.0.0.1"
  port     = %q
  check {
    type     = "http"
    path     = "/"
    interval = "1s"
    timeout  = "1s"
  }
}`, port)}).Task
	r.prints(ref, "[127.0.0.1:"+port+"]")
	if services := must(r.Services(r.ctx)); len(services) != 1 || services[0].Service.Name != "db" {
		t.Errorf("%+v", services)
	}
	testenv.Eventually(t, "a passing check with its output", func() bool {
		checks := must(r.Checks(r.ctx, db.Alloc))
		return len(checks) == 1 && checks[0].Service == "db" && checks[0].Status == messages.Passing && checks[0].Output != ""
	})
}

func TestAPreviewRendersTheJobsCredentials(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{})
	r.secrets = []string{"correct-horse"}
	s := script{id: "web", run: idle, task: `
env { DB_PASSWORD = "correct-horse" }
template {
  data        = "{{ env \"DB_PASSWORD\" }}"
  destination = "local/out"
}`}
	if got := must(r.Preview(r.ctx, s.file())); len(got) != 1 || got[0].Text != "correct-horse" {
		t.Errorf("the preview: %+v", got)
	}
}
