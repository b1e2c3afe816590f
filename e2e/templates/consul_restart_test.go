package templates_test

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	consulapi "github.com/hashicorp/consul/api"
	"golang.org/x/sync/errgroup"

	"github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/test/testenv"
)

// lengthenLog makes Consul's next replay take some tenths of a second.
func lengthenLog(t *testing.T, consul *testenv.Consul) {
	var ops consulapi.TxnOps
	for i := range 64 {
		ops = append(ops, &consulapi.TxnOp{KV: &consulapi.KVTxnOp{Verb: consulapi.KVSet, Key: fmt.Sprint("filler/", i)}})
	}
	var writers errgroup.Group
	writers.SetLimit(2)
	for range 600 {
		writers.Go(func() error {
			_, _, _, err := consul.Client.Txn().Txn(ops, nil)
			return err
		})
	}
	operator.Check(t, writers.Wait())
}

// registerDB registers a service that Consul finds passing some seconds after each start, and returns its port.
func registerDB(t *testing.T, consul *testenv.Consul) (port int, awaitPassing func()) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	operator.Check(t, err)
	t.Cleanup(func() { listener.Close() })
	service := &consulapi.AgentServiceRegistration{Name: "db", Port: listener.Addr().(*net.TCPAddr).Port}
	for range 8 { // their first runs are spread over the interval
		service.Checks = append(service.Checks, &consulapi.AgentServiceCheck{TCP: listener.Addr().String(), Interval: "6s", Status: consulapi.HealthPassing})
	}
	operator.Check(t, consul.Client.Agent().ServiceRegister(service))
	return service.Port, func() {
		operator.Eventually(t, func() error {
			status, _, err := consul.Client.Agent().AgentHealthServiceByName("db")
			return operator.Want(status == consulapi.HealthPassing, "db is %s: %v", status, err)
		})
	}
}

func TestARestartOfConsulChangesNoFileAndARestoreDoes(t *testing.T) {
	watching := newNode(t)
	consul := testenv.StartConsul(t, testenv.ConsulOptions{KeepData: true})
	watching.SetKey(consul, "app/v", "old")
	lengthenLog(t, consul)
	port, awaitPassing := registerDB(t, consul)
	watching.SetKey(consul, "app/v", "new")
	watching.SetKey(consul, "app/mode", "fast")

	const data = `{{ keyOrDefault "app/mode" "DEFAULT" }} {{ key "app/v" }}{{ range service "db" }} {{ .Port }}{{ end }}`
	job := operator.Spec{
		ID: "app", Script: "cat local/out; echo; exec sleep 600",
		Task: template("local/out", data) + template("local/mark", `{{ keyOrDefault "mark" "" }}`, `change_mode = "noop"`),
	}
	polling, starting := operator.New(t), operator.New(t)
	allocs, want := map[*operator.Node]api.Alloc{}, fmt.Sprint("fast new ", port)
	for n, config := range map[*operator.Node]string{watching: "", starting: "", polling: "consul { max_connections = 11 }"} {
		n.Setenv("CONSUL_HTTP_ADDR", consul.Addr)
		n.Boot(config).Deploy(job)
		allocs[n] = n.Running("app", 1)[0]
		awaitStdout(t, n, allocs[n], want)
	}
	awaitAll := func(file, want string) {
		t.Helper()
		for n, alloc := range allocs {
			awaitFile(t, n, alloc, file, want)
		}
	}

	starting.Agent.Kill()
	consul.Stop()
	starting.Again()
	consul.Start()
	awaitPassing()
	watching.SetKey(consul, "mark", "back")
	awaitAll("main/local/mark", "back")
	for n, alloc := range allocs {
		n.Undisturbed(alloc)
		if log := n.Agent.Output(); strings.Contains(log, "local/out rendered") {
			t.Errorf("the file has changed:\n%s", log)
		}
	}

	snapshot, _, err := consul.Client.Snapshot().Save(nil)
	operator.Check(t, err)
	saved, err := io.ReadAll(snapshot)
	operator.Check(t, err)
	snapshot.Close()
	watching.SetKey(consul, "mark", "after the snapshot")
	awaitAll("main/local/mark", "after the snapshot")
	operator.Check(t, consul.Client.Snapshot().Restore(nil, bytes.NewReader(saved)))
	restored := time.Now()
	awaitAll("main/local/mark", "back")
	t.Logf("the restore was followed in %v", time.Since(restored))

	operator.Check(t, consul.Client.Agent().ServiceDeregister("db"))
	awaitAll("main/local/out", "fast new")
}

func TestAWipedConsulIsFollowed(t *testing.T) {
	n := newNode(t)
	consul := n.UseConsul()
	port, _ := registerDB(t, consul)
	n.SetKey(consul, "mode", "fast")
	n.Boot("").Deploy(operator.Spec{ID: "app", Script: "exec sleep 600",
		Task: template("local/out", `{{ keyOrDefault "mode" "DEFAULT" }}{{ range service "db" }} {{ .Port }}{{ end }}`, `change_mode = "noop"`)})
	alloc := n.Running("app", 1)[0]
	awaitFile(t, n, alloc, "main/local/out", fmt.Sprint("fast ", port))
	consul.Stop()
	consul.Start()
	awaitFile(t, n, alloc, "main/local/out", "DEFAULT")
}
