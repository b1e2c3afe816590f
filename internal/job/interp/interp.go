// Package interp resolves a job's runtime references, such as ${NOMAD_PORT_http}.
package interp

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
)

// Lookup returns the value of a name such as NOMAD_PORT_http or node.datacenter.
type Lookup func(name string) (value string, ok bool)

// Map looks names up in each of the maps in turn.
func Map(maps ...map[string]string) Lookup {
	return func(name string) (string, bool) {
		for _, m := range maps {
			if v, ok := m[name]; ok {
				return v, true
			}
		}
		return "", false
	}
}

// First asks each of the lookups in turn.
func First(lookups ...Lookup) Lookup {
	return func(name string) (string, bool) {
		for _, lookup := range lookups {
			if value, ok := lookup(name); ok {
				return value, true
			}
		}
		return "", false
	}
}

// dollar is the reference that stands for a $ in quoted text. Its name cannot be written in HCL.
const (
	dollarName = ".dollar"
	dollar     = "${" + dollarName + "}"
)

// opening matches the dollars that open a reference, or could with the text that follows.
var opening = regexp.MustCompile(`\$+(\{|\z)`)

// Quote escapes text so that it is not taken for references. The first pass without KeepQuoted restores it.
func Quote(text string) string {
	return opening.ReplaceAllStringFunc(text, func(s string) string { return strings.ReplaceAll(s, "$", dollar) })
}

// Unquote undoes Quote, and resolves nothing else.
func Unquote(text string) string { return strings.ReplaceAll(text, dollar, "$") }

// KeepQuoted returns a lookup that leaves quoted text quoted, for a pass that is not the last.
func (l Lookup) KeepQuoted() Lookup {
	return func(name string) (string, bool) {
		if name == dollarName {
			return dollar, true
		}
		return l(name)
	}
}

// Text replaces each known reference. An unknown one stays as it is, for a shell
// or a later pass to resolve. Values are not searched for further references.
func (l Lookup) Text(s string) string { return l.expand(s, false) }

// Names lists the names that a text refers to.
func Names(text string) (names []string) {
	Lookup(func(name string) (string, bool) {
		names = append(names, name)
		return "", true
	}).Text(text)
	return names
}

// Texts applies Text to a copy of the list.
func (l Lookup) Texts(list []string) []string {
	if list == nil {
		return nil
	}
	out := make([]string, len(list))
	for i, s := range list {
		out[i] = l.Text(s)
	}
	return out
}

// Values applies Text to the values of a copy of the map.
func (l Lookup) Values(m map[string]string) map[string]string {
	if m == nil {
		return nil
	}
	out := make(map[string]string, len(m))
	for k, v := range m { // in any order
		out[k] = l.Text(v)
	}
	return out
}

var jsonString = regexp.MustCompile(`(?s)"(?:[^"\\]|\\.)*"?`)

// JSON resolves the references in every string and key of a JSON document. Here
// $${ stands for a literal ${, as it does in a Nomad driver config.
func (l Lookup) JSON(doc string) (_ string, err error) {
	if !strings.Contains(doc, "${") {
		return doc, nil
	}
	doc = jsonString.ReplaceAllStringFunc(doc, func(literal string) string {
		var s string
		err = cmp.Or(err, json.Unmarshal([]byte(literal), &s))
		quoted, _ := json.Marshal(l.expand(s, true)) // a string always encodes
		return string(quoted)
	})
	if err != nil {
		return "", fmt.Errorf("malformed JSON: %w", err)
	}
	return doc, nil
}

func (l Lookup) expand(s string, escapes bool) string {
	var out strings.Builder
	for {
		start := strings.Index(s, "${")
		if start < 0 {
			return out.String() + s
		}
		before, rest := s[:start], s[start+2:]
		out.WriteString(before)
		if escapes && strings.HasSuffix(before, "$") {
			out.WriteByte('{')
			s = rest
			continue
		}
		// A name holds no $, which keeps the scan linear and resolves the inner
		// reference of a shell's ${A:-${B}}.
		if end := strings.IndexAny(rest, "}$"); end >= 0 && rest[end] == '}' {
			if value, ok := l(name(rest[:end])); ok {
				out.WriteString(value)
				s = rest[end+1:]
				continue
			}
		}
		if after, quoted := strings.CutPrefix(s[start:], dollar); quoted {
			out.WriteByte('$')
			s = after
			continue
		}
		out.WriteString("${")
		s = rest
	}
}

// name reduces the index forms env["a.b"] and meta["a"] to plain names.
func name(ref string) string {
	ref = strings.TrimSpace(ref)
	root, key, indexed := strings.Cut(ref, `["`)
	key, closed := strings.CutSuffix(key, `"]`)
	switch {
	case !indexed || !closed:
		return ref
	case root == "env":
		return key
	default:
		return root + "." + key
	}
}
