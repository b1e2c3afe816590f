package connect_test

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	consulapi "github.com/hashicorp/consul/api"

	"github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/test/testenv"
)

// Consul watches a proxy's upstreams with the token that registered it, which is the node's.
func theDocumentedPolicyGivesUpstreamsTheirEndpoints(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(testenv.Root(t), "docs", "connect.md"))
	operator.Check(t, err)
	rules := regexp.MustCompile("(?s)```text\n(acl .*?)```").FindSubmatch(page)
	if rules == nil {
		t.Fatal("the page has no policy")
	}
	consul := testenv.StartConsul(t, testenv.ConsulOptions{ACL: true})
	policy, _, err := consul.Client.ACL().PolicyCreate(&consulapi.ACLPolicy{Name: "node", Rules: string(rules[1])}, nil)
	operator.Check(t, err)
	token, _, err := consul.Client.ACL().TokenCreate(&consulapi.ACLToken{Policies: []*consulapi.ACLTokenPolicyLink{{ID: policy.ID}}}, nil)
	operator.Check(t, err)
	_, err = consul.Client.Catalog().Register(&consulapi.CatalogRegistration{Node: "other", Address: "127.0.0.1", Service: &consulapi.AgentService{
		Service: "db", Port: 5432, Connect: &consulapi.AgentServiceConnect{Native: true},
	}}, nil)
	operator.Check(t, err)

	n := operator.New(t)
	n.Setenv("CONSUL_HTTP_ADDR", consul.Addr)
	n.Setenv("CONSUL_HTTP_TOKEN", token.SecretID)
	n.Boot("").Deploy(operator.Spec{ID: "web", Script: "exec sleep 600", Group: bridged + sidecar("web", asProcess(t, `env { AWAIT_ENDPOINTS = "1" }`))})
	awaitLog(t, n, runningWithListeners(t, n), "connect-proxy-web", `^endpoints: db\.default\.dc1\.`)
	n.Submit(gateway("mesh", "wan", "mesh {}", asProcess(t, "")))
	awaitLog(t, n, n.Says("mesh", `"Phase":"running"`).Allocs[0], "connect-mesh-mesh", `^listeners: lan:`)
	// It is what the entries of other gateways need, and Consul 1.7.3 has.
	client, err := consulapi.NewClient(&consulapi.Config{Address: consul.Addr, Token: token.SecretID})
	operator.Check(t, err)
	_, _, err = client.ConfigEntries().Set(&consulapi.ProxyConfigEntry{Kind: consulapi.ProxyDefaults, Name: consulapi.ProxyConfigGlobal}, nil)
	operator.Check(t, err)
	n.Stop("mesh")
	n.Stop("web")
	expectNothingLeft(t, n, consul)
}
