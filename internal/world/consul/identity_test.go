package consul

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages/effect"
)

func TestServiceIdentities(t *testing.T) {
	t.Parallel()
	agent := testenv.StartConsul(t, testenv.ConsulOptions{ACL: true})
	r := newRig(t, settingsOf(agent))
	create, revoke := effect.CreateIdentity{Task: proxyTask, Service: "web"}, effect.RevokeIdentity{Task: proxyTask}
	inConsul := func() (services []string) {
		tokens, _, err := agent.Client.ACL().TokenList(nil)
		r.must(err)
		for _, token := range tokens {
			for _, identity := range token.ServiceIdentities {
				services = append(services, identity.ServiceName)
			}
		}
		return services
	}
	r.equal(r.do(effect.ReadFacts{}).(effect.Facts).ACLs, true)

	// A task has one token, through restarts of the node and of Consul.
	r.equal(r.do(create).(effect.IdentityCreated).New, true)
	token, _ := r.token()
	r = r.with(func(*rigConfig) {})
	r.equal(r.do(create).(effect.IdentityCreated).New, false)
	r.equal(inConsul(), []string{"web"})
	agent.Stop()
	r.fails(revoke, effect.Unreachable)
	agent.Start()
	r.do(create)
	_, _, err := agent.Client.ACL().TokenReadSelf(&api.QueryOptions{Token: token})
	r.must(err)
	r.equal(r.client.secrets.Redact(token+agent.Token), "[redacted][redacted]")

	// The proxy gets that token, and without one it does not get the node's.
	r.do(effect.RegisterService{ID: "web-1", Body: webWithSidecar})
	r.contains(r.bootstrapped(sidecarBootstrap(true)), token, "!"+agent.Token)
	r.do(revoke)
	r.do(revoke)
	r.equal(inConsul(), []string(nil))
	r.fails(sidecarBootstrap(true), effect.Failed, "403")
	r.do(effect.DeregisterService{ID: "missing"})

	// A token that was made, though the answer was lost, is revoked by the next agent.
	lossy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: agent.Addr})
	lossy.ModifyResponse = func(resp *http.Response) error {
		if resp.Request.Method == http.MethodPut {
			resp.StatusCode = http.StatusGatewayTimeout
		}
		return nil
	}
	server := httptest.NewServer(lossy)
	defer server.Close()
	r.with(func(c *rigConfig) { c.Address = server.URL }).fails(create, effect.Unreachable)
	r.equal(inConsul(), []string{"web"})
	r.with(func(*rigConfig) {}).do(revoke)
	r.equal(inConsul(), []string(nil))

	// A refusal leaves nothing to revoke.
	r.fails(effect.CreateIdentity{Task: proxyTask, Service: "Not Valid"}, effect.Fatal, "Not Valid")
	anonymous := r.with(func(c *rigConfig) { c.Token = "" })
	anonymous.fails(create, effect.Denied, "acl:write")
	_, has := anonymous.token()
	r.equal(has, false)
	anonymous.fails(effect.RegisterService{ID: "web-1", Body: webWithSidecar}, effect.Denied)
	anonymous.fails(sidecarBootstrap(true), effect.Denied, "gRPC address", "agent:read")
}

func TestWithoutACLsATaskGetsNoToken(t *testing.T) {
	t.Parallel()
	r := newRig(t, settingsOf(testenv.StartConsul(t, testenv.ConsulOptions{})))
	r.do(effect.CreateIdentity{Task: proxyTask, Service: "web"})
	_, has := r.token()
	r.equal(has, false)
}
