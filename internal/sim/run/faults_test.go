package run

import (
	"slices"
	"testing"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/messages/effect"
)

func TestSeedsCanFailEveryEffect(t *testing.T) {
	// Faults of their own reach these: disk errors, a flushed firewall, a broken listener and a lack of descriptors.
	listed := map[string]bool{"Commit": true, "WatchNetwork": true, "WatchSocket": true, "CheckStart": true, "CheckNode": true}
	for _, family := range slices.Concat(fallible, fallibleWhenJoined) {
		for _, entry := range family {
			listed[entry.effect] = true
		}
	}
	for _, e := range effect.All() {
		if !listed[codec.Name(e)] {
			t.Errorf("no seed fails a %s; add it to fallible", codec.Name(e))
		}
	}
}
