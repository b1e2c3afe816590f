// Package core_test runs jobs with services through the built program, against real Consul.
package core_test

import (
	"maps"
	"slices"
	"testing"

	consulapi "github.com/hashicorp/consul/api"

	"github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/test/testenv"
)

func TestMain(m *testing.M) { operator.Main(m) }

func newNode(t *testing.T) *operator.Node {
	t.Helper()
	t.Parallel()
	return operator.New(t)
}

// advertised is a job with a service of its own name, whose script check passes.
func advertised(name string) operator.Spec {
	return operator.Spec{ID: name, Script: "exec sleep 600", Group: "network {\nport \"http\" {}\n}", Task: `
		service {
		  name = "` + name + `"
		  port = "http"
		  check {
		    type = "script"
		    command = "true"
		    interval = "1s"
		    timeout = "30s"
		  }
		}`}
}

// awaitServices waits until Consul has services of just these names, and returns them by id.
func awaitServices(t *testing.T, consul *testenv.Consul, names ...string) (services map[string]*consulapi.AgentService) {
	t.Helper()
	operator.Eventually(t, func() (err error) {
		if services, err = consul.Client.Agent().Services(); err != nil {
			return err
		}
		var have []string
		for service := range maps.Values(services) {
			have = append(have, service.Service)
		}
		slices.Sort(have)
		return operator.Want(slices.Equal(have, names), "Consul has the services %q, want %q", have, names)
	})
	return services
}

// awaitCheck waits until Consul's catalog has this status for a service's one check.
func awaitCheck(t *testing.T, consul *testenv.Consul, service, status string) (check *consulapi.HealthCheck) {
	t.Helper()
	operator.Eventually(t, func() error {
		checks, _, err := consul.Client.Health().Checks(service, nil)
		if err != nil || len(checks) != 1 {
			return operator.Want(false, "%s has %d checks: %v", service, len(checks), err)
		}
		check = checks[0]
		return operator.Want(check.Status == status, "the check of %s is %s, want %s", service, check.Status, status)
	})
	return check
}
