package sim

import (
	"cmp"
	"fmt"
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

// Node is a [troupe.Node] on a simulated machine of a [Cluster]. Exec,
// Files, Logs and Preview return [errors.ErrUnsupported], and Close also returns [Node.Err].
//
// Time passes only inside calls: in Advance, for the few milliseconds that a command takes,
// and in a wait; but see [Config.ManualClock]. A wait gives up with [context.DeadlineExceeded] after as
// much virtual time as its context has left, rounded up to a second, or else after a simulated day. See also
// [Cluster.WithTimeout]. A task runs until it is stopped, or for one second with exit code 0 if it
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

// Open starts a node, in a cluster of its own. Close it when it is no longer needed. An invalid [Config.Node] gives [troupe.ErrInvalid].
func Open(config Config) (*Node, error) {
	return newSimulation(config).open(config)
}

// open starts the machine's first agent, and makes it a member of its cluster.
func (s *simulation) open(config Config) (*Node, error) {
	node, err := s.attach(config, s)
	if err != nil {
		return nil, err
	}
	defer s.lock()()
	info := &s.agent.World.Node
	for _, other := range s.cluster.nodes {
		if has := &other.sim.agent.World.Node; has.Name == info.Name || has.ID == info.ID {
			return nil, fmt.Errorf("%w: the cluster has the node %q with the id %s already; give each its own Name and NodeID", troupe.ErrInvalid, has.Name, has.ID)
		}
	}
	s.agent.Start()
	n := &Node{node, s}
	s.cluster.nodes = append(s.cluster.nodes, n)
	return n, nil
}

// Cluster returns the node's cluster.
func (n *Node) Cluster() *Cluster { return n.sim.cluster }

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

// Hardware is the capacity that a node shows in its attributes, besides [troupe.Config.MemoryMB]. The
// defaults are large, so that they refuse no job.
type Hardware struct {
	Cores  uint // 256
	MHz    uint // of each core; 1000
	DiskMB uint // 1 TiB
}

func (h Hardware) attributes(memoryMB int) map[string]string {
	cores, mhz, disk := cmp.Or(h.Cores, 256), cmp.Or(h.MHz, 1000), fmt.Sprint(uint64(cmp.Or(h.DiskMB, 1<<20))<<20)
	attributes := map[string]string{
		"cpu.numcores": fmt.Sprint(cores), "cpu.frequency": fmt.Sprint(mhz), "cpu.totalcompute": fmt.Sprint(cores * mhz),
		"unique.storage.bytestotal": disk, "unique.storage.bytesfree": disk,
	}
	if memoryMB > 0 {
		attributes["memory.totalbytes"] = fmt.Sprint(int64(memoryMB) << 20)
	}
	return attributes
}

// attach applies the config to the simulated machine, and returns a node that runs on b.
func (s *simulation) attach(config Config, b backend.Backend) (*troupe.Node, error) {
	settings := *cmp.Or(config.Node, &permissive)
	settings.DataDir = "/sim" // required, and never used
	return troupe.OpenBackend(settings, func(info troupe.Info) backend.Backend {
		defer s.lock()()
		machine := s.agent.World.Node
		info.Name, info.Address = cmp.Or(config.Name, info.Name, machine.Name), cmp.Or(info.Address, machine.Address)
		info.Meta, info.Attributes = merged(info.Meta, config.Meta), merged(machine.Attributes, s.hardware.attributes(info.MemoryMB), info.Attributes)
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
