package node

import (
	"fmt"
	"maps"
	"slices"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
)

const (
	metaRecord = "meta"
	// maxMetaSize limits the keys and values that are set. They go into every registration, and to every template.
	maxMetaSize = 64 << 10
)

// loadMeta must come before any child is spawned, or a template would be rendered with the configured meta.
func loadMeta(c *loop.Context) {
	var changes messages.MetaChanges
	loop.Load(c, metaRecord, &changes)
	applyMeta(c, changes)
}

func onSetMeta(c *loop.Context, m command.SetMeta) {
	old, next := c.Node().MetaChanges, messages.MetaChanges{Set: map[string]string{}}
	maps.Copy(next.Set, old.Set)
	maps.Copy(next.Set, m.Set)
	for _, key := range m.Unset {
		delete(next.Set, key)
	}
	// Only a configured key has to be remembered as unset.
	for _, key := range slices.Sorted(maps.Keys(c.Node().ConfiguredMeta())) {
		if _, set := next.Set[key]; !set && (slices.Contains(old.Unset, key) || slices.Contains(m.Unset, key)) {
			next.Unset = append(next.Unset, key)
		}
	}
	size := 0
	for key, value := range next.Set { // in any order
		size += len(key) + len(value)
	}
	if size > maxMetaSize {
		c.Refuse(effect.Fatal, fmt.Sprintf("the meta that is set on the node would be %d bytes, and the limit is %d; unset some keys", size, maxMetaSize))
		return
	}
	loop.Save(c, metaRecord, &next)
	applyMeta(c, next)
	c.Reply(command.Reply{})
}

// applyMeta tells the world too, which gets a step's notices before its effects.
func applyMeta(c *loop.Context, changes messages.MetaChanges) {
	if !codec.Equal(changes, c.Node().MetaChanges) {
		c.SetNode(c.Node().WithMeta(changes))
		c.Notify(changes)
	}
}
