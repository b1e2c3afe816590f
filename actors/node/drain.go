package node

import (
	"cmp"
	"fmt"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/peer"
)

// These bound the parts of a shutdown that its caller does not.
const (
	killTimeout   = 10 * time.Second // for killed tasks to be gone
	serverTimeout = 15 * time.Second // for Consul and Vault, while they answer
	outageTimeout = 2 * time.Second  // and once they do not, or the shutdown is forced
)

// drain follows a shutdown to its end: first the tasks stop, and then their services and
// tokens are removed. Jobs and allocations stop by themselves when they see c.Shutdown.
type drain struct {
	Remaining              map[peer.Addr]int // by job, the allocations that have yet to stop; never 0
	Consul, Vault, Cluster peer.ServerReport

	Killed    int
	KillBy    messages.Time
	ServersBy messages.Time
	Done      bool
}

func (d *drain) remaining() (total int) {
	for _, count := range d.Remaining { // in any order
		total += count
	}
	return total
}

func (d *drain) onJobReport(job peer.Addr, remaining int) {
	if d.Remaining[job] = remaining; remaining == 0 {
		delete(d.Remaining, job)
	}
}

// onGone waits for a job whose actor is down until it is back, as its tasks may still run.
func (d *drain) onGone(child peer.Addr) {
	if !child.Shared() {
		d.Remaining[child] = max(d.Remaining[child], 1)
	}
}

func (d *drain) onServerReport(from peer.Addr, report peer.ServerReport) {
	switch from {
	case peer.ConsulAddr:
		d.Consul = report
	case peer.VaultAddr:
		d.Vault = report
	default:
		d.Cluster = report
	}
}

func (d *drain) run(c *loop.Context) {
	switch shutdown := c.Shutdown(); {
	case shutdown.Mode == "" || d.Done:
	case shutdown.Mode == command.LeaveTasks:
		d.finish(c, 0)
	case len(d.Remaining) == 0:
		d.awaitServers(c, shutdown.Force)
	case shutdown.Force:
		if d.KillBy == 0 {
			d.Killed, d.KillBy = d.remaining(), c.Now().Add(killTimeout)
		}
		if c.Passed(d.KillBy) {
			d.finish(c, d.remaining())
		}
	}
}

// awaitServers waits for deregistrations and revocations, but not long for a server that is down.
func (d *drain) awaitServers(c *loop.Context, forced bool) {
	if d.Consul.Pending+d.Vault.Pending+d.Cluster.Pending == 0 {
		d.finish(c, 0)
		return
	}
	d.ServersBy = cmp.Or(d.ServersBy, c.Now().Add(serverTimeout))
	working := func(r peer.ServerReport) bool { return r.Pending > 0 && r.Trouble == "" }
	if forced || !working(d.Consul) && !working(d.Vault) && !working(d.Cluster) {
		d.ServersBy = min(d.ServersBy, c.Now().Add(outageTimeout))
	}
	if !c.Passed(d.ServersBy) {
		return
	}
	if d.Consul.Pending+d.Vault.Pending > 0 { // Nomad's servers notice by themselves that a node is gone.
		c.Notify(messages.Event{At: c.Now(), Type: messages.EventWarning, Text: fmt.Sprintf(
			"some services or tokens could not be removed (%d in Consul, %d in Vault: %s); if the data directory is kept, the next node on it removes them",
			d.Consul.Pending, d.Vault.Pending, cmp.Or(d.Consul.Trouble, d.Vault.Trouble, "no answer in time"))})
	}
	d.finish(c, 0)
}

func (d *drain) finish(c *loop.Context, remaining int) {
	d.Done = true
	c.Notify(command.ShutdownDone{Killed: d.Killed, Remaining: remaining})
}
