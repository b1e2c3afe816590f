package check

import (
	"bytes"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/messages/effect"
)

// Moved records that the next agent starts on another machine, from a backup. Call it after Crashed.
func (c *Checker) Moved(withData bool) {
	c.leftBehind = nil
	records := c.world.Records()
	for _, id := range c.allocIDs() {
		a := c.allocs[id]
		if a.leftBehind = slices.ContainsFunc(records, func(r effect.Record) bool { return strings.HasSuffix(r.Key, "#alloc/"+string(id)) }); a.leftBehind {
			c.leftBehind = append(c.leftBehind, a)
		}
		if a.heldAt = 0; !withData {
			a.data = 0
		}
	}
	if clear(c.outages); !withData {
		clear(c.sticky)
	}
}

// checkLeftBehind fails an effect on an allocation of the node that this one was restored from. That node may still run
// it, so its processes, ports, services and tokens are not this one's. Only its directory here may be read and deleted.
func (c *Checker) checkLeftBehind(eff effect.Effect) {
	if len(c.leftBehind) == 0 {
		return
	}
	about := eff
	switch e := eff.(type) {
	case effect.Commit, effect.RemoveAlloc:
		return
	case effect.ReleaseAlloc: // A listing from before its removal makes it seem a leftover. A removal includes a release.
		if a := c.allocs[e.Alloc]; a != nil && a.removed {
			return
		}
	case effect.InheritData:
		about = effect.InheritData{Alloc: e.Alloc}
	case effect.Render: // A failed task finds out which values could correct it.
		writes := false
		for _, t := range e.Templates {
			writes = writes || t.Write != effect.WriteNever
		}
		if !writes {
			return
		}
	}
	encoded := codec.Marshal(about)
	for _, a := range c.leftBehind {
		named := bytes.Contains(encoded, codec.Marshal(a.id)) || bytes.Contains(encoded, []byte(a.servicePrefix))
		if named && c.allocs[a.id] == a { // A scheduler may use the id of a removed one again.
			c.Fail("restored", "the node asks for %s for allocation %s, which stayed on another machine", codec.Name(eff), a.id)
		}
	}
}
