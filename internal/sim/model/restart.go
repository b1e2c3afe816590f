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

// recovery is how far Consul has come since it last went down.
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
	c.reloadChecks(r.Down)
}

// served is what Consul answers now. It differs from the truth only after a restart.
func (w *World) served(q query) entry {
	c := &w.Consul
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
		return entry{exists: true, index: w.truth(q).index}
	}
	return w.truth(q)
}

func (c *Consul) table(catalog bool) *table {
	if catalog {
		return &c.catalog
	}
	return &c.kv
}

// loss compares a service's instances with those of the kept answer.
func (w *World) loss(q query, now entry) effect.Loss {
	kept := w.answers[q.id()]
	unchecked := w.Consul.recovery.outage == effect.LostUnchecked && w.truth(q).value != ""
	gone := func(instance string) bool {
		return instance != "" && !slices.Contains(strings.Split(now.value, ","), instance)
	}
	switch {
	case q.kind != serviceQuery:
	case kept == nil && (unchecked || w.Consul.DownInstances && w.Consul.recovery.outage != effect.LostAny):
		return effect.LostUnchecked
	case kept == nil || !slices.ContainsFunc(strings.Split(kept.value, ","), gone):
	case unchecked:
		return effect.LostUnchecked
	default:
		return effect.LostAny
	}
	return effect.NoLoss
}

// receive is what the agent does with an answer, from any source but Vault.
func (w *World) receive(q query, e effect.Fetch, now entry) effect.Fetched {
	old := w.answers[e.Dep]
	if e.Stale {
		return effect.Fetched{Rev: now.rev(), Index: now.index}
	}
	if e.Refuse.Covers(w.loss(q, now)) {
		refused := effect.Fetched{Index: now.index, Refused: true}
		if old != nil {
			refused.Rev = old.rev()
		} else if w.Consul.DownInstances {
			w.Consul.FirstAnswerRefusedAt = w.now
		}
		return refused
	}
	fetched := w.keep(e.Dep, now)
	if kept := w.answers[e.Dep]; kept != nil && now.rev() != w.truth(q).rev() {
		// An agent that has never had a better answer, or has not seen Consul go, cannot know that instances are missing.
		r := w.Consul.recovery
		evident := old != nil && old.value != "" && old.interruptedIn == r.count
		kept.misleading = r.partial || evident && w.now.Sub(r.began) < effect.CatalogPatience
	}
	return fetched
}

// Misleading reports whether an answer that the agent holds was untrue when Consul gave it, as the agent could have known.
func (w *World) Misleading(id effect.DepID, rev effect.Rev) bool {
	a := w.answers[id]
	return a != nil && a.misleading && a.rev() == rev
}
