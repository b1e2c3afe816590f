package codec

import (
	"reflect"

	"github.com/troupe/troupe/messages"
)

var jobPointer = reflect.TypeFor[*messages.Job]()

// Equal compares plain data so that a value equals its own round trip: nil and
// empty are the same, and a status's pointer to its job, which is not encoded,
// is skipped. A restored loop therefore decides exactly as the original did.
func Equal[T any](a, b T) bool {
	x, y := reflect.ValueOf(a), reflect.ValueOf(b)
	return x.IsValid() && y.IsValid() && x.Type() == y.Type() && equal(x, y)
}

func equal(a, b reflect.Value) bool {
	switch a.Kind() {
	case reflect.String:
		return a.String() == b.String()
	case reflect.Struct:
		for i := range a.NumField() {
			if !equal(a.Field(i), b.Field(i)) {
				return false
			}
		}
		return true
	case reflect.Pointer:
		if a.Pointer() == b.Pointer() || a.Type() == jobPointer {
			return true
		}
		return !a.IsNil() && !b.IsNil() && equal(a.Elem(), b.Elem())
	case reflect.Slice:
		return a.Len() == b.Len() && (a.Pointer() == b.Pointer() || equalElements(a, b))
	case reflect.Map:
		return a.Len() == b.Len() && (a.Pointer() == b.Pointer() || equalEntries(a, b))
	default:
		return a.Equal(b)
	}
}

func equalElements(a, b reflect.Value) bool {
	for i := range a.Len() {
		if !equal(a.Index(i), b.Index(i)) {
			return false
		}
	}
	return true
}

func equalEntries(a, b reflect.Value) bool {
	for entry := a.MapRange(); entry.Next(); {
		other := b.MapIndex(entry.Key())
		if !other.IsValid() || !equal(entry.Value(), other) {
			return false
		}
	}
	return true
}
