package jobspec

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/job/parse"
)

// supportChecker checks every key that a job sets against the language table, so that none is dropped silently.
type supportChecker struct {
	blocks, size int
	malformed    bool
	warnings     []*ignoreWarning
}

// ignoreWarning is one warning for all the keys that are ignored for one reason.
type ignoreWarning struct {
	reason string
	keys   []ignoredKey
}

type ignoredKey struct {
	name string
	line int // of its first use
}

// checkSupport reports the settings that Troupe ignores or refuses. It returns false for a job that is too large or too
// malformed to compile, as one that did not come through the parser can be.
func checkSupport(at site, job *api.Job) bool {
	var s supportChecker
	s.block(at, reflect.ValueOf(job).Elem())
	switch {
	case s.blocks > parse.MaxBlocks:
		at.errorf("the job has more than the limit of %d blocks; split it", parse.MaxBlocks)
	case s.size > maxJobSize:
		at.errorf("the job holds more than the limit of %d MiB of text; fetch large files with an artifact block", maxJobSize>>20)
	case !s.malformed:
		for _, n := range s.warnings {
			n.report(at)
		}
		return true
	}
	return false
}

func (s *supportChecker) block(at site, block reflect.Value) {
	if s.blocks++; s.blocks > parse.MaxBlocks {
		return
	}
	switch b := block.Interface().(type) {
	case api.TaskGroup:
		at = at.named("group", value(b.Name))
	case api.Task:
		at = at.named("task", b.Name)
		if b.Identity != nil { // The parser has moved it to a field that has no key.
			s.nested(at, "identity", reflect.ValueOf(b.Identity))
		}
	}
	rules := sectionOf(block.Type())
	for _, field := range parse.Fields(block.Type()) {
		v := block.FieldByIndex(field.Index)
		if v.IsZero() {
			continue
		}
		switch r, _ := rules.rule(field.Name); {
		case r.treatment == supported && parse.Element(field.Type).Kind() == reflect.Struct:
			s.nested(at, field.Name, v)
		case r.treatment == supported:
			s.text(at.key(field.Name), field.Name, v, 0)
		case hasNoEffect(v, r):
		case r.treatment == ignored:
			s.ignore(at.key(field.Name), qualified(rules, field.Name), r.reason)
		default:
			at.key(field.Name).errorf("%s is not supported: %s", qualified(rules, field.Name), r.reason)
		}
	}
}

// qualified names a key with its block, unless that is the job, a group or a task.
func qualified(s section, key string) string {
	if s.title == "job" || s.title == "group" || s.title == "task" {
		return key
	}
	return s.title[strings.LastIndexByte(s.title, ' ')+1:] + "." + key
}

func hasNoEffect(v reflect.Value, r rule) bool {
	v = reflect.Indirect(v)
	if v.Kind() == reflect.Slice && v.Len() == 0 || v.Kind() != reflect.Struct && v.IsZero() {
		return true
	}
	return reflect.DeepEqual(v.Interface(), r.neutral)
}

// nested visits the blocks in a field.
func (s *supportChecker) nested(parent site, name string, field reflect.Value) {
	visit := func(at site, block reflect.Value) {
		if isNull(block) {
			at.errorf("a %s block is null; remove it", name)
			s.malformed = true
			return
		}
		s.block(at, reflect.Indirect(block))
	}
	switch field.Kind() {
	case reflect.Slice:
		for i := range field.Len() {
			visit(parent.item(name, i), field.Index(i))
		}
	case reflect.Map:
		keys := field.MapKeys()
		slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
		for _, key := range keys {
			visit(parent.key(name).key(key.String()), field.MapIndex(key))
		}
	default:
		visit(parent.key(name), field)
	}
}

// text adds a key's value to the job's size. It refuses a zero byte, which cannot be passed to the system, except in a template.
func (s *supportChecker) text(at site, name string, v reflect.Value, depth int) {
	if depth > maxDepth {
		at.errorf("%s is nested too deeply", name)
		s.malformed = true
	}
	if s.size++; s.size > maxJobSize || s.malformed {
		return
	}
	switch v.Kind() {
	case reflect.String:
		s.size += v.Len()
		if name != "data" && strings.ContainsRune(v.String(), 0) {
			at.errorf("%s holds a zero byte", name)
		}
	case reflect.Pointer, reflect.Interface:
		s.text(at, name, v.Elem(), depth+1)
	case reflect.Slice, reflect.Map:
		for key, item := range v.Seq2() {
			s.text(at, name, key, depth+1)
			s.text(at, name, item, depth+1)
		}
	default:
	}
}

func (s *supportChecker) ignore(at site, key, reason string) {
	i := slices.IndexFunc(s.warnings, func(n *ignoreWarning) bool { return n.reason == reason })
	if i < 0 {
		i, s.warnings = len(s.warnings), append(s.warnings, &ignoreWarning{reason: reason})
	}
	if n := s.warnings[i]; !slices.ContainsFunc(n.keys, func(k ignoredKey) bool { return k.name == key }) {
		n.keys = append(n.keys, ignoredKey{key, at.loc.Line()})
	}
}

// report warns at the line of the first key, and gives the lines of the others.
func (n *ignoreWarning) report(at site) {
	slices.SortStableFunc(n.keys, func(a, b ignoredKey) int { return a.line - b.line })
	subject, verb := n.keys[0].name, "is"
	for i, key := range n.keys[1:] {
		separator := ", "
		if i == len(n.keys)-2 {
			separator, verb = " and ", "are"
		}
		subject += separator + key.name
		if key.line > 0 {
			subject += fmt.Sprintf(" (line %d)", key.line)
		}
	}
	at.report(n.keys[0].line, true, fmt.Sprintf("%s %s ignored: %s", subject, verb, n.reason))
}
