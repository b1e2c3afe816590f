package loop

import (
	"cmp"
	"slices"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/messages/peer"
)

// declarations holds, by receiver and then by sender, the messages that actors have
// declared: the latest of each type.
type declarations map[peer.Addr]map[peer.Addr][]peer.Message

// declare reports whether the message differs from the last.
func (s declarations) declare(from, to peer.Addr, m peer.Message) bool {
	if s[to] == nil {
		s[to] = map[peer.Addr][]peer.Message{}
	}
	list := s[to][from]
	for i, old := range list {
		if codec.Name(old) == codec.Name(m) {
			list[i] = m
			return !codec.Equal(old, m)
		}
	}
	s[to][from] = append(list, m)
	return true
}

// to lists what was declared to a receiver, in a fixed order that puts the messages of its
// parent, and of other actors in its job, before those of the shared services.
func (s declarations) to(to peer.Addr) []envelope {
	var all []envelope
	for from, list := range s[to] {
		for _, m := range list {
			all = append(all, envelope{from: from, message: m})
		}
	}
	slices.SortStableFunc(all, func(a, b envelope) int {
		return cmp.Or(cmp.Compare(len(b.from), len(a.from)), cmp.Compare(a.from, b.from))
	})
	return all
}
