package templates_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	consulapi "github.com/hashicorp/consul/api"
	"github.com/rs/zerolog"

	"github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/internal/world/host/relay"
)

// connections counts the TCP connections that a process holds. An agent has none but those to Consul.
func connections(pid int) (count int) {
	sockets := map[string]bool{}
	dir := fmt.Sprintf("/proc/%d/fd/", pid)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		target, _ := os.Readlink(dir + entry.Name())
		sockets[target] = true
	}
	for line := range strings.Lines(operator.Proc(pid, "net/tcp")) {
		if name := "socket:[" + strings.Fields(line)[9] + "]"; sockets[name] {
			count++
			delete(sockets, name) // the table can repeat a row while it changes
		}
	}
	return count
}

func setKeys(t *testing.T, consul *testenv.Consul, count int, value string) {
	t.Helper()
	ops := consulapi.TxnOps{{KV: &consulapi.KVTxnOp{Verb: consulapi.KVSet, Key: "shared", Value: []byte(value)}}}
	for i := range count {
		ops = append(ops, &consulapi.TxnOp{KV: &consulapi.KVTxnOp{Verb: consulapi.KVSet, Key: fmt.Sprint("own/", i), Value: []byte(value)}})
		if len(ops) == 64 || i == count-1 { // Consul's most for a transaction
			_, _, _, err := consul.Client.Txn().Txn(ops, nil)
			operator.Check(t, err)
			ops = nil
		}
	}
}

// connect passes each connection to an address on to Consul, until they are all cut.
func connect(t *testing.T, address string, consul *testenv.Consul) (cut func()) {
	t.Helper()
	listener, err := net.Listen("tcp", address)
	operator.Check(t, err)
	link := relay.Serve(listener, func(context.Context) (net.Conn, error) { return net.Dial("tcp", consul.Addr) }, 256, zerolog.Nop())
	cut = func() { link.Close(0) }
	t.Cleanup(cut)
	return cut
}

// Every task reads one key that all share, and one of its own. With -v, the test prints how long changes took.
func TestAThousandTasksFollowOneKeyAndAThousandWithinAHundredConnections(t *testing.T) {
	const count = 1000
	n := operator.New(t) // not parallel: it needs the whole machine
	consul, address := n.UseConsul(), fmt.Sprint("127.0.0.1:", testenv.FreePort(t))
	cut := connect(t, address, consul)
	n.Setenv("CONSUL_HTTP_ADDR", address)
	setKeys(t, consul, count, "first")
	n.Boot("").Deploy(operator.Spec{ID: "many", Script: "exec sleep 600", Group: fmt.Sprint("count = ", count),
		Task: template("local/shared", `{{ key "shared" }}`, `change_mode = "noop"`) +
			template("local/own", `{{ key (print "own/" (env "NOMAD_ALLOC_INDEX")) }}`, `change_mode = "noop"`)})
	allocs := n.Running("many", count)

	most := 0
	arrives := func(what, value string, allocs []api.Alloc, files ...string) {
		t.Helper()
		start := time.Now()
		for i, alloc := range allocs {
			if i%250 == 0 {
				most = max(most, connections(n.Agent.PID()))
			}
			for _, file := range files {
				awaitFile(t, n, alloc, "main/local/"+file, value)
			}
		}
		t.Logf("%s: %v", what, time.Since(start).Round(time.Millisecond))
	}
	changes := func(value string) {
		t.Helper()
		n.SetKey(consul, "shared", value)
		arrives("the shared key", value, allocs, "shared")
		for _, i := range []int{0, count / 2, count - 1} {
			n.SetKey(consul, fmt.Sprint("own/", allocs[i].Index), value)
			arrives("one task's key", value, allocs[i:i+1], "own")
		}
		// Past its limit, Consul would reset a new connection.
		other := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
		response, err := other.Get(consul.URL + "/v1/kv/shared")
		operator.Check(t, err)
		response.Body.Close()
	}
	changes("second")

	cut()
	n.Says("many", "unreachable")
	last := allocs[count-1:]
	n.SetKey(consul, fmt.Sprint("own/", last[0].Index), "third")
	connect(t, address, consul)
	arrives("one task's key, after an outage", "third", last, "own")
	changes("fourth")

	n.Deploy(operator.Spec{ID: "late", Task: `service { name = "late" }`})
	testenv.Eventually(t, "a registration beside the watches", func() bool {
		services, _ := consul.Client.Agent().Services()
		return len(services) == 1
	})
	if t.Logf("at most %d connections", most); most == 0 || most > 100 {
		t.Errorf("the agent held %d connections", most)
	}
	n.Stop("many")
}
