package simnode

import (
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/engine/view"
	"github.com/troupe/troupe/internal/sim/check"
	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/internal/world/drivers"
	"github.com/troupe/troupe/messages"
)

// Cluster moves the one clock of its nodes. It is not safe for concurrent use.
type Cluster struct {
	Shared *model.Cluster
	nodes  []*Node
}

// NewCluster returns a cluster with no node. Of the options, it uses Seed, Latency and InventData.
func NewCluster(options Options) *Cluster {
	return &Cluster{Shared: model.NewCluster(model.Options{Seed: options.Seed, Latency: options.Latency, InventData: options.InventData})}
}

// Add adds a machine on which no agent runs yet. Its actors draw their ids from options.Seed, so give each its own.
func (c *Cluster) Add(options Options) *Node {
	n := &Node{Cluster: c, options: options, View: view.New(0)}
	n.World = c.Shared.AddMachine(n.behaviour, observer{n})
	n.World.Node.Drivers = drivers.Traits(nil)
	n.Checker = check.New(n.World, n.View)
	c.nodes = append(c.nodes, n)
	return n
}

// Elapsed is the virtual time since the simulation began.
func (c *Cluster) Elapsed() time.Duration { return c.Shared.Now().Sub(model.Epoch) }

// Advance lets time pass. All that is due at its end has happened too.
func (c *Cluster) Advance(d time.Duration) { c.RunUntil(d, func() bool { return false }) }

// RunUntil lets at most limit pass, and stops as soon as done holds.
func (c *Cluster) RunUntil(limit time.Duration, done func() bool) bool {
	end := c.Shared.Now().Add(limit)
	for !done() {
		if !c.next(end) {
			c.Shared.MoveTo(end)
			return false
		}
	}
	return true
}

// next lets one thing happen, if any is due by end. Timers go first, as in a live node, and those of older nodes before others.
func (c *Cluster) next(end messages.Time) bool {
	var owner *Node
	var first loop.Input
	for _, n := range c.nodes {
		if n.Up() {
			if timer, set := n.loop.NextTimer(); set && (owner == nil || timer.At < first.At) {
				owner, first = n, timer
			}
		}
	}
	switch at, some := c.Shared.Next(); {
	case owner != nil && first.At <= end && (!some || first.At <= at):
		c.Shared.MoveTo(first.At)
		owner.step(first, nil)
	case some && at <= end:
		c.Shared.Step()
	default:
		return false
	}
	return true
}
