//go:build linux

package faults

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	op "github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/test/testenv"
)

func run(t *testing.T, commands ...string) string {
	t.Helper()
	var all []byte
	for _, command := range commands {
		words := strings.Fields(command)
		out, err := exec.Command(testenv.Binary(t, words[0]), words[1:]...).CombinedOutput()
		op.Check(t, op.Want(err == nil, "%s: %v: %s", command, err, out))
		all = append(all, out...)
	}
	return string(all)
}

func TestTasksFollowTheMachinesNetwork(t *testing.T) {
	t.Parallel()
	if !testenv.InNetns(t) {
		return
	}
	run(t, "ip link add lan type bridge", "ip link set lan up")
	moveTo := func(address string) {
		run(t, "ip address flush dev lan", "ip address add "+address+"/24 dev lan", "ip route add default dev lan")
	}
	moveTo("192.0.2.1")
	n := op.New(t)
	n.Setenv("TROUPE_ADDRESS", "")
	consul := n.UseConsul()
	n.Boot("")

	const bridge = "network {\nmode = \"bridge\"\nport \"http\" { to = 80 }\n}"
	service := func(name string) string { return "service {\nname = \"" + name + "\"\nport = \"http\"\n}\n" }
	n.Deploy(op.Spec{
		ID: "host", Group: op.Once + service("host"),
		Task: `env { VERSION = "${attr.unique.network.ip-address}" }` + "\n" + op.Config(`{{ env "attr.unique.network.ip-address" }}`, `change_mode = "noop"`),
	})
	n.Deploy(op.Spec{
		ID: "bridged", Script: "LISTEN=:80 VERSION=inside exec ${APP}",
		Group: op.Once + service("bridged") + bridge,
	})
	bridged := n.Serves("bridged", 1, "inside")[0]

	// The task on the host's network binds the node's address, so it takes a new start to move.
	follows := func(address string, former ...string) {
		t.Helper()
		op.Eventually(t, func() error {
			leader, err := n.API.Status().Leader()
			return op.Want(leader == address, "the API gives the address %q (%v)", leader, err)
		})
		n.Must("restart", "host")
		for name, answer := range map[string]string{"host": address + " " + address, "bridged": "inside"} {
			alloc := n.Serves(name, 1, answer)[0]
			op.Check(t, op.Want(alloc.Placement.Ports[0].IP == address, "%s has the ports %v", name, alloc.Placement.Ports))
			op.Eventually(t, func() error {
				found, _, err := consul.Client.Catalog().Service(name, "", nil)
				return op.Want(len(found) == 1 && found[0].ServiceAddress == address, "Consul does not have %s on %s alone (%v)", name, address, err)
			})
		}
		rules := run(t, "nft list ruleset")
		op.Check(t, op.Want(!slices.ContainsFunc(former, func(old string) bool { return strings.Contains(rules, old) }), "the rules are %s", rules))
		n.Undisturbed(bridged)
	}
	follows("192.0.2.1")

	moveTo("198.51.100.1")
	n.Until("listens on the old one alone, restart it", "why", "host")
	follows("198.51.100.1", "192.0.2.1")
	why := n.Must("why", "host") + n.Must("why", "bridged")
	op.Check(t, op.Want(!strings.Contains(why, "restart it"), "tasks that have moved are told to restart:\n%s", why))

	n.Agent.Stop()
	moveTo("203.0.113.1")
	n.Again()
	follows("203.0.113.1", "192.0.2.1", "198.51.100.1")

	// An agent that starts ahead of the network has only loopback, where no port may end up.
	n.Agent.Stop()
	run(t, "ip address flush dev lan")
	n.Again()
	n.Deploy(op.Spec{ID: "early", Script: "LISTEN=:80 VERSION=early exec ${APP}", Group: bridge})
	n.Serves("early", 1, "early")
	moveTo("203.0.113.1")
	for _, name := range []string{"bridged", "early"} {
		n.Await(name, "its port on the node's address", func(j op.Job) bool { return strings.HasPrefix(op.Address(j.Allocs[0]), "203.0.113.1:") })
	}
	n.Serves("early", 1, "early")
	n.Stop("early")

	for range 2 {
		run(t, "nft flush ruleset")
		n.Serves("bridged", 1, "inside")
	}
	n.Undisturbed(bridged)
	n.Stop("host")
	n.Stop("bridged")
}
