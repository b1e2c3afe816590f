package model

import (
	"slices"
	"strings"
)

// table holds named values with Consul's index rules. The zero value is empty.
type table struct {
	entries map[string]entry // a deleted name stays, as a tombstone
	index   uint64           // of the last change
}

type entry struct {
	value  string
	exists bool
	index  uint64
}

func (t *table) set(name string, e entry) {
	if t.entries == nil {
		t.entries = map[string]entry{}
	}
	t.entries[name], t.index = e, e.index
}

// get gives a name that is not there the index of the whole table.
func (t *table) get(name string) (e entry, everSet bool) {
	e, everSet = t.entries[name]
	if !e.exists {
		e.index = max(t.index, 1)
	}
	return e, everSet
}

// list has the highest index below the prefix, or the table's if nothing ever was there.
func (t *table) list(prefix string) entry {
	var lines []string
	var index uint64
	for name, e := range t.entries {
		if rest, below := strings.CutPrefix(name, prefix); below {
			if index = max(index, e.index); e.exists {
				lines = append(lines, strings.TrimPrefix(rest, "/")+"="+e.value)
			}
		}
	}
	if index == 0 {
		index = max(t.index, 1)
	}
	slices.Sort(lines)
	return entry{strings.Join(lines, ","), true, index}
}

func (t *table) reset() {
	t.index = 1
	for name, e := range t.entries {
		e.index = 1
		t.entries[name] = e
	}
}
