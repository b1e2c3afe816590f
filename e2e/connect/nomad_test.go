package connect_test

import (
	"strings"
	"testing"
	"time"

	consulapi "github.com/hashicorp/consul/api"

	"github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/test/testenv"
)

// Nomad removes nothing in its first minute, and no setting shortens that. This test is idle meanwhile.
func TestANomadClientLeavesServicesChecksAndSidecarsAlone(t *testing.T) {
	if !inNetns(t) {
		return
	}
	n := operator.New(t)
	consul := n.UseConsul()
	front := testenv.StartNewerConsul(t, consul, testenv.NewerConsulOptions{})
	stopNomad := testenv.StartNomad(t, front.Addr)
	const checked = "service {\nname = \"checked\"\ncheck {\ntype = \"script\"\ncommand = \"true\"\ninterval = \"10s\"\ntimeout = \"10s\"\n}\n}"
	n.Boot("").Deploy(operator.Spec{ID: "web", Script: "exec sleep 600", Group: bridged + sidecar("web", asProcess(t, "")), Task: checked})
	alloc := runningWithListeners(t, n)

	// The removal of this one shows that Nomad has looked for leftovers.
	const leftover = "_nomad-task-0a1b2c3d-0000-4000-8000-000000000000-main-gone-http"
	operator.Check(t, consul.Client.Agent().ServiceRegister(&consulapi.AgentServiceRegistration{ID: leftover, Name: "gone"}))
	for deadline := time.Now().Add(3 * time.Minute); len(front.Requests("PUT /v1/agent/service/deregister/"+leftover)) == 0; time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("Nomad has not removed its leftover")
		}
	}
	stopNomad()

	for _, request := range front.Requests("PUT /v1/agent/service/deregister/") {
		if strings.Contains(request.Path, string(alloc.ID)) {
			t.Errorf("Nomad asked for %s", request.Path)
		}
	}
	checks, err := consul.Client.Agent().Checks()
	operator.Check(t, err)
	for _, request := range front.Requests("PUT /v1/agent/check/deregister/") {
		if check := checks[strings.TrimPrefix(request.Path, "/v1/agent/check/deregister/")]; check != nil {
			t.Errorf("Nomad removed the check %q of %s", check.Name, check.ServiceID)
		}
	}
	if len(checks) != 3 {
		t.Errorf("want the script check and the two of the sidecar, got %v", checks)
	}
	n.Undisturbed(alloc)
	n.Stop("web")
	expectNothingLeft(t, n, consul)
}
