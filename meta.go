package troupe

import (
	"context"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/troupe/troupe/messages/command"
)

// SetMeta sets and unsets keys of the node's meta. The changes are stored, and take precedence
// over [Config.Meta] from then on. A joined node tells its servers.
//
// Templates that read a changed key are rendered again, and their change_mode applies. All else that
// runs goes on, even if its constraints no longer hold, and sees the new values at its next start.
func (n *Node) SetMeta(ctx context.Context, set map[string]string, unset ...string) error {
	for _, key := range slices.Sorted(maps.Keys(set)) {
		switch {
		case slices.ContainsFunc(strings.Split(key, "."), func(part string) bool { return !hclsyntax.ValidIdentifier(part) }):
			return errorf(ErrInvalid, "the meta key %.80q cannot be written as ${meta.KEY}; use names such as rack or disk.kind", key)
		case !utf8.ValidString(set[key]):
			return errorf(ErrInvalid, "the value of the meta key %.80q is not UTF-8", key)
		case slices.Contains(unset, key):
			return errorf(ErrInvalid, "the meta key %.80q is both set and unset", key)
		}
	}
	unset = slices.DeleteFunc(slices.Clone(unset), func(key string) bool { return !utf8.ValidString(key) }) // The journal holds only text.
	return n.do(ctx, command.SetMeta{Set: maps.Clone(set), Unset: unset})
}
