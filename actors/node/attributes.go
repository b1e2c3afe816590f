package node

import (
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

const (
	attributesSlot loop.Slot = "attributes"
	attributesPoll           = 30 * time.Second
)

var attributesBackoff = loop.Backoff{First: 250 * time.Millisecond, Max: 5 * time.Second}

// attributes keeps up with what Consul, Vault and the drivers report, for as long as a job refers to it.
type attributes struct {
	Wanted map[peer.Addr][]string // the sources of each job that has any
	Retry  loop.Retry
}

func (a *attributes) onJobReport(job peer.Addr, m peer.JobReport) {
	if len(m.Sources) == 0 || m.DeadAt != 0 {
		delete(a.Wanted, job)
	} else if !slices.Equal(a.Wanted[job], m.Sources) {
		a.Wanted[job], a.Retry = m.Sources, loop.Retry{}
	}
}

func (a *attributes) run(c *loop.Context) {
	if len(a.Wanted) > 0 && a.Retry.Due(c, attributesSlot) {
		var sources []string
		for _, job := range slices.Sorted(maps.Keys(a.Wanted)) {
			sources = append(sources, a.Wanted[job]...)
		}
		slices.Sort(sources)
		c.Do(attributesSlot, effect.ReadAttributes{Sources: slices.Compact(sources)})
	}
}

func (a *attributes) onFound(c *loop.Context, m effect.AttributesFound) {
	if m.OK() {
		a.Retry = loop.Retry{At: c.Now().Add(attributesPoll)}
	} else {
		a.Retry.Fail(c, attributesBackoff)
	}
	setReported(c, m.Reported)
}

func setReported(c *loop.Context, reported messages.Reported) {
	if node := c.Node().WithReported(reported); !codec.Equal(node.Reported, c.Node().Reported) {
		c.SetNode(node)
	}
}
