package sim

import (
	"cmp"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/engine/backend"
	"github.com/troupe/troupe/messages"
)

// Config sets a [Node] up. The zero value is ready to use.
type Config struct {
	// Seed decides ids, ports, jitter and the order in which effects end.
	Seed uint64
	// Node is the config of the live node to simulate. The node then accepts and refuses the
	// same jobs as that one. Its Drivers are asked only for Validate and Traits. What concerns
	// real files and servers, such as DataDir and Logger, is not used.
	//
	// If it is nil, the node has Vault, gives every consent, and creates each host volume and
	// network that a job asks for.
	Node *troupe.Config
	// Name is ${node.unique.name}. The default is the Name in Node, or else "sim". The node's id follows
	// from it, unless Node has a NodeID.
	Name string
	// Meta is ${meta.*}. It adds to the Meta in Node.
	Meta map[string]string
	// InventData makes up a value for whatever a template reads and no step has
	// set. Without it the task waits, as it would on a live node.
	InventData bool
	// ManualClock is for a scheduler that waits or follows events in goroutines of its own. A wait then blocks
	// as on a live node, and lets no time pass: that is left to Advance, to commands and to Close.
	ManualClock bool
	// Timeline, if set, gets a line for each step, event and change in the world.
	Timeline io.Writer
}

// Node is a [troupe.Node] on a simulated machine, with Consul and Vault beside it. Exec,
// Files, Logs and Preview return [errors.ErrUnsupported], and Close also returns [Node.Err].
//
// Time passes only inside calls: in Advance, for the few milliseconds that a command takes,
// and in a wait, which gives up with [context.DeadlineExceeded] after a simulated day; but see
// [Config.ManualClock]. A task runs until it is stopped, or for one second with exit code 0 if it
// is meant to finish.
//
// It is safe for concurrent use, but a run is repeatable only if its calls come in the same order.
type Node struct {
	*troupe.Node
	sim *simulation
}

// New is [Open] for a config that is known to be valid. It panics if [Config.Node] is not.
func New(config Config) *Node {
	n, err := Open(config)
	if err != nil {
		panic(err)
	}
	return n
}

// Open starts a node. Close it when it is no longer needed. An invalid [Config.Node] gives [troupe.ErrInvalid].
func Open(config Config) (*Node, error) {
	s := newSimulation(config)
	node, err := s.attach(config, s)
	if err != nil {
		return nil, err
	}
	s.agent.Start()
	return &Node{node, s}, nil
}

// permissive is the config of a node for which [Config.Node] is nil.
var permissive = troupe.Config{
	Vault:     troupe.VaultConfig{Address: "http://127.0.0.1:8200", PollInterval: time.Minute},
	Templates: troupe.TemplateConfig{AllowHostSource: true},
	Exec:      troupe.ExecConfig{AllowRoot: true, AllowGroups: []string{"*"}, AllowCaps: []string{"all"}, AllowHostNamespaces: true},
	Docker: troupe.DockerConfig{
		AllowPrivileged: true, AllowCaps: []string{"all"}, AllowDevices: true, AllowHostMounts: true, AllowHostNamespaces: true,
		AllowVolumeDrivers: []string{"*"}, AllowLogDrivers: []string{"*"}, AllowRuntimes: []string{"*"},
	},
	AllowLinkLocal: true, KeepFor: time.Hour, KeepAllocs: 5,
}

// hardware has the attributes by which a scheduler fills a node. They are large, so that they refuse no job.
var hardware = map[string]string{
	"cpu.numcores": "256", "cpu.frequency": "1000", "cpu.totalcompute": "256000",
	"unique.storage.bytestotal": "1099511627776", "unique.storage.bytesfree": "1099511627776",
}

// attach applies the config to the simulated machine, and returns a node that runs on b.
func (s *simulation) attach(config Config, b backend.Backend) (*troupe.Node, error) {
	settings := *cmp.Or(config.Node, &permissive)
	settings.DataDir = "/sim" // required, and never used
	return troupe.OpenBackend(settings, func(info troupe.Info) backend.Backend {
		machine := s.agent.World.Node
		info.Name, info.Address = cmp.Or(config.Name, info.Name, machine.Name), cmp.Or(info.Address, machine.Address)
		info.Meta, info.Attributes = merged(info.Meta, config.Meta), merged(machine.Attributes, hardware, info.Attributes)
		maps.DeleteFunc(info.Attributes, func(name, _ string) bool {
			return name == "driver.raw_exec" && settings.DisableRawExec || strings.HasPrefix(name, "vault.") && settings.Vault.Address == ""
		})
		if info.Name != machine.Name { // A scheduler tells its nodes apart by their ids.
			machine.ID = uuid.NewSHA1(uuid.MustParse(machine.ID), []byte(info.Name)).String()
		}
		info.ID, info.BootID, info.AllocDir = cmp.Or(info.ID, machine.ID), machine.BootID, machine.AllocDir
		info.ConsulEnv, info.ConsulConnections = machine.ConsulEnv, machine.ConsulConnections
		s.agent.World.Node = info.WithAddress(info.Address)
		return b
	})
}

// merged returns a new map, never nil, with the entries of all.
func merged[V any](all ...map[string]V) map[string]V {
	result := map[string]V{}
	for _, m := range all {
		maps.Copy(result, m)
	}
	return result
}

// Err returns the first [Violation] so far, or an error from writing the timeline.
func (n *Node) Err() error {
	defer n.sim.lock()()
	return n.sim.failure()
}

// Events returns all events so far, oldest first.
func (n *Node) Events() []messages.Event {
	defer n.sim.lock()()
	return slices.Clone(n.sim.events)
}
