package cluster

import (
	"os/exec"
	"slices"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/test/testenv"
)

func TestANodeClaimsNoBridgeWhileNomadsIsInTheWay(t *testing.T) {
	onEachVersion(t, testenv.NomadOptions{}, func(r *rig) {
		testenv.Check(r, exec.Command("sh", "-c", "ip link add nomad type bridge && ip address add 172.26.64.1/20 dev nomad").Run())
		n := r.join("one", "")
		n.Agent.Await("ip link del nomad")
		claims := func() (network, plugin bool) {
			node, _, err := r.Client.Nodes().Info(n.ID, nil)
			testenv.Check(r, err)
			isBridge := func(network *api.NetworkResource) bool { return network.Mode == "bridge" }
			return slices.ContainsFunc(node.NodeResources.Networks, isBridge), node.Attributes["plugins.cni.version.portmap"] != ""
		}
		if network, plugin := claims(); network || plugin {
			r.Errorf("it claims the network: %t, and the plugins: %t", network, plugin)
		}

		testenv.Check(r, exec.Command("ip", "link", "del", "nomad").Run())
		n.Agent.Kill() // One that runs looks again only after 30 s.
		n.Agent = n.Agent.Again()
		testenv.Eventually(r, "it claims the bridge", func() bool {
			network, plugin := claims()
			return network && plugin
		})
	})
}
