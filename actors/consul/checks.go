package consul

import (
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

const checksSlot loop.Slot = "checks"

// idlePollEach stretches peer.IdleCheckPoll on a node with very many checks, since an answer has them all.
const idlePollEach = 5 * time.Millisecond

// checks holds the states of the checks of all wanted services.
type checks struct {
	// Watchers are those who decide on checks, each with the first poll that it may count on.
	Watchers map[peer.Addr]int
	// Polls counts the requests, and Answered is the latest that has had an answer.
	Polls, Answered int
	PolledAt        messages.Time
	// Polling is set while some service is wanted. Count is how many checks they had at the latest poll, and Changed says that others are wanted since.
	Polling, Changed bool
	Count            int
	// Maintenance holds the services that are in Consul's maintenance mode, by themselves or with their node.
	Maintenance set[string]
	Found       effect.ChecksFound // the latest whole answer
	Failed      bool
	Status      map[string]messages.CheckStatus
	// RestartedAt is the last time at which Consul may have restarted.
	RestartedAt messages.Time
	Reconnects  int64
	// RunBy holds, for each check that does not pass, the time by which Consul must have run it.
	RunBy map[string]messages.Time
}

func (r *registrations) eachProbe(visit func(*service, messages.Probe)) {
	for _, id := range slices.Sorted(maps.Keys(r.Services)) {
		if s := r.Services[id]; s.Want != nil {
			for _, p := range s.Want.Probes {
				visit(s, p)
			}
		}
	}
}

// Consul has a critical check with such an id while its node, or one service, is in maintenance mode.
const (
	nodeMaintenance    = "_node_maintenance"
	serviceMaintenance = "_service_maintenance:"
)

func (r *registrations) maintenanceChecks() (ids []string) {
	for _, id := range slices.Sorted(maps.Keys(r.Services)) {
		if r.Services[id].Want != nil {
			ids = append(ids, serviceMaintenance+id)
		}
	}
	if len(ids) > 0 {
		ids = append(ids, nodeMaintenance)
	}
	return ids
}

func (r *registrations) recordMaintenance(found map[string]messages.CheckStatus) {
	old := r.Checks.Maintenance
	r.Checks.Maintenance = set[string]{}
	for id, s := range r.Services { // in any order
		in := found[nodeMaintenance] != "" || found[serviceMaintenance+id] != ""
		if in {
			r.Checks.Maintenance[id] = true
		}
		if in != old[id] {
			r.Dirty[s.Owner] = true
		}
	}
}

func (h *checks) setWatcher(addr peer.Addr, watches bool) {
	switch {
	case !watches:
		delete(h.Watchers, addr)
	case h.Watchers[addr] == 0:
		if len(h.Watchers) == 0 {
			h.PolledAt = 0
		}
		h.Watchers[addr] = h.Polls + 1
	}
}

func (h *checks) watchedBy(addr peer.Addr) bool {
	first := h.Watchers[addr]
	return first != 0 && first <= h.Answered
}

func (r *registrations) pollChecks(c *loop.Context) {
	h := &r.Checks
	interval := peer.CheckPoll
	if len(h.Watchers) == 0 {
		interval = max(peer.IdleCheckPoll, time.Duration(h.Count)*idlePollEach)
	}
	if !h.Polling && h.Changed && len(h.Watchers) == 0 { // A new service has no result yet, and its start has the node busy.
		h.Polling, h.PolledAt = true, c.Now()
	}
	if !h.Polling && !h.Changed || !r.Down.OK() || c.Busy(checksSlot) || !c.Passed(h.PolledAt.Add(interval)) {
		return
	}
	list := effect.ListChecks{Again: h.Found.Number}
	if h.Changed || list.Again == 0 {
		list = effect.ListChecks{}
		r.eachProbe(func(_ *service, p messages.Probe) { list.IDs = append(list.IDs, p.ID) })
		h.Count, h.Changed = len(list.IDs), false
		list.IDs = append(list.IDs, r.maintenanceChecks()...)
		if h.Polling = len(list.IDs) > 0; !h.Polling {
			h.Found, h.Status, h.RunBy, h.Maintenance = effect.ChecksFound{}, nil, nil, nil
			return
		}
	}
	h.Polls, h.PolledAt = h.Polls+1, c.Now()
	c.Do(checksSlot, list)
}

func (r *registrations) onChecksFound(c *loop.Context, found effect.ChecksFound) {
	h := &r.Checks
	if found.OK() && found.Number == h.Found.Number {
		found = h.Found
	}
	h.Found = found
	// A single failed request is ignored, so that it resets no health timer or failure count.
	if h.Failed = !found.OK() && !h.Failed; h.Failed {
		return
	}
	for addr, first := range h.Watchers { // in any order
		if first > h.Answered {
			r.Dirty[addr] = true
		}
	}
	h.Answered = h.Polls
	r.recordMaintenance(found.Checks)
	if found.Reconnects != h.Reconnects {
		h.Reconnects, h.RestartedAt = found.Reconnects, c.Now()
	}
	old, runBy := h.Status, h.RunBy
	h.Status, h.RunBy = map[string]messages.CheckStatus{}, map[string]messages.Time{}
	r.eachProbe(func(s *service, p messages.Probe) {
		status := found.Checks[p.ID]
		// A check is critical until its first run, which says nothing about the task. So its status
		// counts as unknown until Consul has had time to run it. Both signs of a restart are needed: a
		// restarted Consul can show the output of an old failure, and behind a proxy no connection is lost.
		if status != "" && status != messages.Passing {
			if h.RunBy[p.ID] = runBy[p.ID]; h.RunBy[p.ID] == 0 {
				since := h.RestartedAt
				if slices.Contains(found.MaybeUnchecked, p.ID) {
					since = c.Now()
				}
				h.RunBy[p.ID] = since.Add(maxTimeToPass(p.Check))
			}
			if c.Now() < max(h.RunBy[p.ID], s.Registered.Add(maxTimeToPass(p.Check))) {
				status = ""
			}
		}
		if h.Status[p.ID] = status; status != old[p.ID] {
			r.Dirty[s.Owner] = true
		}
	})
}

// forgetFailures is called after a registration. That resets the service's checks,
// so a status that was read in the meantime may be a false failure.
func (h *checks) forgetFailures(probes []messages.Probe) {
	for _, p := range probes {
		if h.Status[p.ID] != messages.Passing {
			delete(h.Status, p.ID)
		}
	}
}

// maxTimeToPass is the longest that Consul can take to mark a new, healthy check as passing.
func maxTimeToPass(check messages.Check) time.Duration {
	return time.Duration(max(check.SuccessBeforePassing, 1)) * (check.Interval + check.Timeout)
}
