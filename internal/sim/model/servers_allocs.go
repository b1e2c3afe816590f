package model

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// The states that only the servers give to an allocation.
const (
	Lost    messages.AllocState = "lost"
	Unknown messages.AllocState = "unknown"
)

// catchUpTime is how long a server may wait to have the allocations that it is asked for.
const catchUpTime = 2 * time.Second

// ServerAlloc is an allocation in the servers' log. Its Health is the verdict that they hold.
type ServerAlloc struct {
	effect.ServerAlloc
	Job *messages.Job
	// Remote puts it on another node. Disconnect lets it outlast its node's silence, as Unknown.
	Remote, Disconnect bool

	// Report is the last that its node has sent.
	Report effect.AllocUpdate
	// DeployedIn is the generation in which it got its Deployment.
	DeployedIn uint64
	modified   uint64
}

// Over reports whether the servers hold the allocation to have ended.
func (a ServerAlloc) Over() bool { return a.State.Final() || a.State == Lost }

// Wanted reports whether the servers want it to run.
func (a ServerAlloc) Wanted() bool { return a.ID != "" && a.Stop == "" && !a.Over() }

// Sorted lists the allocations by their ids.
func (s *ServerState) Sorted() []ServerAlloc {
	return slices.SortedFunc(maps.Values(s.Allocs), func(a, b ServerAlloc) int { return cmp.Compare(a.ID, b.ID) })
}

// hasAlloc looks among those of the node.
func (s *ServerState) hasAlloc(matches func(ServerAlloc) bool) bool {
	return slices.ContainsFunc(s.Sorted(), func(a ServerAlloc) bool { return !a.Remote && matches(a) })
}

// Assign is one plan of a scheduler, which gives each of these allocations a new generation. There must be a leader.
func (c *Cluster) Assign(allocs ...ServerAlloc) {
	if len(allocs) == 0 {
		return
	}
	c.appendLog(func(state *ServerState) {
		for _, a := range allocs {
			if old, known := state.Allocs[a.ID]; !known || old.Deployment != a.Deployment {
				a.Health, a.DeployedIn = "", state.Index
			}
			a.Generation, a.modified, a.Spec, a.State = state.Index, state.Index, a.Job.Spec, cmp.Or(a.State, messages.AllocPending)
			state.Allocs[a.ID], state.AllocIndex = a, state.Index
		}
	})
}

// Collect deletes allocations, whatever their state, and leaves their services. There must be a leader.
func (c *Cluster) Collect(ids ...messages.AllocID) {
	if len(ids) == 0 {
		return
	}
	c.appendLog(func(state *ServerState) {
		for _, id := range ids {
			delete(state.Allocs, id)
		}
		state.AllocIndex = state.Index
	})
}

// PurgeJob stops a job's allocations. Nomad 1.11 deletes them instead, even while they run. There must be a leader.
func (c *Cluster) PurgeJob(key messages.JobKey) {
	var ids []messages.AllocID
	var stopped []ServerAlloc
	for _, a := range c.Nomad.State.Sorted() {
		if a.Job.Key != key {
			continue
		}
		if ids = append(ids, a.ID); a.Wanted() {
			a.Stop = "its job is purged"
			stopped = append(stopped, a)
		}
	}
	if c.Nomad.Old {
		c.Assign(stopped...)
	} else {
		c.Collect(ids...)
	}
}

// watchAllocs has the index of the node's newest allocation. It has that of all allocations if
// the node has none, or if one of them goes while the query is held.
func (m *Machine) watchAllocs(o *op, e effect.WatchAllocs) effect.Result {
	var seen *ServerState
	var list effect.AllocsListed
	return m.queryServer(o, e.Index, m.Nomad.WatchTime, func(state *ServerState) (effect.Result, uint64) {
		if state != seen {
			had := len(list.Allocs)
			seen, list = state, effect.AllocsListed{Allocs: map[messages.AllocID]uint64{}}
			for id, a := range state.Allocs { // in any order
				if !a.Remote && state.Node.Status != "" {
					list.Allocs[id], list.Index = a.Generation, max(list.Index, a.modified)
				}
			}
			if len(list.Allocs) < max(had, 1) {
				list.Index = state.AllocIndex
			}
		}
		return list, list.Index
	})
}

// fetchAllocs answers with nothing unless the server has them all, and one of them at the generation.
func (m *Machine) fetchAllocs(o *op, e effect.FetchAllocs) effect.Result {
	index := max(e.Generation, 1) - 1
	return m.queryServer(o, index, catchUpTime, func(state *ServerState) (effect.Result, uint64) {
		var fetched effect.AllocsFetched
		var newest uint64
		for _, id := range e.IDs {
			a, known := state.Allocs[id]
			if !known {
				return effect.AllocsFetched{}, state.AllocIndex
			}
			newest, fetched.Allocs = max(newest, a.modified), append(fetched.Allocs, a.sent())
			if a.Wanted() && !slices.Contains(fetched.Specs, a.Job) {
				fetched.Specs = append(fetched.Specs, a.Job)
			}
		}
		if newest <= index {
			return effect.AllocsFetched{}, state.AllocIndex
		}
		return fetched, newest
	})
}

// sent returns the allocation as the live world hands it to the actors.
func (a ServerAlloc) sent() effect.ServerAlloc {
	sent := a.ServerAlloc
	if a.Wanted() {
		sent.Health, sent.Decided, sent.HoldAfterReboot = "", true, true
		return sent
	}
	stop := messages.Assignment{ID: a.ID, Generation: a.Generation, Stop: "the servers have stopped it: " + a.Stop, StopOptions: a.StopOptions}
	if a.Stop == "" {
		stop.Stop = "the servers hold it to be " + string(a.State)
	}
	return effect.ServerAlloc{Assignment: stop, State: a.State, Drained: a.Drained}
}

func (m *Machine) watchRemoteAlloc(o *op, e effect.WatchRemoteAlloc) effect.Result {
	return m.queryServer(o, e.Index, m.Nomad.WatchTime, func(state *ServerState) (effect.Result, uint64) {
		a, known := state.Allocs[e.Alloc]
		index := cmp.Or(a.modified, state.AllocIndex)
		ended := !known || a.Over() || a.State == Unknown
		return effect.RemoteAllocFound{Ended: ended && index >= e.Index, Index: index}, index
	})
}

// updateAllocs guards no transition: whatever the node says replaces what the servers had.
func (m *Machine) updateAllocs(o *op, e effect.UpdateAllocs) effect.Result {
	return m.callLeader(o, func() effect.Result {
		if node := m.Nomad.State.Node; node.Status == "" {
			return e.Fail(fault(effect.Failed, "the node is not known"))
		} else if node.silent() {
			return e.Fail(fault(effect.Failed, "the node may not update allocations while it is "+string(node.Status)))
		}
		m.appendLog(func(state *ServerState) {
			state.Node.updated, state.AllocIndex = true, state.Index
			for _, update := range e.Allocs {
				a, known := state.Allocs[update.ID]
				if !known {
					continue
				}
				a.State, a.Health, a.Report, a.modified = update.State, cmp.Or(update.Health, a.Health), update, state.Index
				m.Nomad.Recorded[a.ID] = m.Nomad.Recorded[a.ID] || a.Over()
				if state.Allocs[a.ID] = a; a.Over() && !m.Nomad.Old {
					maps.DeleteFunc(state.Services, func(_ string, e messages.Endpoint) bool { return e.Placement.ID == a.ID })
				}
			}
		})
		return effect.AllocsUpdated{Index: m.Nomad.State.Index}
	})
}

func (m *Machine) syncServices(o *op, e effect.SyncServices) effect.Result {
	return m.callLeader(o, func() effect.Result {
		m.appendLog(func(state *ServerState) {
			for _, id := range e.Remove {
				delete(state.Services, id)
			}
			for _, endpoint := range e.Register {
				endpoint.Placement.ID = e.Alloc
				state.Services[endpoint.ID] = endpoint
			}
		})
		return effect.Done{}
	})
}
