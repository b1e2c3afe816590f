package driverconfig

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/text/suggest"
)

// Keys says where each key of a config block goes: to one of the types below, or to a pointer to a
// string, bool, int64, uint32, time.Duration, []string, map[string]string or map[string]int.
type Keys map[string]any

type (
	// Block returns the keys of a nested block that may occur once.
	Block func() Keys
	// Blocks returns the keys of one more nested block.
	Blocks func() Keys
	// Ignored is the reason why a key has no effect.
	Ignored string
	// Refused is the reason why a key cannot work.
	Refused string
)

// Decode reads a config block as HCL would: numbers, booleans and strings convert to each other where nothing is lost.
func Decode(config []byte, keys Keys) (r Report) {
	if len(config) == 0 {
		return r
	}
	decoder := json.NewDecoder(bytes.NewReader(config))
	decoder.UseNumber()
	var object map[string]any
	if err := decoder.Decode(&object); err != nil {
		r.Errorf("", "the block is not a JSON object: %v", err)
	}
	r.object("", object, keys)
	return r
}

// Errorf adds an error at a top-level key.
func (r *Report) Errorf(key, format string, args ...any) {
	r.Findings = append(r.Findings, Finding{Key: key, Message: fmt.Sprintf(format, args...)})
}

// Err returns the findings that are not warnings.
func (r Report) Err() error {
	var errs []error
	for _, f := range r.Findings {
		if !f.Warning {
			errs = append(errs, errors.New("config: "+f.Message))
		}
	}
	return errors.Join(errs...)
}

// Require reports a missing key, unless its value was already found to be wrong.
func (r *Report) Require(key, value string) {
	if value == "" && !slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Key == key }) {
		r.Errorf(key, "%s is required", key)
	}
}

// OneOf checks a value that is set and holds no reference.
func (r *Report) OneOf(key, name, value string, allowed ...string) {
	if value != "" && !Unresolved(value) && !slices.Contains(allowed, value) {
		r.Errorf(key, "%s is %q, but must be one of: %s", name, value, strings.Join(allowed, ", "))
	}
}

// Unresolved reports whether text still holds a ${...} reference.
func Unresolved(text string) bool { return strings.Contains(text, "${") }

func (r *Report) object(prefix string, object map[string]any, keys Keys) {
	for _, name := range slices.Sorted(maps.Keys(object)) {
		if prefix == "" {
			r.top = name
		}
		switch target, known := keys[name]; {
		case !known:
			r.Errorf(r.top, "unknown key %q%s", prefix+name, suggest.Hint(name, slices.Sorted(maps.Keys(keys))))
		case object[name] != nil:
			if want := r.store(prefix+name, object[name], target); want != "" {
				r.Errorf(r.top, "%s must be %s", prefix+name, want)
			}
		}
	}
}

// store returns what the value should have been, if it does not fit.
func (r *Report) store(path string, value, target any) (want string) {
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
	case Block:
		list, isBlocks := asObjects(value)
		if want, ok = "a single block", isBlocks && len(list) <= 1; ok {
			r.objects(path, list, target)
		}
	case Blocks:
		var list []map[string]any
		want = "a block or a list of objects"
		list, ok = asObjects(value)
		r.objects(path, list, target)
	case Ignored:
		r.Findings = append(r.Findings, Finding{Key: r.top, Message: path + " is ignored: " + string(target), Warning: true})
	case Refused:
		if text, plain := asString(value); !plain || text != "" && text != "false" && text != "0" {
			r.Errorf(r.top, "%s is not supported: %s", path, target)
		}
	default:
		panic(fmt.Sprintf("the key %s is decoded into a %T, which Keys does not allow", path, target))
	}
	if ok {
		return ""
	}
	return want
}

func (r *Report) objects(path string, list []map[string]any, keys func() Keys) {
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
