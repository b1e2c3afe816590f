package api

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	nomad "github.com/hashicorp/nomad/api"
)

// The types of a diff.
const (
	same    = "None"
	added   = "Added"
	deleted = "Deleted"
	edited  = "Edited"
)

// block is a part of a job as a diff sees it: fields as text, and more blocks.
type block struct {
	fields map[string]string
	blocks map[blockID]*block
	counts map[blockID]int // of the blocks of each kind and name
}

// blockID pairs a block with its counterpart in another version.
type blockID struct {
	kind, name string
	repeat     int // counts the earlier blocks of this kind and name
}

// nameFields tell blocks of one kind apart. The first that a block has is its name.
var nameFields = []string{"Name", "Label", "DestPath", "DestinationName", "LTarget", "GetterSource", "Destination", "Path"}

// stateFields are a job's fields that the agent sets, and that no job file has.
var stateFields = []string{"Stop", "Status", "StatusDescription", "Stable", "Version", "SubmitTime", "CreateIndex", "ModifyIndex", "JobModifyIndex"}

// diffJobs lists what differs, and every group and task. The old job may be nil.
// It walks the types of package api, so a field that they gain is covered too.
func diffJobs(old, job *nomad.Job) *nomad.JobDiff {
	from, to := jobBlock(old), jobBlock(job)
	diff := &nomad.JobDiff{ID: valueOf(job.ID)}
	changed := false
	pair(from, to, "TaskGroup", func(name string, from, to *block) {
		group, tasksChanged := &nomad.TaskGroupDiff{Name: name}, false
		pair(from, to, "Task", func(name string, from, to *block) {
			own := diffBlocks("", from, to)
			group.Tasks = append(group.Tasks, &nomad.TaskDiff{Type: own.Type, Name: name, Fields: own.Fields, Objects: own.Objects})
			tasksChanged = tasksChanged || own.Type != same
		})
		own := diffBlocks("", from, to)
		group.Type, group.Fields, group.Objects = typeWithChildren(own.Type, tasksChanged), own.Fields, own.Objects
		diff.TaskGroups, changed = append(diff.TaskGroups, group), changed || group.Type != same
	})
	own := diffBlocks("", from, to)
	diff.Type, diff.Fields, diff.Objects = typeWithChildren(own.Type, changed), own.Fields, own.Objects
	return diff
}

func typeWithChildren(own string, partChanged bool) string {
	if own == same && partChanged {
		return edited
	}
	return own
}

// pair takes the blocks of one kind out of both sides, and visits them by name. Either may be nil.
func pair(from, to *block, kind string, visit func(name string, from, to *block)) {
	for _, id := range blockIDs(from, to) {
		if id.kind != kind {
			continue
		}
		var sides [2]*block
		for i, parent := range []*block{from, to} {
			if sides[i] = valueOf(parent).blocks[id]; sides[i] != nil {
				delete(parent.blocks, id)
				delete(sides[i].fields, "Name")
			}
		}
		visit(id.name, sides[0], sides[1])
	}
}

func blockIDs(from, to *block) []blockID {
	return union(valueOf(from).blocks, valueOf(to).blocks, func(a, b blockID) int {
		return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.name, b.name), a.repeat-b.repeat)
	})
}

func union[K comparable, V any](a, b map[K]V, order func(K, K) int) []K {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.SortFunc(keys, order)
	return slices.Compact(keys)
}

func diffBlocks(kind string, from, to *block) *nomad.ObjectDiff {
	diff := &nomad.ObjectDiff{Name: kind}
	a, b := valueOf(from), valueOf(to)
	for _, name := range union(a.fields, b.fields, strings.Compare) {
		old, had := a.fields[name]
		value, has := b.fields[name]
		if change := changeOf(had, has, old != value); change != same {
			diff.Fields = append(diff.Fields, &nomad.FieldDiff{Type: change, Name: name, Old: old, New: value})
		}
	}
	for _, id := range blockIDs(from, to) {
		inner := diffBlocks(id.kind, a.blocks[id], b.blocks[id])
		if inner.Type == edited && id.name != "" { // It must say which of its kind it is.
			inner.Fields = slices.Insert(inner.Fields, 0, &nomad.FieldDiff{Type: same, Name: b.blocks[id].nameField(), Old: id.name, New: id.name})
		}
		if inner.Type != same {
			diff.Objects = append(diff.Objects, inner)
		}
	}
	diff.Type = changeOf(from != nil, to != nil, len(diff.Fields)+len(diff.Objects) > 0)
	return diff
}

func changeOf(had, has, differs bool) string {
	switch {
	case !had:
		return added
	case !has:
		return deleted
	case differs:
		return edited
	default:
		return same
	}
}

func jobBlock(job *nomad.Job) *block {
	if job == nil {
		return nil
	}
	b := newBlock(reflect.ValueOf(*job))
	for _, name := range stateFields {
		delete(b.fields, name)
	}
	return b
}

func newBlock(v reflect.Value) *block {
	b := &block{fields: map[string]string{}, blocks: map[blockID]*block{}, counts: map[blockID]int{}}
	if v.Kind() == reflect.Map {
		for key, value := range v.Seq2() {
			b.add(key.String(), value)
		}
		return b
	}
	for field, value := range v.Fields() {
		switch {
		case !field.IsExported() || reflect.Indirect(value).Kind() == reflect.String && reflect.Indirect(value).IsZero():
		case field.Type == reflect.TypeFor[[]byte](): // A payload is no part of a job file.
		case field.Name == "Config" && value.Kind() == reflect.Map && value.Len() > 0:
			b.nest(field.Name, newBlock(value))
		default:
			b.add(field.Name, value)
		}
	}
	return b
}

// add takes a value of any shape. Lists and maps of plain values become fields, such as Env[PORT].
func (b *block) add(name string, v reflect.Value) {
	switch v.Kind() {
	case reflect.Invalid:
	case reflect.Pointer, reflect.Interface:
		b.add(name, v.Elem())
	case reflect.Struct:
		kind, _, _ := strings.Cut(name, "[")
		if kind != name { // One of several.
			kind = strings.TrimSuffix(strings.Replace(kind, "ities", "ity", 1), "s")
		}
		b.nest(kind, newBlock(v))
	case reflect.Slice:
		for i := range v.Len() {
			b.add(fmt.Sprintf("%s[%d]", name, i), v.Index(i))
		}
	case reflect.Map:
		for key, value := range v.Seq2() {
			b.add(fmt.Sprintf("%s[%s]", name, key), value)
		}
	case reflect.Float64: // A whole number that has been through JSON must look as it did before.
		b.fields[name] = strconv.FormatFloat(v.Float(), 'f', -1, 64)
	default:
		b.fields[name] = fmt.Sprint(v)
	}
}

func (b *block) nest(kind string, inner *block) {
	id := blockID{kind: kind, name: inner.fields[inner.nameField()]}
	b.blocks[blockID{id.kind, id.name, b.counts[id]}] = inner
	b.counts[id]++
}

func (b *block) nameField() string {
	for _, field := range nameFields {
		if b.fields[field] != "" {
			return field
		}
	}
	return ""
}
