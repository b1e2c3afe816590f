package api

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"sync"

	"github.com/troupe/troupe"
)

// keptRemovals is how many removed things a tracker remembers, for streams that resume.
const keptRemovals = 1024

// tracker gives indexes to things that have none of their own, by comparing them with what it has last read.
// It reads only when it is asked. That misses nothing that a client could know of, since clients learn of
// these things through it. The zero value is ready for use.
type tracker[T any] struct {
	mu      sync.Mutex
	present map[string]tracked[T]
	latest  history[T]
	// read is the node's index from before the last reading.
	read uint64
}

type tracked[T any] struct {
	key                      string
	value                    T
	createIndex, modifyIndex uint64
}

// history is shared with other readers, and must not be changed.
type history[T any] struct {
	present []tracked[T] // by key
	removed []tracked[T] // oldest first
	index   uint64       // of the last change
}

// current is refresh for things that change only with the node's index.
func (t *tracker[T]) current(node *troupe.Node, read func() (map[string]T, error)) (history[T], error) {
	t.mu.Lock()
	latest, fresh := t.latest, t.present != nil && t.read == node.Index()
	t.mu.Unlock()
	if fresh {
		return latest, nil
	}
	return t.refresh(node, read)
}

// refresh reads all the things, whoever asks. A change gets an index above any that was read before an earlier refresh.
func (t *tracker[T]) refresh(node *troupe.Node, read func() (map[string]T, error)) (history[T], error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	before := node.Index()
	values, err := read()
	if err != nil {
		return history[T]{}, err
	}
	if t.present == nil || !maps.EqualFunc(t.present, values, func(old tracked[T], value T) bool { return reflect.DeepEqual(old.value, value) }) {
		index := node.Index()
		if t.present != nil && index == t.read {
			index = node.AdvanceIndex()
		}
		t.record(values, index)
	}
	t.read = before
	return t.latest, nil
}

func (t *tracker[T]) record(values map[string]T, index uint64) {
	next := history[T]{index: index, removed: slices.DeleteFunc(slices.Clone(t.latest.removed), func(old tracked[T]) bool {
		_, back := values[old.key]
		return back
	})}
	for _, old := range t.latest.present {
		if _, stays := values[old.key]; !stays {
			old.modifyIndex = index
			next.removed = append(next.removed, old)
		}
	}
	// However many have gone at once, the open streams get them all.
	for len(next.removed) > keptRemovals && next.removed[0].modifyIndex < index {
		next.removed = next.removed[1:]
	}
	present := make(map[string]tracked[T], len(values))
	for _, key := range slices.Sorted(maps.Keys(values)) {
		item, known := t.present[key]
		if !known || !reflect.DeepEqual(item.value, values[key]) {
			item = tracked[T]{key, values[key], cmp.Or(item.createIndex, index), index}
		}
		present[key], next.present = item, append(next.present, item)
	}
	t.present, t.latest = present, next
}
