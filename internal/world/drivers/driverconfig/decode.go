package driverconfig

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/troupe/troupe/internal/text/suggest"
)

// Finding is a fault in a config block, or a warning about it. Messages never quote a credential.
type Finding struct {
	Key     string // the top-level key at fault; empty for the whole block
	Message string
	Warning bool
}

// key says where a config key goes. The target is a pointer to a field, or one of the types below.
type key struct {
	name   string
	target any
}

type (
	// block returns the keys of a nested block that may occur once.
	block func() []key
	// blocks returns the keys of one more nested block.
	blocks func() []key
	// ignored is the reason why a key has no effect.
	ignored string
	// refused is the reason why a key cannot work.
	refused string
)

// reader decodes as HCL would: numbers, booleans and strings convert to each other where nothing is lost.
type reader struct {
	top      string
	findings []Finding
}

func (r *reader) errorf(key, format string, args ...any) {
	r.findings = append(r.findings, Finding{Key: key, Message: fmt.Sprintf(format, args...)})
}

func (r *reader) warnf(key, format string, args ...any) {
	r.findings = append(r.findings, Finding{Key: key, Message: fmt.Sprintf(format, args...), Warning: true})
}

func (r *reader) err() error {
	var errs []error
	for _, f := range r.findings {
		if !f.Warning {
			errs = append(errs, errors.New("config: "+f.Message))
		}
	}
	return errors.Join(errs...)
}

// require reports a missing key, unless its value was already found to be wrong.
func (r *reader) require(key, value string) {
	if value == "" && !slices.ContainsFunc(r.findings, func(f Finding) bool { return f.Key == key }) {
		r.errorf(key, "%s is required", key)
	}
}

func (r *reader) read(config []byte, keys []key) {
	if len(config) == 0 {
		return
	}
	decoder := json.NewDecoder(bytes.NewReader(config))
	decoder.UseNumber()
	var object map[string]any
	if err := decoder.Decode(&object); err != nil {
		r.errorf("", "the block is not a JSON object: %v", err)
	}
	r.object("", object, keys)
}

func (r *reader) object(prefix string, object map[string]any, keys []key) {
	for _, name := range slices.Sorted(maps.Keys(object)) {
		if prefix == "" {
			r.top = name
		}
		i := slices.IndexFunc(keys, func(k key) bool { return k.name == name })
		switch {
		case i < 0:
			known := make([]string, len(keys))
			for i, k := range keys {
				known[i] = k.name
			}
			r.errorf(r.top, "unknown key %q%s", prefix+name, suggest.Hint(name, known))
		case object[name] != nil:
			if want := r.store(prefix+name, object[name], keys[i].target); want != "" {
				r.errorf(r.top, "%s must be %s", prefix+name, want)
			}
		}
	}
}

// store returns what the value should have been, if it does not fit.
func (r *reader) store(path string, value, target any) (want string) {
	var ok bool
	switch target := target.(type) {
	case *string:
		want = "a string"
		*target, ok = asString(value)
	case *bool:
		want = "true or false"
		*target, ok = parsed(value, strconv.ParseBool)
	case *int64:
		want = "a whole number that is not negative"
		*target, ok = asNumber[int64](value)
	case *uint32:
		want = "a whole number that is not negative"
		*target, ok = asNumber[uint32](value)
	case *time.Duration:
		want = `a duration such as "5m"`
		*target, ok = parsed(value, time.ParseDuration)
	case *[]string:
		want = "a list of strings"
		*target, ok = asList(value, asString)
	case *map[string]string:
		want = "a map of strings"
		*target, ok = asMap(value, asString)
	case *map[string]int:
		want = "a map of numbers"
		*target, ok = asMap(value, asNumber[int])
	case block:
		list, isBlocks := asObjects(value)
		if want, ok = "a single block", isBlocks && len(list) <= 1; ok {
			r.objects(path, list, target)
		}
	case blocks:
		var list []map[string]any
		want = "a block or a list of objects"
		list, ok = asObjects(value)
		r.objects(path, list, target)
	case ignored:
		r.warnf(r.top, "%s is ignored: %s", path, target)
	case refused:
		if text, plain := asString(value); !plain || text != "" && text != "false" && text != "0" {
			r.errorf(r.top, "%s is not supported: %s", path, target)
		}
	}
	if ok {
		return ""
	}
	return want
}

func (r *reader) objects(path string, list []map[string]any, keys func() []key) {
	for _, object := range list {
		r.object(path+".", object, keys())
	}
}

func asString(value any) (string, bool) {
	switch value := value.(type) {
	case string:
		return value, true
	case json.Number:
		return value.String(), true
	case bool:
		return strconv.FormatBool(value), true
	}
	return "", false
}

func parsed[T any](value any, parse func(string) (T, error)) (T, bool) {
	text, _ := asString(value)
	v, err := parse(text)
	return v, err == nil
}

func asNumber[T int | int64 | uint32](value any) (T, bool) {
	n, ok := parsed(value, func(s string) (int64, error) { return strconv.ParseInt(s, 10, 64) })
	return T(n), ok && n >= 0 && int64(T(n)) == n
}

func asList[T any](value any, item func(any) (T, bool)) ([]T, bool) {
	values, ok := value.([]any)
	var list []T
	for _, v := range values {
		converted, fits := item(v)
		if !fits {
			return nil, false
		}
		list = append(list, converted)
	}
	return list, ok
}

// asObjects takes the list that HCL blocks become, or the single object that people write in JSON.
func asObjects(value any) ([]map[string]any, bool) {
	if _, single := value.(map[string]any); single {
		value = []any{value}
	}
	return asList(value, func(v any) (map[string]any, bool) {
		object, ok := v.(map[string]any)
		return object, ok
	})
}

// asMap merges repeated blocks.
func asMap[T any](value any, item func(any) (T, bool)) (map[string]T, bool) {
	list, ok := asObjects(value)
	merged := map[string]T{}
	for _, object := range list {
		for name, v := range object {
			if merged[name], ok = item(v); !ok {
				return nil, false
			}
		}
	}
	return merged, ok
}
