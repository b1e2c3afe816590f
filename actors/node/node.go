// Package node is the root actor. It keeps the jobs and the shared services
// alive, and routes commands to them.
package node

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe/actors/cluster"

	"github.com/troupe/troupe/actors/consul"
	"github.com/troupe/troupe/actors/dependencies"
	"github.com/troupe/troupe/actors/drivers"
	"github.com/troupe/troupe/actors/job"
	"github.com/troupe/troupe/actors/vault"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// Kind makes the root actor.
var Kind = loop.Kind{Name: string(peer.NodeAddr), New: func() loop.Actor { return new(node) }}

const (
	// jobPrefix names one jobRecord for each job.
	jobPrefix = "job/"

	respawnSlot loop.Slot = "respawn"
	// respawnAfter is how long a child stays stopped once its restart budget is used up.
	respawnAfter = 5 * time.Second
)

type jobRecord struct {
	// Orphan says that its parent is gone, so it is no run of a later job of that name.
	Orphan bool `json:",omitempty"`
}

type node struct {
	// Children holds the launched jobs, by their parent's name and then their own.
	Children map[string]map[string]peer.JobReport
	// ToPrune holds the parents that may have too many dead children.
	ToPrune    map[string]bool
	Leftovers  leftovers
	Address    loop.Retry
	Attributes attributes
	Keeper     loop.Retry
	Drain      drain
	Usage      usage
	Images     map[string]*images  // by driver
	Known      map[string]knownJob // by name
	// Owners holds the job of each allocation, so that no two jobs have the same id.
	Owners map[messages.AllocID]messages.JobKey
}

func (n *node) Receive(c *loop.Context, m peer.Message) {
	switch m := m.(type) {
	case peer.Started:
		n.Children, n.ToPrune = map[string]map[string]peer.JobReport{}, map[string]bool{}
		n.Leftovers.Removing = map[messages.AllocID]*loop.Retry{}
		n.Owners, n.Drain.Remaining = map[messages.AllocID]messages.JobKey{}, map[peer.Addr]int{}
		n.Known = map[string]knownJob{}
		n.Usage = usage{ByJob: map[peer.Addr]peer.Usage{}}
		n.Attributes.Wanted = map[peer.Addr][]string{}
		n.loadImages(c)
		loadMeta(c)
		n.spawnChildren(c)
	case peer.Gone:
		n.Drain.onGone(m.Who)
		n.Usage.onGone(c, m.Who)
		c.After(respawnSlot, respawnAfter)
	case peer.Timer:
		if slot, _ := c.Slot(); slot == respawnSlot {
			n.spawnChildren(c)
		}
	case peer.JobReport:
		n.Drain.onJobReport(c.From(), m.Remaining)
		n.Attributes.onJobReport(c.From(), m)
		n.onReport(c, m)
	case peer.JobUsage:
		n.Usage.onJobUsage(c, c.From(), m)
	case peer.ServerReport:
		n.Drain.onServerReport(c.From(), m)
	case peer.AllocClaim:
		if n.Owners[m.Alloc] = m.Job; m.Released {
			delete(n.Owners, m.Alloc)
		}
	case peer.Launch:
		n.onLaunch(c, m)
	case effect.AddressFound:
		n.onAddress(c, m)
	case effect.AttributesFound:
		n.Attributes.onFound(c, m)
	case command.SetReported:
		setReported(c, m.Reported)
		c.ReplyNow()
	case command.SetMeta:
		onSetMeta(c, m)
	case command.Shutdown:
		c.SetShutdown(m)
		c.ReplyNow()
	case command.Flush:
		c.Reply(command.Reply{})
	case command.Command:
		n.onCommand(c, m)
	case effect.AllocsFound:
		n.Leftovers.onFound(c, m)
	case effect.ImagesFound:
		_, driver := c.Slot()
		n.Images[driver].onFound(c, m)
	case effect.Done:
		switch slot, key := c.Slot(); slot {
		case keeperSlot:
			n.onKeeperGone(c, m.Fault)
		case removeImageSlot:
			n.Images[key].onRemoved(c, m.Fault)
		default:
			n.Leftovers.onRemoved(c, m.Fault)
		}
	}
}

func (n *node) spawnChildren(c *loop.Context) {
	c.Spawn(consul.Kind, "")
	c.Spawn(vault.Kind, "")
	c.Spawn(drivers.Kind, "")
	c.Spawn(dependencies.Kind, "")
	if c.Node().Joined() {
		c.Spawn(cluster.Kind, "")
	}
	for _, name := range c.Records(jobPrefix) {
		c.Spawn(job.Kind, name)
		if r := new(runs); loop.Load(c, runsPrefix+name, r) {
			declareRuns(c, name, r)
		}
	}
}

func (n *node) Settle(c *loop.Context) {
	n.Leftovers.run(c)
	n.watchAddress(c)
	n.Attributes.run(c)
	n.watchKeeper(c)
	n.collectImages(c)
	n.Drain.run(c)
	for _, parent := range slices.Sorted(maps.Keys(n.ToPrune)) {
		n.purgeOldChildren(c, parent)
	}
	clear(n.ToPrune)
}

// onCommand refuses what only the node can check, and routes the rest to its job.
func (n *node) onCommand(c *loop.Context, m command.Command) {
	switch m.(type) {
	case command.Submit, command.Place, command.Revert, command.Scale, command.Dispatch, command.RetryFailed:
		if c.Shutdown().Mode != "" {
			c.Reply(command.Reply{Fault: effect.Fault{Kind: effect.Busy, Text: command.ErrClosed.Error()}, ShuttingDown: true})
			return
		}
	}
	if place, ok := m.(command.Place); ok {
		if owner, taken := n.Owners[place.Alloc.ID]; taken && owner != m.Target() {
			c.Refuse(effect.Busy, fmt.Sprintf("allocation %s belongs to job %q; choose another id", place.Alloc.ID, owner))
			return
		}
	}
	if cycle := n.cycle(c, m); cycle != "" {
		c.Refuse(effect.Fatal, cycle)
		return
	}
	n.route(c, m)
}

func (n *node) route(c *loop.Context, m command.Command) {
	name := job.Name(m.Target())
	switch m.(type) {
	case command.Submit, command.Place:
		loop.Save(c, jobPrefix+name, &jobRecord{})
	}
	if !loop.Load(c, jobPrefix+name, &jobRecord{}) {
		c.Refuse(effect.NotFound, fmt.Sprintf("there is no job %s", m.Target()))
		return
	}
	addr := c.Spawn(job.Kind, name)
	if _, ok := m.(command.Place); ok { // it is answered at once
		n.Usage.inform(c, addr)
	}
	c.Send(addr, m)
	if stop, ok := m.(command.StopJob); ok && stop.Purge {
		for _, child := range slices.Sorted(maps.Keys(n.Children[name])) {
			n.purge(c, n.Children[name][child].Key, stop.StopOptions)
		}
	}
}

func (n *node) purge(c *loop.Context, key messages.JobKey, options messages.StopOptions) {
	n.route(c, command.StopJob{ForJob: command.ForJob{Job: key}, StopOptions: options, Purge: true})
}
