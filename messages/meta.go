package messages

import (
	"maps"
	"slices"
)

// MetaChanges are laid over a node's configured meta. They are published whenever they differ from the last.
type MetaChanges struct {
	notice
	Set   map[string]string `json:",omitempty"`
	Unset []string          `json:",omitempty"`
}

// Empty reports whether there are no changes.
func (c MetaChanges) Empty() bool { return len(c.Set)+len(c.Unset) == 0 }

// ConfiguredMeta returns the node's meta without its MetaChanges.
func (n Node) ConfiguredMeta() map[string]string {
	if n.MetaChanges.Empty() {
		return n.Meta
	}
	return n.BaseMeta
}

// WithMeta returns the node with these changes in place of its earlier ones. The receiver stays as it is.
func (n Node) WithMeta(changes MetaChanges) Node {
	base, meta := n.ConfiguredMeta(), map[string]string{}
	maps.Copy(meta, base)
	maps.Copy(meta, changes.Set)
	maps.DeleteFunc(meta, func(key, _ string) bool { return slices.Contains(changes.Unset, key) })
	n.Meta, n.BaseMeta, n.MetaChanges = meta, base, changes
	return n
}
