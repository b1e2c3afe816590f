package cluster

import (
	"fmt"
	"maps"
	"time"

	"github.com/troupe/troupe/actors/alloc"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
)

const allocPrefix = "alloc/"

// A command normally takes effect within the step that sends it.
var commandBackoff = loop.Backoff{First: time.Second, Max: 30 * time.Second}

// allocRecord lasts until the servers have collected the allocation, even if the node has done so
// earlier. So work that is done is never started again, and its outcome is not lost.
type allocRecord struct {
	Job messages.JobKey
	// Listed is the highest generation that the servers have named, and Applied the latest that has been carried out.
	Listed, Applied uint64
	StopAfter       time.Duration `json:",omitempty"`
	Stopped         bool          `json:",omitempty"` // by the servers
	// Forgotten says that the servers may have lost it or never known it, and lasts until they list it. If they
	// lack it, it stops, but nobody has asked for its files to go.
	Forgotten bool `json:",omitempty"`
	// End is its last state, and Reported says that the servers have that.
	End      *effect.AllocUpdate `json:",omitempty"`
	Reported bool                `json:",omitempty"`
	// Unproven is the index of that report, until a list from there on names the allocation. The servers
	// also accept the report of one that they have lost.
	Unproven uint64 `json:",omitempty"`
	// Verdict is the latest that the servers have. Sent again, it could be taken for that of a later deployment.
	Verdict verdict `json:",omitzero"`
	// Services are the ids that the servers may have.
	Services []string `json:",omitempty"`
}

// entry is one allocation, as the servers and the node have it.
type entry struct {
	Record allocRecord

	Collected bool
	NamedAt   uint64  // the index of the latest list that had it
	Fetches   int     // in a row that have not brought it
	Next      *wanted // fetched, and not carried out yet
	Retry     loop.Retry
	Waiters   set // start once it has ended

	Status *messages.AllocStatus // nil while the node does not have it
	Tasks  map[string]messages.TaskStatus

	// Sent is the state that the servers have, and Sending the one that is on its way.
	Sent, Sending *report
	Services      allocServices
}

// wanted is a generation of an allocation.
type wanted struct {
	effect.ServerAlloc
	Job *messages.Job
	// RemoteIndex is that of the last answer about After[0], and Announced says that the wait for it has had an event.
	RemoteIndex uint64
	Announced   bool
	// Asked is the number of the last heartbeat before the latest question about After[0].
	// Refused are the heartbeats around one that the leader has refused.
	Asked   int
	Refused beats
}

// touch returns an allocation's entry, which it makes if need be, and has it looked at in the next Settle.
func (a *cluster) touch(id messages.AllocID) *entry {
	if a.Allocs[id] == nil {
		a.Allocs[id] = &entry{Tasks: map[string]messages.TaskStatus{}, Waiters: set{}}
	}
	a.Dirty[id] = true
	return a.Allocs[id]
}

func (a *cluster) touchAll() {
	for id := range a.Allocs { // in any order
		a.Dirty[id] = true
	}
}

func (a *cluster) onRemoved(id messages.AllocID) {
	if a.Allocs[id] != nil {
		a.touch(id).Status = nil
	}
}

// collectable reports whether the servers are known to have recorded the allocation's end. Only then
// can its absence mean that they have collected it, and delete its files.
func (r *allocRecord) collectable() bool { return r.Reported && r.Unproven == 0 && !r.Forgotten }

// active reports whether the node has the allocation, and is neither stopping it nor done with it.
func (e *entry) active() bool {
	return e.Status != nil && e.Status.Stop == "" && !e.Status.State.Final()
}

// onNode is true also for an allocation that gives no status because its job's actor is down.
func (e *entry) onNode(c *loop.Context, id messages.AllocID) bool {
	return e.Status != nil || e.Record.Job.ID != "" && e.Record.End == nil && c.Recorded(alloc.Kind)[string(id)]
}

// outdated reports whether the servers have something to say about the allocation that the node has not read.
func (e *entry) outdated(c *loop.Context) bool {
	return e.Next == nil && !e.Collected && e.Record.Listed != 0 && (e.Record.Listed > e.Record.Applied || e.active() && e.Status.Unconfirmed(c.Node()))
}

// send gives the node a command for the allocation, unless it has just had one.
func (e *entry) send(c *loop.Context, id messages.AllocID, cmd command.Command) {
	if slot := commandSlot.For(string(id)); !c.Busy(slot) {
		e.Retry.Fail(c, commandBackoff)
		c.At(slot, e.Retry.At)
		c.Send(c.Parent(), cmd)
	}
}

func (a *cluster) reconcile(c *loop.Context, id messages.AllocID, e *entry) {
	r, name := &e.Record, allocPrefix+string(id)
	if e.Status != nil {
		r.Job = e.Status.Placement.Job
	}
	if e.Next != nil && e.Next.Generation < r.Listed { // The servers have changed their mind while it waited.
		e.Next = nil
		c.Cancel(remoteSlot.For(string(id)))
	}
	ended := r.End != nil
	e.recordEnd(c, id)
	switch {
	case e.Collected:
		e.Next = nil
		c.Cancel(remoteSlot.For(string(id)))
		if e.onNode(c, id) && (r.collectable() || r.End == nil) {
			e.send(c, id, command.StopAlloc{ForJob: command.ForJob{Job: r.Job}, Alloc: id, Cause: "the servers no longer have it", Purge: r.collectable()})
		}
	case e.Next != nil && a.carryOut(c, id, e):
		a.finishGeneration(c, id, e)
	}
	if !ended && r.End != nil || e.Collected {
		maps.Copy(a.Dirty, e.Waiters)
		clear(e.Waiters)
	}
	a.Timed.mark(id, r.StopAfter > 0 && e.active())
	a.Fetch.Due.mark(id, e.outdated(c))
	a.Updates.Due.mark(id, e.nextReport(c) != nil)
	a.reconcileServices(c, id, e)

	if e.Collected && len(r.Services) == 0 && !a.Services.InFlight[id] && !e.onNode(c, id) {
		delete(a.Allocs, id)
		c.Cancel(commandSlot.For(string(id)))
		c.Delete(name)
	} else if r.Job.ID != "" || r.Listed != 0 {
		loop.Save(c, name, r)
	}
}

// carryOut works towards the fetched generation, and reports whether that is in force.
func (a *cluster) carryOut(c *loop.Context, id messages.AllocID, e *entry) (done bool) {
	r, next := &e.Record, e.Next
	if r.Stopped && next.Stop == "" { // A restored snapshot has undone the stop. The servers replace only what has failed.
		if r.Stopped = false; r.End != nil {
			end := *r.End
			end.State, end.Health, r.End = messages.AllocFailed, messages.Unhealthy, &end
		}
	}
	switch {
	case r.End != nil, e.Status != nil && !e.active() && (next.Stop == "" || !next.StopOptions.NoDelay || e.Status.StopOptions.NoDelay):
		return true
	case next.Stop != "" && !e.onNode(c, id): // It was stopped before the node had heard of it.
		r.End = &effect.AllocUpdate{ID: id, State: messages.AllocComplete, Reason: next.Stop}
		r.Stopped, r.Reported = true, over(next.State)
		return true
	case next.Stop != "":
		if next.Drained && !r.Stopped {
			c.After(drainSlot.For(string(id)), drainDelay)
		}
		r.Stopped = r.Stopped || e.Status == nil || e.active()
		e.send(c, id, command.StopAlloc{ForJob: command.ForJob{Job: r.Job}, StopOptions: next.StopOptions, Alloc: id, Cause: next.Stop})
	case e.Status != nil && e.Status.Generation >= next.Generation && !e.Status.Unconfirmed(c.Node()):
		return true
	case c.Shutdown().Mode == "" && (e.Status != nil || !a.awaitsOthers(c, id, e)):
		place := command.Place{Job: next.Job, Alloc: next.Assignment}
		if r.Job = next.Job.Key; e.Status != nil { // The node's is higher after a restored snapshot.
			place.Alloc.Generation = max(next.Generation, e.Status.Generation)
		}
		e.send(c, id, place)
	}
	return false
}

// over reports whether the servers hold an allocation in that state to have ended.
func over(state messages.AllocState) bool { return state.Final() || state == "lost" }

func (a *cluster) finishGeneration(c *loop.Context, id messages.AllocID, e *entry) {
	r, next := &e.Record, e.Next
	r.Applied, r.StopAfter, e.Next, e.Retry = next.Generation, next.StopAfter, nil, loop.Retry{}
	c.Cancel(commandSlot.For(string(id)))
	// The servers overwrite the state of an allocation whose node they have not heard from.
	if r.Reported = r.Reported && over(next.State); e.Sent != nil && e.Sent.Update.State != next.State {
		e.Sent = nil
	}
	if next.State == "unknown" {
		e.Sending, a.Updates.Awaited = nil, true
	}
}

// skip ends the wait for After[0].
func (w *wanted) skip() {
	w.After, w.RemoteIndex, w.Announced, w.Refused = w.After[1:], 0, false, beats{}
}

// awaitsOthers reports whether an allocation that this one replaces or evicts has yet to end.
func (a *cluster) awaitsOthers(c *loop.Context, id messages.AllocID, e *entry) bool {
	next := e.Next
	for len(next.After) > 0 {
		other := a.Allocs[next.After[0]]
		if other == nil || other.Record.End == nil && (!other.Collected || other.onNode(c, next.After[0])) {
			break
		}
		next.skip()
	}
	if len(next.After) == 0 {
		return false
	}
	other, where := next.After[0], ""
	if a.Allocs[other] != nil {
		a.Allocs[other].Waiters[id] = true
	} else if where = " on another node"; a.Contact.Ready && !c.Busy(remoteSlot.For(string(id))) && !c.Busy(commandSlot.For(string(id))) {
		next.Asked = a.Contact.Beats
		c.Do(remoteSlot.For(string(id)), effect.WatchRemoteAlloc{Alloc: other, Index: next.RemoteIndex})
	}
	if !next.Announced {
		next.Announced = true
		c.Notify(next.In(next.Job.Key).Event(c.Now(), messages.EventWaiting, fmt.Sprintf("it starts once allocation %s%s has ended", other.Short(), where)))
	}
	return true
}

func (a *cluster) onRemoteAlloc(c *loop.Context, id messages.AllocID, m effect.RemoteAllocFound) {
	e := a.touch(id)
	switch next := e.Next; {
	case next == nil || len(next.After) == 0:
	case m.Ended, m.Kind == effect.Denied && a.mayNotSee(next):
		next.skip()
		e.Retry = loop.Retry{}
	case m.OK() && m.Index > next.RemoteIndex:
		next.RemoteIndex = m.Index
	default:
		e.Retry.Fail(c, backoff)
		c.At(commandSlot.For(string(id)), e.Retry.At)
	}
}

// mayNotSee takes note of a refusal, and reports whether the servers will not show After[0] to this node, as some
// show it only its own allocations. They refuse in the same words if they do not know the node. So only a
// refusal by the leader counts, between two heartbeats that show that it knew the node all the while.
func (a *cluster) mayNotSee(next *wanted) bool {
	k := &a.Contact
	switch {
	case next.RemoteIndex != 0:
		next.RemoteIndex = 0
		return false
	case next.Refused.First < k.Known.First:
		next.Refused = beats{next.Asked, k.Beats + 1}
	case next.Refused.Last <= k.Known.Last:
		return true
	}
	k.HeartbeatAt = 0
	return false
}
