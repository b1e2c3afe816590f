package connect_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	consulapi "github.com/hashicorp/consul/api"

	"github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/test/testenv"
)

const native = `service {
  name = "native"
  port = "8080"
  task = "main"
  connect { native = true }
}
`

// follows prints a key again and again, as read through the HTTP socket.
const follows = `while :; do consul kv get word; sleep 0.3; done`

func anyUserReachesBothSockets(t *testing.T) {
	n := operator.New(t)
	n.DataDir = filepath.Join(n.Dir, strings.Repeat("long-", 40), "data")
	operator.Check(t, os.Mkdir(filepath.Dir(n.DataDir), 0o755))
	consul := n.UseConsul()
	program, err := os.ReadFile(consul.Binary) // where it is, nobody may be able to run it
	operator.Check(t, err)
	operator.Check(t, testenv.WriteProgram(filepath.Join(n.Dir, "consul"), program))
	n.SetKey(consul, "word", "before")
	n.Boot("").Deploy(operator.Spec{
		ID: "web", Script: `consul kv get -http-addr ` + consul.Addr + ` word || echo isolated; ` + follows,
		Group: bridged + native + sidecar("web", asProcess(t, `user = "nobody"`+"\n"+`env { VERSION = "v${NOMAD_envoy_version}" }`)),
		Task:  "user = \"nobody\"\nenv { PATH = \"${DIR}:${PATH}\" }",
	})
	alloc := runningWithListeners(t, n)
	awaitLog(t, n, alloc, "connect-proxy-web", `^version: v1\.11\.2$`)
	awaitLog(t, n, alloc, "main", `\Aisolated\nbefore$`)

	n.Agent.Kill()
	n.SetKey(consul, "word", "after")
	n.Again()
	awaitLog(t, n, alloc, "main", `^after$`)
	operator.Check(t, os.Remove(n.Path(alloc, "connect-proxy-web/secrets/envoy_bootstrap.json")))
	n.Must("restart", "--task", "connect-proxy-web", string(alloc.ID))
	awaitLog(t, n, alloc, "connect-proxy-web", `(?s)listeners: .*listeners: `)
	n.Undisturbed(alloc)

	n.Stop("web")
	if sockets, _ := filepath.Glob(n.Path(alloc, "alloc/tmp/*")); len(sockets) > 0 {
		t.Errorf("%q are left", sockets)
	}
	expectNothingLeft(t, n, consul)
}

func connectTasksHaveTheirOwnTokens(t *testing.T) {
	n := operator.New(t)
	consul := testenv.StartConsul(t, testenv.ConsulOptions{ACL: true, TLS: true})
	n.Setenv("CONSUL_HTTP_ADDR", consul.URL)
	n.Setenv("CONSUL_HTTP_TOKEN", consul.Token)
	n.Setenv("CONSUL_CACERT", consul.CAFile)
	n.Boot("").Deploy(operator.Spec{
		ID: "web", Driver: "exec", Group: bridged + native + sidecar("web", asProcess(t, "")), // it cannot see the node's files
		Script: `curl -sS --unix-socket /alloc/tmp/consul_http.sock --cacert $CONSUL_CACERT -H "X-Consul-Token: $CONSUL_HTTP_TOKEN" https://localhost/v1/acl/token/self; exec sleep 600`,
	})
	alloc := runningWithListeners(t, n)
	awaitLog(t, n, alloc, "main", `"ServiceName": ?"native"`)

	secrets := []string{consul.Token}
	for task, service := range map[string]string{"main": "native", "connect-proxy-web": "web"} {
		environ := n.Must("exec", "web/"+task, "env")
		_, secret, _ := strings.Cut(environ, "CONSUL_HTTP_TOKEN=")
		secret, _, _ = strings.Cut(secret, "\n")
		token, _, err := consul.Client.ACL().TokenReadSelf(&consulapi.QueryOptions{Token: secret})
		if err != nil || len(token.Policies) > 0 || len(token.ServiceIdentities) != 1 || token.ServiceIdentities[0].ServiceName != service {
			t.Errorf("%s has the token %+v: %v", task, token, err)
		}
		if strings.Contains(environ+n.Read(alloc, task+"/secrets/envoy_bootstrap.json"), consul.Token) {
			t.Errorf("%s has the node's token", task)
		}
		secrets = append(secrets, secret)
	}
	if info, err := os.Stat(n.Path(alloc, "connect-proxy-web/secrets/envoy_bootstrap.json")); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the bootstrap is not private: %v, %v", info, err)
	}

	n.Agent.Kill() // the next agent must know the tokens
	log := n.Agent.Output()
	n.Again()
	n.Stop("web")
	operator.Eventually(t, func() error {
		tokens, _, err := consul.Client.ACL().TokenList(nil)
		return operator.Want(len(tokens) == 2, "Consul has %d tokens, not just its own two: %v", len(tokens), err)
	})
	expectNothingLeft(t, n, consul)
	for _, secret := range secrets {
		if strings.Contains(log+n.Agent.Output(), secret) {
			t.Errorf("the log has the token %q", secret)
		}
	}
}
