package credential

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/troupe/troupe/messages"
)

// redactor finds the credentials in the parts of a job, and replaces each with the function's result for it.
type redactor func(credential string) string

// minLength is the length below which a text is left alone unless it is certainly a credential.
// A sealed text is redacted from every message, which for "yes" or ":" would make messages unreadable.
const minLength = 8

// whole hides a credential. A ${...} reference in it is kept, because references are not resolved inside a revealed secret.
func (h redactor) whole(s string) string {
	if s == "" {
		return ""
	}
	if _, reference, _ := cutReference(s); reference == "" {
		return h(s)
	}
	var out strings.Builder
	for s != "" {
		var literal, reference string
		if literal, reference, s = cutReference(s); len(literal) >= minLength {
			literal = h(literal)
		}
		out.WriteString(literal + reference)
	}
	return out.String()
}

// cutReference cuts s around its first reference, with any $ that escapes it.
func cutReference(s string) (before, reference, after string) {
	start := strings.Index(s, "${")
	length := strings.IndexByte(s[max(start, 0):], '}')
	if start < 0 || length < 0 {
		return s, "", ""
	}
	before = strings.TrimRight(s[:start], "$")
	return before, s[len(before) : start+length+1], s[start+length+1:]
}

func (h redactor) spans(s string, found []span) string {
	var out strings.Builder
	done := 0
	for _, at := range found {
		out.WriteString(s[done:at.start] + h.whole(s[at.start:at.end]))
		done = at.end
	}
	return out.String() + s[done:]
}

// text hides the credentials inside a text, such as a URL, a connection string or a script.
func (h redactor) text(s string) string {
	if name, value, ok := strings.Cut(s, "="); ok && isFlag(name) && !harmless().MatchString(value) {
		return name + "=" + h.whole(value)
	}
	if strings.Contains(s, "://") && !strings.ContainsAny(s, " \n") { // Here even a quote may be part of a password.
		s = h.url(s)
	}
	return h.spans(s, find(maskReferences(s), false))
}

func (h redactor) url(s string) string { return h.spans(s, findInURL(maskReferences(s))) }

// isFlag reports whether an argument is a flag whose value is a credential.
func isFlag(arg string) bool {
	return strings.HasPrefix(arg, "-") && !strings.ContainsAny(arg, "= \t\n") && isCertain(arg)
}

func isUserFlag(arg string) bool { return arg == "-u" || arg == "--user" }

// argument hides the credentials in one of a program's arguments.
func (h redactor) argument(previous, arg string) string {
	if isFlag(previous) && !strings.HasPrefix(arg, "-") && !harmless().MatchString(arg) {
		return h.whole(arg)
	}
	if isUserFlag(previous) && !strings.Contains(arg, "://") {
		return strings.TrimPrefix(h.text("-u "+arg), "-u ")
	}
	return h.text(arg)
}

func (h redactor) arguments(args []string) {
	previous := ""
	for i, arg := range args {
		args[i], previous = h.argument(previous, arg), arg
	}
}

// template hides the credentials that a template's text spells out. Its actions are left alone.
func (h redactor) template(data, left, right string) string {
	return h.spans(data, find(maskReferences(mask(data, cmp.Or(left, "{{"), cmp.Or(right, "}}"), actionByte)), true))
}

// named hides s if its name marks it as a credential, and otherwise the credentials inside it.
func (h redactor) named(name, s string) string {
	if IsSensitive(name) {
		return h.whole(s)
	}
	return h.text(s)
}

// userNamed is like named, for names that users choose freely. Those are weaker evidence, so most short values are kept.
func (h redactor) userNamed(name, s string) string {
	if len(s) < minLength && (!isCertain(name) || harmless().MatchString(s)) {
		return s
	}
	return h.named(name, s)
}

func (h redactor) metaValue(name, s string) string {
	if guardsNothing(name) || harmless().MatchString(s) {
		return h.text(s)
	}
	return h.userNamed(name, s)
}

func each(m map[string]string, hide func(name, value string) string) {
	for _, name := range slices.Sorted(maps.Keys(m)) {
		m[name] = hide(name, m[name])
	}
}

func (h redactor) artifact(source *string, options, headers map[string]string) {
	*source = h.url(*source)
	each(options, h.named)
	each(headers, h.named)
}

func (h redactor) check(path, body *string, args []string, headers map[string][]string) {
	*path, *body = h.url(*path), h.text(*body)
	h.arguments(args)
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		for i, v := range headers[name] {
			headers[name][i] = h.named(name, v)
		}
	}
}

func (h redactor) json(config messages.JSON) messages.JSON {
	var object map[string]any
	decoder := json.NewDecoder(strings.NewReader(string(config)))
	decoder.UseNumber()
	if decoder.Decode(&object) != nil {
		return config // empty
	}
	hidden, _ := json.Marshal(h.config("", object)) // it came from JSON
	return messages.JSON(hidden)
}

// config hides the credentials in v, the value of the key name. It changes maps and lists in place.
func (h redactor) config(name string, v any) any {
	switch v := v.(type) {
	case string:
		if name == "password" {
			return h.whole(v)
		}
		return h.userNamed(name, v)
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(v)) {
			v[key] = h.config(key, v[key])
		}
	case map[string]string:
		each(v, func(key, value string) string { return h.config(key, value).(string) })
	case []map[string]any:
		for _, item := range v {
			h.config(name, item)
		}
	case []string:
		h.arguments(v)
	case []any:
		previous := ""
		for i, item := range v {
			arg, isText := item.(string)
			if isText && (isFlag(previous) || isUserFlag(previous)) {
				v[i] = h.argument(previous, arg)
			} else {
				v[i] = h.config(name, item)
			}
			previous = arg
		}
	}
	return v
}
