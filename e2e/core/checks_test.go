package core_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	consulapi "github.com/hashicorp/consul/api"

	"github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/test/testenv"
)

func TestARestartOfConsulFailsNoCheck(t *testing.T) {
	n := newNode(t)
	consul := testenv.StartConsul(t, testenv.ConsulOptions{KeepData: true})
	front := testenv.StartNewerConsul(t, consul, testenv.NewerConsulOptions{})
	n.Setenv("CONSUL_HTTP_ADDR", front.Addr)
	const replicas = 4
	deploy := func(tag string) {
		n.Deploy(operator.Spec{
			ID: "web", Script: "exec ${APP}", Group: fmt.Sprintf("count = %d\nupdate { max_parallel = 0 }\nnetwork {\nport \"http\" {}\n}", replicas),
			Task: `service {
			  name = "web"
			  port = "http"
			  tags = ["` + tag + `"]
			  check {
			    type = "tcp"
			    interval = "3s"
			    timeout = "1s"
			    check_restart { limit = 1 }
			  }
			}`,
		})
	}
	// awaitReadings waits until every check passes, and the node has read that so many times.
	awaitReadings := func(tag string, count int) {
		operator.Eventually(t, func() error {
			status, instances, err := consul.Client.Agent().AgentHealthServiceByName("web")
			tagged := 0
			for _, instance := range instances {
				tagged += strings.Count(instance.Service.Tags[0], tag)
			}
			return operator.Want(status == consulapi.HealthPassing && tagged == replicas, "%d have the tag, and web is %s: %v", tagged, status, err)
		})
		before := len(front.Requests("GET /v1/agent/checks"))
		testenv.Eventually(t, "more readings", func() bool { return len(front.Requests("GET /v1/agent/checks")) >= before+count })
	}
	n.Boot("")
	deploy("one")
	allocs := n.Running("web", replicas)
	awaitReadings("one", 1)
	deploy("two") // Consul saves the output of a check that is registered again
	awaitReadings("two", 5)

	consul.Stop()
	consul.Start()
	awaitReadings("two", 2)
	n.Undisturbed(allocs...)
}

func TestAScriptCheckThatCannotBeRunKeepsItsStatusInConsul(t *testing.T) {
	n := newNode(t)
	consul := n.UseConsul()
	front := testenv.StartNewerConsul(t, consul, testenv.NewerConsulOptions{})
	n.Setenv("CONSUL_HTTP_ADDR", front.Addr)
	job := advertised("web")
	job.Task = strings.Replace(job.Task, `"30s"`, `"2s"`, 1)
	n.Boot("").Deploy(job)
	allocs := n.Running("web", 1)
	awaitCheck(t, consul, "web", consulapi.HealthPassing)

	keeper := n.Keeper()
	operator.Check(t, syscall.Kill(keeper, syscall.SIGSTOP))
	defer func() { operator.Check(t, syscall.Kill(keeper, syscall.SIGCONT)) }()
	const update = "PUT /v1/agent/check/update/"
	before := len(front.Requests(update))
	testenv.Eventually(t, "three renewals of the check's TTL", func() bool { return len(front.Requests(update)) >= before+3 })
	for _, request := range front.Requests(update)[before:] {
		if !strings.Contains(request.Body, `"Status":"passing"`) {
			t.Errorf("Consul was told %s", request.Body)
		}
	}
	n.Undisturbed(allocs...)
}

func TestAFailingCheckRestartsItsTaskThoughConsulDiscardsOutput(t *testing.T) {
	n := newNode(t)
	n.Setenv("CONSUL_HTTP_ADDR", testenv.StartConsul(t, testenv.ConsulOptions{HCL: "discard_check_output = true"}).Addr)
	n.Boot("").Deploy(operator.Spec{
		ID: "deaf", Script: "exec sleep 600", Group: operator.Once + "update { max_parallel = 0 }\nnetwork {\nport \"http\" {}\n}",
		Task: `service {
		  name = "deaf"
		  port = "http"
		  check {
		    type = "tcp"
		    interval = "1s"
		    timeout = "1s"
		    check_restart { limit = 2 }
		  }
		}`,
	})
	n.Says("deaf", `failed: .* is critical`)
}
