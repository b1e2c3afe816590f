package credential

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"reflect"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/messages"
)

// AsStored returns a job in which each text that a stored version has too is sealed only as far as it is there,
// or nil if that changes nothing. A version may have been stored while fewer credentials were recognised, and
// a handle in place of the same value must not count as a change. Values holds what the job's handles stand for.
func AsStored(job, stored *messages.Job, values map[messages.Secret]string) *messages.Job {
	if job.Spec == stored.Spec {
		return nil
	}
	m := matcher{values: values}
	kept := codec.Clone(job)
	if m.match(reflect.ValueOf(kept), reflect.ValueOf(stored)); !m.changed {
		return nil
	}
	if kept.Spec = stored.Spec; !codec.Equal(*kept, *stored) {
		kept.Spec = job.Spec
		sum := sha256.Sum256(codec.Marshal(kept))
		kept.Spec = messages.SpecID(hex.EncodeToString(sum[:12]))
	}
	return kept
}

type matcher struct {
	values  map[messages.Secret]string
	changed bool
}

func (m *matcher) match(v, stored reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		if !v.IsNil() && !stored.IsNil() {
			m.match(v.Elem(), stored.Elem())
		}
	case reflect.Struct:
		for i := range v.NumField() {
			m.match(v.Field(i), stored.Field(i))
		}
	case reflect.Slice:
		for i := range min(v.Len(), stored.Len()) {
			m.match(v.Index(i), stored.Index(i))
		}
	case reflect.Map:
		for _, key := range v.MapKeys() {
			if old := stored.MapIndex(key); old.IsValid() {
				item := reflect.New(old.Type()).Elem()
				item.Set(v.MapIndex(key))
				m.match(item, old)
				v.SetMapIndex(key, item)
			}
		}
	case reflect.String:
		if v.String() != stored.String() && handle().MatchString(v.String()) && m.reveal(v) == m.reveal(stored) {
			v.SetString(stored.String())
			m.changed = true
		}
	default:
	}
}

func (m *matcher) reveal(text reflect.Value) string {
	return handle().ReplaceAllStringFunc(text.String(), func(found string) string {
		value, known := m.values[messages.Secret(found)]
		if !known {
			return found
		} else if text.Type() != reflect.TypeFor[messages.JSON]() {
			return value
		}
		quoted, _ := json.Marshal(value) // A string always has an encoding.
		return string(quoted[1 : len(quoted)-1])
	})
}
