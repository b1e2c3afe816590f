package sim

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/internal/sim/simnode"
	"github.com/troupe/troupe/messages/command"
)

// ClusterConfig sets a [Cluster] up. Its fields are as in [Config], and the zero value is ready to use.
type ClusterConfig struct {
	Seed        uint64
	InventData  bool
	ManualClock bool
	Timeline    io.Writer
}

// Cluster is simulated nodes with one clock, one Consul and one Vault. While time passes in a call of
// one node, it passes for all. It is safe for concurrent use, but a run is repeatable only if its calls come in the same order.
type Cluster struct {
	config ClusterConfig

	adding sync.Mutex // held throughout Add and Close; guards closed
	closed bool

	mu                    sync.Mutex // guards the rest, and the machines
	world                 *simnode.Cluster
	nodes                 []*Node
	timeline              printer
	decide                func(Task, *Behaviour)
	consulDown, vaultDown outage
	faults                injector
}

// NewCluster returns a cluster with no nodes. Close it when it is no longer needed.
func NewCluster(config ClusterConfig) *Cluster {
	c := &Cluster{
		config: config, timeline: printer{to: config.Timeline},
		world: simnode.NewCluster(simnode.Options{Seed: config.Seed, Latency: time.Millisecond, InventData: config.InventData}),
	}
	server := func(name string, set func(model.Condition)) func(bool) {
		return func(down bool) {
			condition := model.Up
			if down {
				condition = model.Down
			}
			c.note("%s: %s", name, condition)
			set(condition)
		}
	}
	c.consulDown.change, c.vaultDown.change = server("Consul", c.world.Shared.SetConsul), server("Vault", c.world.Shared.SetVault)
	return c
}

func (c *Cluster) lock() (unlock func()) {
	c.mu.Lock()
	return c.mu.Unlock
}

func (c *Cluster) note(format string, args ...any) {
	c.timeline.print(simnode.Entry{At: c.world.Elapsed(), Note: fmt.Sprintf(format, args...)})
}

// Add starts a node that accepts and refuses the same jobs as a live one with that config; see [Config.Node]. Unless the config
// says otherwise, the nodes are called node-1, node-2 and so on, have the addresses 10.0.0.1, 10.0.0.2 and so on, and
// have ids that follow from their names. An invalid config, or a name or an id that another node has, gives [troupe.ErrInvalid].
func (c *Cluster) Add(config troupe.Config, hardware Hardware) (*Node, error) {
	c.adding.Lock()
	defer c.adding.Unlock()
	if c.closed {
		return nil, troupe.ErrClosed
	}
	number := len(c.Nodes()) + 1
	config.Name = cmp.Or(config.Name, fmt.Sprint("node-", number))
	config.Address = cmp.Or(config.Address, fmt.Sprintf("10.0.%d.%d", number/256%256, number%256))
	s := c.newMachine()
	s.hardware, s.label = hardware, config.Name
	return s.open(Config{Node: &config})
}

// Nodes lists the nodes, oldest first, with those that are off or closed.
func (c *Cluster) Nodes() []*Node {
	defer c.lock()()
	return slices.Clone(c.nodes)
}

// Close ends every node at once, whether it can be reached or not, and stops no task. It returns the first
// [Node.Err] that any of them has.
func (c *Cluster) Close() (err error) {
	c.adding.Lock()
	defer c.adding.Unlock()
	c.closed = true
	for _, n := range c.Nodes() {
		if failure := n.sim.Close(context.Background(), command.LeaveTasks); failure != nil && err == nil {
			err = fmt.Errorf("node %s: %w", n.Info().Name, failure)
		}
	}
	return err
}

// SetKey writes a key in Consul.
func (c *Cluster) SetKey(key, value string) {
	defer c.lock()()
	c.note("key %s becomes %q", key, value)
	c.world.Shared.SetKey(key, value)
}

// SetSecret writes a secret in Vault. It has one value, whichever field a template reads.
func (c *Cluster) SetSecret(path, value string) {
	defer c.lock()()
	c.note("secret %s becomes %q", path, value)
	c.world.Shared.SetSecret(path, value)
}
