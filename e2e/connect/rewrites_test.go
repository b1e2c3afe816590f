package connect_test

import (
	"testing"

	"github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/test/testenv"
)

// Consul reads an upstream back with more than was sent, and adds tagged addresses for IPv6.
func whatConsulAddsCausesNoWrite(t *testing.T) {
	n := operator.New(t)
	consul := n.UseConsul()
	front := testenv.StartNewerConsul(t, consul, testenv.NewerConsulOptions{})
	n.Setenv("CONSUL_HTTP_ADDR", front.Addr)
	ipv6 := "service {\nname = \"six\"\naddress = \"::1\"\nport = \"80\"\n}\n"
	n.Boot("").Deploy(operator.Spec{ID: "web", Script: "exec sleep 600", Group: bridged + ipv6 + sidecar("web", asProcess(t, ""))})
	runningWithListeners(t, n)

	n.Agent.Stop().Expect(0)
	n.Again() // a new agent compares all that Consul has
	before := len(front.Requests("GET /v1/agent/service"))
	testenv.Eventually(t, "three more looks at Consul", func() bool { return len(front.Requests("GET /v1/agent/service")) >= before+3 })
	if writes := front.Requests("PUT /v1/agent/service/"); len(writes) != 2 {
		t.Errorf("want one write for each of two services, got %+v", writes)
	}
	n.Stop("web")
	expectNothingLeft(t, n, consul)
}
