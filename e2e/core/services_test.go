package core_test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	consulapi "github.com/hashicorp/consul/api"

	"github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/test/testenv"
)

func TestAJobStartsWithoutConsulAndItsServicesOutliveARestartOfIt(t *testing.T) {
	n := newNode(t)
	consul := n.UseConsul()
	consul.Stop()
	job := advertised("web")
	job.Group += "\ncount = 3"
	up := n.Up(n.File("web.hcl", job.String()))
	up.Await(`Service: .*Consul.*` + consul.Addr)
	allocs := n.Running("web", 3)

	for range 2 {
		consul.Start()
		back := time.Now()
		awaitServices(t, consul, "web", "web", "web")
		t.Logf("the services were there %v after Consul", time.Since(back))
		operator.Eventually(t, func() error {
			passing, _, err := consul.Client.Health().Service("web", "", true, nil)
			return operator.Want(len(passing) == 3, "%d are passing: %v", len(passing), err)
		})
		consul.Stop()
	}
	n.Undisturbed(allocs...)

	// A stop does not wait for Consul for ever, and says what it could not remove.
	up.Signal(os.Interrupt)
	up.Wait().Expect(0, `some services or tokens could not be removed`)
	n.ExpectNothingLeft()
}

func TestAnUnchangedServiceIsNeverWrittenAgain(t *testing.T) {
	n := newNode(t)
	consul := n.UseConsul()
	front := testenv.StartNewerConsul(t, consul, testenv.NewerConsulOptions{})
	n.Setenv("CONSUL_HTTP_ADDR", front.Addr)
	n.Boot("").Deploy(advertised("web"))
	awaitCheck(t, consul, "web", consulapi.HealthPassing)
	allocs := n.Running("web", 1)

	audits := func() {
		before := len(front.Requests("GET /v1/agent/service"))
		testenv.Eventually(t, "two more looks at Consul", func() bool { return len(front.Requests("GET /v1/agent/service")) >= before+2 })
	}
	audits()
	n.Agent.Stop().Expect(0)
	n.Again()
	audits()
	n.Agent.Kill()
	n.Again()
	n.Deploy(advertised("web"))
	audits()
	n.Undisturbed(allocs...)
	if writes := front.Requests("PUT /v1/agent/service/"); len(writes) != 1 {
		t.Errorf("want one write, got %+v", writes)
	}
}

func TestANodeRemovesOnlyItsOwnServices(t *testing.T) {
	a, b := newNode(t), operator.New(t)
	consul := a.UseConsul()
	b.Setenv("CONSUL_HTTP_ADDR", consul.Addr)
	operator.Check(t, consul.Client.Agent().ServiceRegister(&consulapi.AgentServiceRegistration{
		ID: "_nomad-task-0a1b2c3d-0000-4000-8000-000000000000-main-nomads-http", Name: "nomads", Meta: map[string]string{"external-source": "nomad"},
	}))
	a.Boot("").Deploy(advertised("web"))
	b.Boot("").Deploy(advertised("web"))
	ofB := string(b.Running("web", 1)[0].ID)
	awaitServices(t, consul, "nomads", "web", "web")

	a.Agent.Kill() // the next agent looks for leftovers
	a.Again()
	a.Stop("web")
	left := slices.Collect(maps.Keys(awaitServices(t, consul, "nomads", "web")))
	if !strings.Contains(fmt.Sprint(left), ofB) {
		t.Errorf("the other node's service is not among %q", left)
	}
	b.Stop("web")
	awaitServices(t, consul, "nomads")
}

func TestAServiceIsGoneBeforeItsTaskIsSignalled(t *testing.T) {
	n := newNode(t)
	consul := n.UseConsul()
	job := advertised("web")
	job.Script = `trap 'echo stopping: $(` + testenv.Binary(t, "curl") + ` -sS $CONSUL_HTTP_ADDR/v1/agent/services); exit' INT; echo trapped; while :; do sleep 0.1; done`
	job.Task += "\nkill_timeout = \"30s\""
	up := n.Up(n.File("web.hcl", job.String()))
	up.Await(`\| trapped`)
	awaitCheck(t, consul, "web", consulapi.HealthPassing)
	up.Stop().Expect(0, `\| stopping: \{\}$`)
}

func TestFailingChecksRestartTheTask(t *testing.T) {
	const restart = "interval = \"1s\"\ntimeout = \"2s\"\ncheck_restart {\nlimit = 1\ngrace = \"1s\"\n}\n"
	for runner, check := range map[string]string{
		"Troupe": `type = "script"` + "\n" + `command = "sh"` + "\n" + `args = ["-c", "grep good local/config || exit 2"]`,
		"Consul": `type = "http"` + "\n" + `path = "/"`,
	} {
		t.Run("run by "+runner, func(t *testing.T) {
			n := newNode(t)
			consul := n.UseConsul()
			n.Boot("").Deploy(operator.Spec{
				ID:     "web",
				Script: "[ -e local/config ] && health=good || health=bad; echo $health > local/config; exec ${APP}",
				Group:  "network {\nport \"http\" {}\n}\nrestart {\nattempts = 100\ndelay = \"100ms\"\n}",
				Task:   fmt.Sprintf("service {\nname = \"web\"\nport = \"http\"\ncheck {\nname = \"alive\"\n%s\n%s}\n}", check, restart),
			})
			n.Says("web", `"RestartChain":\["check \\"alive\\" of service web is critical`)
			if check := awaitCheck(t, consul, "web", consulapi.HealthPassing); !strings.Contains(check.Output, "good") {
				t.Errorf("the check's output is %q", check.Output)
			}
		})
	}
}

func TestConsulIsReachedByEveryKindOfAddress(t *testing.T) {
	t.Parallel()
	dir, err := os.MkdirTemp("", "consul") // short enough for a socket
	operator.Check(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	socket := "unix://" + filepath.Join(dir, "http.sock")
	consul := testenv.StartConsul(t, testenv.ConsulOptions{ACL: true, TLS: true, VerifyClients: true})
	plain := testenv.StartConsul(t, testenv.ConsulOptions{HCL: fmt.Sprintf(`addresses { http = "127.0.0.1 %s" }`, socket)})
	tokenFile := filepath.Join(dir, "token")
	operator.Check(t, os.WriteFile(tokenFile, []byte(consul.Token+"\n"), 0o600))
	certs := []string{"--consul-addr", consul.URL, "--consul-ca-file", consul.CAFile, "--consul-client-cert", consul.CertFile, "--consul-client-key", consul.KeyFile}

	for _, c := range []struct {
		name    string
		consul  *testenv.Consul
		flags   []string
		env     []string
		config  string
		trouble string
	}{
		{name: "unix", consul: plain, flags: []string{"--consul-addr", socket}},
		{name: "flags", consul: consul, flags: append(certs, "--consul-token-file", tokenFile)},
		{name: "variables", consul: consul, env: []string{"CONSUL_HTTP_ADDR=" + consul.Addr, "CONSUL_HTTP_SSL=true", "CONSUL_HTTP_TOKEN=" + consul.Token,
			"CONSUL_CACERT=" + consul.CAFile, "CONSUL_CLIENT_CERT=" + consul.CertFile, "CONSUL_CLIENT_KEY=" + consul.KeyFile}},
		{name: "config", consul: consul, env: []string{"CONSUL_HTTP_ADDR="}, config: fmt.Sprintf("consul {\naddress = %q\ntoken = %q\nca_file = %q\ncert_file = %q\nkey_file = %q\n}",
			consul.URL, consul.Token, consul.CAFile, consul.CertFile, consul.KeyFile)},
		{name: "no-token", flags: certs, trouble: `(?i)denied`},
		{name: "no-authority", flags: certs[:2], trouble: `unknown authority`},
		{name: "no-certificate", flags: certs[:4], trouble: `certificate`},
	} {
		t.Run(c.name, func(t *testing.T) {
			n := operator.New(t)
			n.Env = append(n.Env, c.env...)
			up := n.Up(append(slices.Clone(c.flags), "--config", n.File("agent.hcl", c.config), n.File("web.hcl", advertised("web").String()))...)
			if c.trouble != "" {
				up.Await(`Service: .*` + c.trouble)
				return
			}
			awaitCheck(t, c.consul, "web", consulapi.HealthPassing)
			if result := up.Stop().Expect(0); strings.Contains(result.String(), consul.Token) {
				t.Errorf("the token was shown: %s", result)
			}
			awaitServices(t, c.consul)
		})
	}
}
