package templates_test

import (
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	consulapi "github.com/hashicorp/consul/api"

	"github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages/effect"
)

func balancer(id string) operator.Spec {
	const data = `{{ keyOrDefault "k" "one" }}:{{ range service "web" }} {{ .ID }}{{ end }}`
	return operator.Spec{ID: id, Script: "exec sleep 600", Task: template("local/out", data, `change_mode = "noop"`)}
}

// registerWeb registers an instance, with a check of the address if there is one.
func registerWeb(t *testing.T, consul *testenv.Consul, id, address string) {
	service := &consulapi.AgentServiceRegistration{ID: id, Name: "web"}
	if address != "" {
		service.Check = &consulapi.AgentServiceCheck{TCP: address, Interval: "1s"}
	}
	operator.Check(t, consul.Client.Agent().ServiceRegister(service))
}

func closedAddress(t *testing.T) string { return fmt.Sprint("127.0.0.1:", testenv.FreePort(t)) }

// promptly fails if the steps take about as long as an answer can be held back.
func promptly(t *testing.T, what string, steps func()) {
	t.Helper()
	began := time.Now()
	steps()
	if took := time.Since(began); took > effect.CatalogCheckGrace*2/3 {
		t.Errorf("%s took %v", what, took)
	}
}

// The catalog shows no output for a check that has failed from its first run, as for one that has not run.
func TestAnInstanceThatIsDownHoldsNothingBackAfterARestartOfTheAgent(t *testing.T) {
	n := newNode(t)
	consul := n.UseConsul()
	registerWeb(t, consul, "good", "")
	registerWeb(t, consul, "down", closedAddress(t))
	n.Boot("").Deploy(balancer("lb"))
	alloc := n.Running("lb", 1)[0]
	awaitFile(t, n, alloc, "main/local/out", "one: good")

	n.Agent.Kill()
	n.Again()
	promptly(t, "a change and a first start", func() {
		n.SetKey(consul, "k", "two")
		operator.Check(t, consul.Client.Agent().ServiceDeregister("good"))
		awaitFile(t, n, alloc, "main/local/out", "two:")
		n.Deploy(balancer("second"))
		n.Running("second", 1)
	})
}

func TestWithoutAnOutageAnInstanceLeavesAFileAtOnce(t *testing.T) {
	t.Parallel()
	for name, hcl := range map[string]string{"registered again": "", "output discarded": "discard_check_output = true"} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			consul := testenv.StartConsul(t, testenv.ConsulOptions{HCL: hcl})
			n.Setenv("CONSUL_HTTP_ADDR", consul.Addr)
			listener, err := net.Listen("tcp", closedAddress(t))
			operator.Check(t, err)
			defer listener.Close()
			registerWeb(t, consul, "a", listener.Addr().String())
			n.Boot("").Deploy(balancer("lb"))
			alloc := n.Running("lb", 1)[0]
			awaitFile(t, n, alloc, "main/local/out", "one: a")

			if hcl != "" {
				listener.Close()
			} else {
				operator.Check(t, consul.Client.Agent().ServiceRegister(&consulapi.AgentServiceRegistration{
					ID: "a", Name: "web", Check: &consulapi.AgentServiceCheck{CheckID: "new", TCP: closedAddress(t), Interval: "1s"},
				}))
			}
			promptly(t, "the change", func() { awaitFile(t, n, alloc, "main/local/out", "one:") })
		})
	}
}

func TestAnAnswerThatIsHeldBackDelaysNoFirstStart(t *testing.T) {
	n := newNode(t)
	consul := testenv.StartConsul(t, testenv.ConsulOptions{KeepData: true})
	n.Setenv("CONSUL_HTTP_ADDR", consul.Addr)
	registerWeb(t, consul, "good", "")
	registerWeb(t, consul, "down", closedAddress(t))
	n.Boot("").Deploy(balancer("lb"))
	awaitFile(t, n, n.Running("lb", 1)[0], "main/local/out", "one: good")

	n.Agent.Kill()
	consul.Stop()
	n.Again()
	n.Await("lb", "has met the outage", func(j operator.Job) bool {
		return strings.Contains(operator.MainTask(j.Allocs[0]).Stale, "unreachable")
	})
	consul.Start()
	promptly(t, "a first start", func() {
		n.Deploy(balancer("second"))
		awaitFile(t, n, n.Running("second", 1)[0], "main/local/out", "one: good")
	})
}
