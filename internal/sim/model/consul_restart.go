package model

import (
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// Restart is how long each stage lasts of a restart in which Consul keeps its data.
type Restart struct {
	Down time.Duration
	// Replay: the server applies its log from the start. Only consistent reads wait for that.
	Replay time.Duration
	// Absent, then Unchecked: the catalog lists no instance of any service, first because
	// the agent has not synced, and then because it has not run their checks.
	Absent, Unchecked time.Duration
}

// recovery is the state of Consul's restart since it last went down.
type recovery struct {
	count   int  // of the times that it went down
	partial bool // the log is being replayed
	applied uint64
	began   messages.Time
	// outage says why the catalog lists no instances, and is NoLoss when it does.
	outage effect.Loss
}

// write is one entry of the servers' log.
type write struct {
	catalog bool
	name    string
	entry
}

// RestartConsulWithData restarts Consul from its disk. A later restart or outage cuts the stages short.
func (c *Cluster) RestartConsulWithData(r Restart) {
	consul := &c.Consul
	c.SetConsul(Down)
	count, at := consul.recovery.count, time.Duration(0)
	then := func(d time.Duration, stage func()) {
		at += d
		c.After(at, func() {
			if consul.recovery.count == count {
				stage()
				c.wakeAll()
			}
		})
	}
	consul.recovery = recovery{count: count, partial: true, began: c.now, outage: effect.LostAny}
	then(r.Down, func() { c.SetConsul(Up) })
	const steps = 4
	for step := range uint64(steps) {
		then(r.Replay/(steps+1), func() {
			consul.recovery.applied = consul.logStart + (consul.index-consul.logStart)*step/steps
		})
	}
	then(r.Replay/(steps+1), func() { consul.recovery.partial = false })
	for i, d := range []time.Duration{r.Absent, r.Unchecked} {
		then(d, func() {
			consul.recovery.outage = []effect.Loss{effect.LostUnchecked, effect.NoLoss}[i]
			consul.index++
			consul.catalog.index = consul.index
		})
	}
	for _, machine := range c.machines {
		machine.reloadChecks(r.Down)
	}
}

// served is what Consul answers now. It differs from currentValue only during a restart.
func (m *Machine) served(q query) entry {
	c := &m.Consul
	switch {
	case q.kind.source() != effect.FromConsul:
	case c.recovery.partial && c.recovery.applied == 0:
		return entry{exists: q.kind != keyQuery, index: 1}
	case c.recovery.partial:
		kv, catalog := c.kv, c.catalog
		defer func() { c.kv, c.catalog = kv, catalog }()
		c.kv, c.catalog = table{index: c.logStart}, table{index: c.logStart}
		for _, e := range c.log {
			if e.index <= c.recovery.applied {
				c.table(e.catalog).set(e.name, e.entry)
			}
		}
	case q.kind == serviceQuery && c.recovery.outage != effect.NoLoss:
		return entry{exists: true, index: m.currentValue(q).index}
	}
	return m.currentValue(q)
}

func (c *Consul) table(catalog bool) *table {
	if catalog {
		return &c.catalog
	}
	return &c.kv
}

// loss compares a service's instances with those of the agent's previous answer.
func (m *Machine) loss(q query, now entry) effect.Loss {
	kept := m.answers[q.id()]
	unchecked := m.Consul.recovery.outage == effect.LostUnchecked && m.currentValue(q).value != ""
	gone := func(instance string) bool {
		return instance != "" && !slices.Contains(strings.Split(now.value, ","), instance)
	}
	switch {
	case q.kind != serviceQuery:
	case kept == nil && (unchecked || m.Consul.DownInstances && m.Consul.recovery.outage != effect.LostAny):
		return effect.LostUnchecked
	case kept == nil || !slices.ContainsFunc(strings.Split(kept.value, ","), gone):
	case unchecked:
		return effect.LostUnchecked
	default:
		return effect.LostAny
	}
	return effect.NoLoss
}

// receive stores or refuses an answer from any source but Vault, as the agent does.
func (m *Machine) receive(q query, e effect.Fetch, now entry) effect.Fetched {
	old := m.answers[e.Dep]
	if e.Stale {
		return effect.Fetched{Rev: now.rev(), Index: now.index}
	}
	if e.Refuse.Includes(m.loss(q, now)) {
		refused := effect.Fetched{Index: now.index, Refused: true}
		if old != nil {
			refused.Rev = old.rev()
		} else if m.Consul.DownInstances {
			m.Consul.FirstAnswerRefusedAt = m.now
		}
		return refused
	}
	fetched := m.keep(e.Dep, now)
	if kept := m.answers[e.Dep]; kept != nil && now.rev() != m.currentValue(q).rev() {
		// An agent that has never had a better answer, or has not seen Consul go, cannot know that instances are missing.
		r := m.Consul.recovery
		detectable := old != nil && old.value != "" && old.interruptedIn == r.count
		kept.misleading = r.partial || detectable && m.now.Sub(r.began) < effect.CatalogCheckGrace
	}
	return fetched
}

// Misleading reports whether the agent has accepted a false answer from a restarting Consul that it could have detected.
func (m *Machine) Misleading(id effect.DepID, rev effect.Rev) bool {
	a := m.answers[id]
	return a != nil && a.misleading && a.rev() == rev
}
