package cluster

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

const (
	driverPrefix = "driver."
	sourcePoll   = 30 * time.Second
)

// A source that is down may be one that this machine does not have at all.
var sourceBackoff = loop.Backoff{First: time.Second, Max: sourcePoll}

// source is the bridge, Consul, Vault or a driver. The servers schedule by what they report, so all are asked, whatever the jobs name.
type source struct {
	Asked   bool
	Trouble string
	Retry   loop.Retry
}

func (a *cluster) addSources(c *loop.Context) {
	a.Sources["bridge"], a.Sources["consul"], a.Sources["vault"] = new(source), new(source), new(source)
	for name := range c.Node().Drivers { // in any order
		a.Sources[driverPrefix+name] = new(source)
	}
}

// readFacts returns the node's registration, or false until every source has been asked.
func (a *cluster) readFacts(c *loop.Context) (facts effect.RegisterNode, complete bool) {
	facts, complete = effect.RegisterNode{Node: *c.Node(), Unhealthy: maps.Clone(a.Drivers.Trouble)}, true
	for _, name := range slices.Sorted(maps.Keys(a.Sources)) {
		s := a.Sources[name]
		if slot := sourceSlot.For(name); s.Retry.Due(c, slot) {
			c.Do(slot, effect.ReadAttributes{Sources: []string{name}})
		}
		if driver, ok := strings.CutPrefix(name, driverPrefix); ok && s.Trouble != "" {
			if facts.Unhealthy == nil {
				facts.Unhealthy = map[string]string{}
			}
			facts.Unhealthy[driver] = cmp.Or(facts.Unhealthy[driver], s.Trouble)
		}
		complete = complete && s.Asked
	}
	return facts, complete
}

func (a *cluster) onAttributes(c *loop.Context, m effect.AttributesFound) {
	_, name := c.Slot()
	s := a.Sources[name]
	if !m.OK() {
		if !s.Asked || s.Retry.Failures > 0 { // One slow answer does not make a driver unhealthy.
			s.Trouble = cmp.Or(s.Trouble, m.Text) // another wording is not worth a registration
		}
		s.Asked = true
		s.Retry.Fail(c, sourceBackoff)
		return
	}
	s.Asked, s.Trouble, s.Retry = true, "", loop.Retry{At: c.Now().Add(sourcePoll)}
	if found, ok := m.Reported[name]; ok && !codec.Equal(found, c.Node().Reported[name]) {
		c.SetNode(c.Node().WithReported(messages.Reported{name: found}))
	}
}
