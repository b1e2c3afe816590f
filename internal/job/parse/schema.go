package parse

import (
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/nomad/api"
)

// Field is a key or block of a struct in package api, as its hcl tag describes it.
type Field struct {
	Name     string
	Index    []int
	Type     reflect.Type
	Block    bool
	Required bool
}

// schema is what a block may hold.
type schema struct {
	fields       []Field
	byName       map[string]Field
	keys, blocks []string
	label        []int // index of the field for the label, if the block has one
}

var schemas sync.Map // reflect.Type to *schema

// Fields returns the keys and blocks of a struct type. The result must not be changed.
func Fields(t reflect.Type) []Field { return schemaOf(t).fields }

func schemaOf(t reflect.Type) *schema {
	cached, _ := schemas.Load(t)
	if s, ok := cached.(*schema); ok {
		return s
	}
	s := &schema{byName: map[string]Field{}}
	for _, f := range reflect.VisibleFields(t) {
		tag, ok := f.Tag.Lookup("hcl")
		name, kind, _ := strings.Cut(tag, ",")
		switch {
		case !ok:
			continue
		case kind == "label":
			s.label = f.Index
			continue
		case kind == "block":
			s.blocks = append(s.blocks, name)
		case kind == "optional" || kind == "":
			s.keys = append(s.keys, name)
		default:
			continue
		}
		field := Field{Name: name, Index: f.Index, Type: f.Type, Block: kind == "block", Required: kind == "" && f.Type.Kind() != reflect.Pointer}
		s.fields = append(s.fields, field)
		s.byName[name] = field
	}
	schemas.Store(t, s)
	return s
}

// homesOf lists, sorted, the kinds of block other than this one that have a key or block of a name.
func (p *parser) homesOf(name, kind string) []string {
	if p.homes == nil {
		p.homes = map[string][]string{}
		p.noteHomes("job", reflect.TypeFor[api.Job]())
	}
	return slices.DeleteFunc(slices.Sorted(slices.Values(p.homes[name])), func(home string) bool { return home == kind })
}

func (p *parser) noteHomes(kind string, t reflect.Type) {
	for _, f := range Fields(t) {
		if slices.Contains(p.homes[f.Name], kind) {
			continue
		}
		if p.homes[f.Name] = append(p.homes[f.Name], kind); f.Block && Element(f.Type).Kind() == reflect.Struct {
			p.noteHomes(f.Name, Element(f.Type))
		}
	}
}

// Element returns t without its pointers, slices and maps.
func Element(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice || t.Kind() == reflect.Map {
		t = t.Elem()
	}
	return t
}
