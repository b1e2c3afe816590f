package parse

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/text/suggest"
)

// jsonReader walks a job's JSON together with the types of package api. It finds what encoding/json does not report:
// the line of each part, keys that would be dropped, and every value of the wrong type rather than only the first.
type jsonReader struct {
	p       *parser
	src     []byte
	decoder *json.Decoder
	offset  int // up to which lines are counted
	line    int
}

func (p *parser) parseJSON(src []byte) (*api.Job, *Location) {
	top, ok := p.jsonObject("", src)
	if !ok {
		return nil, nil
	}
	if len(p.options.Vars)+len(p.options.VarFiles)+len(p.options.VarText) > 0 {
		p.add(Problem{File: p.name, Message: "the variables given are not used, as a JSON job has none", Warning: true})
	}

	var request struct{ Job *api.Job }
	var target any = &request.Job
	wrapped := slices.ContainsFunc(slices.Collect(maps.Keys(top)), func(key string) bool { return strings.EqualFold(key, "Job") })
	if wrapped {
		target = &request
	}
	r := jsonReader{p: p, src: src, decoder: json.NewDecoder(bytes.NewReader(src)), line: 1}
	r.decoder.UseNumber()
	loc := r.value("the job", reflect.TypeOf(target))
	if wrapped {
		loc = loc.Key("Job")
	}
	if err := json.Unmarshal(src, target); err != nil && !p.failed {
		p.errorf(hcl.Range{}, "invalid job: %v", err)
	}
	if job := request.Job; job == nil || job.ID == nil && job.Name == nil {
		p.errorf(hcl.Range{Start: hcl.Pos{Line: loc.line}}, "the job has no ID; JSON must have the form that `runtime parse` prints")
	}
	return request.Job, loc
}

// jsonObject checks the syntax of a file, and returns the members of its object.
func (p *parser) jsonObject(name string, src []byte) (members map[string]json.RawMessage, ok bool) {
	at := hcl.Range{Filename: name}
	p.checkJSONDepth(at, src)
	err := json.Unmarshal(src, &members)
	if err == nil {
		return members, true
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		offset := min(max(int(syntax.Offset)-1, 0), len(src)-1)
		before := src[:offset]
		if trimmed := bytes.TrimSpace(before); bytes.HasSuffix(trimmed, []byte(",")) && (src[offset] == '}' || src[offset] == ']') {
			err = fmt.Errorf("remove the comma before %c", src[offset])
		}
		at.Start.Line = 1 + bytes.Count(before, []byte("\n"))
	}
	p.errorf(at, "invalid JSON: %v", err)
	return nil, false
}

// next returns a token and its position. The text is known to be valid JSON.
func (r *jsonReader) next() (json.Token, hcl.Range) {
	token, _ := r.decoder.Token()
	end := int(r.decoder.InputOffset())
	r.line += bytes.Count(r.src[r.offset:end], []byte("\n"))
	r.offset = end
	return token, hcl.Range{Start: hcl.Pos{Line: r.line}}
}

// value reads one value of type t. The items of a list are its children, under an empty name.
func (r *jsonReader) value(name string, t reflect.Type) *Location {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	token, at := r.next()
	loc := &Location{line: at.Start.Line}
	if !fits(token, t) {
		want := describe(t)
		if t == reflect.TypeFor[time.Duration]() {
			want = "a whole number of nanoseconds"
		}
		r.p.errorf(at, "%s must be %s", name, want)
		r.p.unread[at.Start.Line] = true
		t = reflect.TypeFor[any]()
	}
	element := reflect.TypeFor[any]()
	if t.Kind() == reflect.Slice || t.Kind() == reflect.Map {
		element = t.Elem()
	}
	switch token {
	case json.Delim('['):
		for i := 0; r.decoder.More(); i++ {
			loc.put("", i, r.value("each item of "+strings.TrimPrefix(name, "each item of "), element))
		}
		r.next()
	case json.Delim('{'):
		r.p.countBlock(at)
		r.members(t, element, loc)
		r.next()
	}
	return loc
}

func (r *jsonReader) members(t, element reflect.Type, loc *Location) {
	seen := map[string]bool{}
	for r.decoder.More() {
		token, at := r.next()
		key, _ := token.(string)
		name, kind := key, element
		if t.Kind() == reflect.Struct {
			name, kind = r.field(t, key, at)
		}
		if seen[name] {
			r.p.errorf(at, "%s is set twice; remove one", key)
		}
		seen[name] = true
		child := loc.put(name, 0, r.value(key, kind))
		if Element(kind).Kind() == reflect.Struct && kind.Kind() == reflect.Slice {
			for item, itemLoc := range child.children {
				loc.put(name, item.index, itemLoc)
			}
		}
	}
}

// field returns the HCL name and the type of the field that encoding/json will choose for key.
func (r *jsonReader) field(t reflect.Type, key string, at hcl.Range) (string, reflect.Type) {
	var known []string
	for f := range t.Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		if name = cmp.Or(name, f.Name); strings.EqualFold(name, key) {
			hclName, _, _ := strings.Cut(f.Tag.Get("hcl"), ",")
			return cmp.Or(hclName, f.Name), f.Type
		}
		known = append(known, name)
	}
	// Other versions of Nomad print other fields, so this is only a warning, and not even that for an empty value.
	rest := bytes.TrimLeft(r.src[r.offset:], ": \t\r\n")
	if !slices.ContainsFunc([]string{"null", `""`, "false", "0", "[]", "{}"}, func(s string) bool { return bytes.HasPrefix(rest, []byte(s)) }) {
		problem := r.p.problemAt(at, fmt.Sprintf("unknown field %q is ignored%s", key, suggest.Hint(key, known)))
		problem.Warning = true
		r.p.add(problem)
	}
	return key, reflect.TypeFor[any]()
}

// fits reports whether a value that starts with token can be decoded into t.
func fits(token json.Token, t reflect.Type) bool {
	if token == nil || t.Kind() == reflect.Interface {
		return true
	}
	switch token := token.(type) {
	case json.Delim:
		return token == '[' && t.Kind() == reflect.Slice || token == '{' && (t.Kind() == reflect.Struct || t.Kind() == reflect.Map)
	case json.Number:
		return json.Unmarshal([]byte(token), reflect.New(t).Interface()) == nil
	case string:
		return t.Kind() == reflect.String || t == reflect.TypeFor[[]byte]()
	}
	return t.Kind() == reflect.Bool
}
