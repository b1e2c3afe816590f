// Package timeline formats messages and effects as single lines for people to read.
// The same value always gives the same line, and no line contains a control
// character, whatever a job or a server put into the value.
package timeline

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

const (
	maxItems = 6   // of a list or a map that are spelled out
	maxText  = 160 // runes of a text field
)

// Describe returns the name of a struct's type and its non-zero fields, such as
//
//	SignalTask Run=1a2b3c4d/web#2 Signal=SIGHUP
//
// Ids are shortened, and specs, environments and long lists are summarised.
func Describe[T any](value T) string {
	v := reflect.Indirect(reflect.ValueOf(value))
	if !v.IsValid() {
		return "nothing"
	}
	return Clean(strings.Join(appendFields([]string{v.Type().Name()}, v), " "))
}

// appendFields flattens embedded structs, as Go's selectors do.
func appendFields(parts []string, v reflect.Value) []string {
	for field, value := range v.Fields() {
		switch {
		case !field.IsExported() || empty(value) || field.Tag.Get("json") == "-":
		case field.Anonymous && value.Kind() == reflect.Struct && field.Type != reflect.TypeFor[effect.Fault]():
			parts = appendFields(parts, value)
		default:
			parts = append(parts, field.Name+"="+format(value))
		}
	}
	return parts
}

// empty treats nil and empty alike, so that a value prints the same after encoding and decoding.
func empty(v reflect.Value) bool {
	switch v.Kind() {
	case reflect.Slice, reflect.Map:
		return v.Len() == 0
	case reflect.Struct:
		for i := range v.NumField() {
			if !empty(v.Field(i)) {
				return false
			}
		}
		return true
	default:
		return v.IsZero()
	}
}

func format(v reflect.Value) string {
	if text, ok := summary(v.Interface()); ok {
		return text
	}
	switch v.Kind() {
	case reflect.String:
		return quote(v.String())
	case reflect.Pointer, reflect.Interface:
		if v.IsNil() {
			return "nil"
		}
		return format(v.Elem())
	case reflect.Struct:
		return "{" + strings.Join(appendFields(nil, v), " ") + "}"
	case reflect.Slice, reflect.Array:
		return formatList(v)
	case reflect.Map:
		return formatMap(v)
	default:
		return fmt.Sprint(v.Interface())
	}
}

func formatList(v reflect.Value) string {
	var items []string
	for i := range min(v.Len(), maxItems) {
		items = append(items, format(v.Index(i)))
	}
	if rest := v.Len() - maxItems; rest > 0 {
		items = append(items, fmt.Sprintf("+%d more", rest))
	}
	return "[" + strings.Join(items, " ") + "]"
}

func formatMap(v reflect.Value) string {
	if v.Len() > maxItems {
		return count(v.Len(), "entries")
	}
	var items []string
	for entry := v.MapRange(); entry.Next(); {
		items = append(items, format(entry.Key())+":"+format(entry.Value()))
	}
	slices.Sort(items)
	return "{" + strings.Join(items, " ") + "}"
}

// summary returns a short form for the types that have one.
func summary(value any) (string, bool) {
	switch v := value.(type) {
	case effect.Fault:
		return fmt.Sprintf("(%s: %s)", v.Kind, Shorten(v.Text, maxText)), true
	case messages.Time:
		return v.Std().UTC().Format("15:04:05.000"), true
	case messages.JobKey:
		return quote(v.String()), true
	case messages.TaskRef:
		return v.String(), true
	case effect.RunRef:
		return v.Task.String() + "#" + strconv.Itoa(v.Run), true
	case effect.SocketRef:
		return string(v.Alloc) + "/" + string(v.Kind), true
	case messages.Exit:
		return "(" + v.String() + ")", true
	case messages.SpecID, effect.Rev:
		return fmt.Sprintf("%.8s", v), true
	case messages.Job:
		return fmt.Sprintf("(%s %s, spec %.8s)", v.Type, v.Key, string(v.Spec)), true
	case messages.Node:
		return quote(v.Name), true
	case messages.Placement:
		return fmt.Sprintf("%s.%s[%d]", v.Job, v.Group, v.Index), true
	case messages.HostPort:
		return v.Label + ":" + strconv.Itoa(v.Port), true
	case messages.Endpoint:
		return quote(v.Service.Name), true
	case messages.Probe:
		return quote(v.Check.Name), true
	case messages.Template:
		return quote(v.Destination), true
	case effect.Dep:
		return quote(v.Label), true
	case effect.Environment:
		return count(len(v.Vars), "variables"), true
	case messages.JSON:
		return count(len(v), "bytes"), true
	case []byte:
		return count(len(v), "bytes"), true
	case []effect.Record:
		return count(len(v), "records"), true
	case []messages.Event:
		return count(len(v), "events"), true
	}
	return "", false
}

func count(n int, what string) string { return fmt.Sprintf("(%d %s)", n, what) }

func quote(s string) string {
	if s = Shorten(s, maxText); s == "" || strings.ContainsAny(s, " \"=") {
		return strconv.Quote(s)
	}
	return s
}

// Shorten cuts a text after some runes, and marks the cut.
func Shorten(s string, runes int) string {
	if start := fmt.Sprintf("%.*s", runes, s); len(start) < len(s) {
		return start + "..."
	}
	return s
}
