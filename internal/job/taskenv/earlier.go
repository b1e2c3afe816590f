package taskenv

import (
	"strings"

	"github.com/troupe/troupe/messages"
)

var earlierAttributes = strings.Fields(`
	kernel.name kernel.version kernel.arch os.name os.version os.signals memory.totalbytes
	cpu.arch cpu.modelname cpu.frequency cpu.numcores cpu.reservablecores cpu.totalcompute cpu.usablecompute
	unique.hostname unique.network.ip-address nomad.version nomad.service_discovery`)

// NodeOfRun returns the node as a run's templates see it. For a [Scope.Flat] run, that
// is with the attributes that its release gave, since others would change its files.
func NodeOfRun(node *messages.Node, flat bool) *messages.Node {
	if !flat {
		return node
	}
	earlier := *node
	earlier.Attributes = map[string]string{}
	for _, name := range earlierAttributes {
		if value, ok := node.Attributes[name]; ok {
			earlier.Attributes[name] = value
		}
	}
	for name := range node.Drivers { // in any order
		earlier.Attributes["driver."+name] = "1"
	}
	if major, _, ok := strings.Cut(node.Attributes["os.version"], "."); ok && node.Attributes["os.name"] == "debian" {
		earlier.Attributes["os.version"] = major
	}
	return &earlier
}
