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
	// RunBy holds, for each check that does not pass, when it is sure to have been run.
	RunBy map[string]messages.Time
}

func (k *catalog) eachWatchedProbe(visit func(*service, messages.Probe)) {
	for _, addr := range k.Checks.Watchers.sorted() {
		for _, id := range k.Owners[addr].IDs.sorted() {
			if s := k.Services[id]; s.Want != nil {
				for _, p := range s.Want.Probes {
					visit(s, p)
				}
			}
		}
	}
}

func (k *catalog) pollChecks(c *loop.Context) {
	if len(k.Checks.Watchers) == 0 {
		k.Checks.Status, k.Checks.RunBy = nil, nil
		return
	}
	if !k.Down.OK() || c.Busy(checksSlot) || !c.Passed(k.Checks.At) {
		return
	}
	var ids []string
	k.eachWatchedProbe(func(_ *service, p messages.Probe) { ids = append(ids, p.ID) })
	k.Checks.At = c.Now().Add(peer.CheckPoll)
	c.Do(checksSlot, effect.ListChecks{IDs: ids})
}

func (k *catalog) onChecksFound(c *loop.Context, found effect.ChecksFound) {
	h := &k.Checks
	// One failed reading must not start every count of health or failure afresh.
	if h.Failed = !found.OK() && !h.Failed; h.Failed {
		return
	}
	if found.Reconnects != h.Reconnects {
		h.Reconnects, h.RestartedAt = found.Reconnects, c.Now()
	}
	old, runBy := h.Status, h.RunBy
	h.Status, h.RunBy = map[string]messages.CheckStatus{}, map[string]messages.Time{}
	k.eachWatchedProbe(func(s *service, p messages.Probe) {
		status := found.Checks[p.ID]
		// A check is critical until its first run, which is no news of the task. A restarted
		// Consul can show one with the output of an old failure, and a restart behind a proxy may
		// show in nothing but the output. Either sign only puts the verdict off.
		if status != "" && status != messages.Passing {
			if h.RunBy[p.ID] = runBy[p.ID]; h.RunBy[p.ID] == 0 {
				since := h.RestartedAt
				if slices.Contains(found.MaybeUnchecked, p.ID) {
					since = c.Now()
				}
				h.RunBy[p.ID] = since.Add(firstVerdict(p.Check))
			}
			if c.Now() < max(h.RunBy[p.ID], s.Registered.Add(firstVerdict(p.Check))) {
				status = ""
			}
		}
		if h.Status[p.ID] = status; status != old[p.ID] {
			k.Stirred[s.Owner] = true
		}
	})
}

// forgetFailures follows a registration, which resets its checks: a reading that was
// made while it was under way may have seen that.
func (h *checks) forgetFailures(probes []messages.Probe) {
	for _, p := range probes {
		if h.Status[p.ID] != messages.Passing {
			delete(h.Status, p.ID)
		}
	}
}

// firstVerdict is the longest that Consul takes to find a new check passing.
func firstVerdict(check messages.Check) time.Duration {
	return time.Duration(max(check.SuccessBeforePassing, 1)) * (check.Interval + check.Timeout)
}
