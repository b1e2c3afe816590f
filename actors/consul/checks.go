package consul

import (
	"slices"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

const checksSlot loop.Slot = "checks"

// checks holds the states of the checks that somebody watches.
type checks struct {
	Watchers set[peer.Addr]
	At       messages.Time
	Failed   bool
	Status   map[string]messages.CheckStatus

	// RestartedAt is the last time at which Consul may have restarted.
	RestartedAt messages.Time
	Reconnects  int64
	// RunBy holds, for each check that does not pass, the time by which Consul must have run it.
	RunBy map[string]messages.Time
}

func (r *registrations) eachWatchedProbe(visit func(*service, messages.Probe)) {
	for _, addr := range r.Checks.Watchers.sorted() {
		for _, id := range r.Owners[addr].sorted() {
			if s := r.Services[id]; s.Want != nil {
				for _, p := range s.Want.Probes {
					visit(s, p)
				}
			}
		}
	}
}

func (r *registrations) pollChecks(c *loop.Context) {
	if len(r.Checks.Watchers) == 0 {
		r.Checks.Status, r.Checks.RunBy = nil, nil
		return
	}
	if !r.Down.OK() || c.Busy(checksSlot) || !c.Passed(r.Checks.At) {
		return
	}
	var ids []string
	r.eachWatchedProbe(func(_ *service, p messages.Probe) { ids = append(ids, p.ID) })
	r.Checks.At = c.Now().Add(peer.CheckPoll)
	c.Do(checksSlot, effect.ListChecks{IDs: ids})
}

func (r *registrations) onChecksFound(c *loop.Context, found effect.ChecksFound) {
	h := &r.Checks
	// A single failed request is ignored, so that it resets no health timer or failure count.
	if h.Failed = !found.OK() && !h.Failed; h.Failed {
		return
	}
	if found.Reconnects != h.Reconnects {
		h.Reconnects, h.RestartedAt = found.Reconnects, c.Now()
	}
	old, runBy := h.Status, h.RunBy
	h.Status, h.RunBy = map[string]messages.CheckStatus{}, map[string]messages.Time{}
	r.eachWatchedProbe(func(s *service, p messages.Probe) {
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
