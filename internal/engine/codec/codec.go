// Package codec encodes records, snapshots and journal entries as CBOR with sorted
// keys. The encoding is deterministic, includes field names so that another release
// can display it, and preserves text that is not UTF-8.
package codec

import (
	"bytes"
	"fmt"
	"math"
	"reflect"
	"slices"
	"sync"

	"github.com/fxamacker/cbor/v2"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

var (
	encoder = must(cbor.EncOptions{Sort: cbor.SortCoreDeterministic, OmitEmpty: cbor.OmitEmptyGoValue}.UserBufferEncMode())
	decoder = must(cbor.DecOptions{
		UTF8:              cbor.UTF8DecodeInvalid,
		MaxArrayElements:  math.MaxInt32,
		MaxMapPairs:       math.MaxInt32,
		FieldNameMatching: cbor.FieldNameMatchingCaseSensitive,
	}.DecMode())

	// Only the readers of a journal need these.
	inputs  = sync.OnceValue(func() map[string]reflect.Type { return byName(Inputs()) })
	outputs = sync.OnceValue(func() map[string]reflect.Type { return byName(Outputs()) })
)

// Inputs returns one value of every type that can enter the loop or pass between two actors.
func Inputs() []peer.Message {
	all := append(peer.All(), effect.Progress{})
	for _, c := range command.All() {
		all = append(all, c)
	}
	for _, e := range effect.All() {
		result := e.Fail(effect.Fault{})
		if !slices.ContainsFunc(all, func(m peer.Message) bool { return reflect.TypeOf(m) == reflect.TypeOf(result) }) {
			all = append(all, result)
		}
	}
	return all
}

// Outputs returns one value of every type that can leave the loop.
func Outputs() []effect.Output {
	all := []effect.Output{
		command.Reply{}, command.ShutdownDone{}, effect.Cancel{}, effect.Forget{}, messages.Event{}, messages.Removed{},
		messages.JobStatus{}, messages.AllocStatus{}, messages.TaskStatus{}, messages.ServicesStatus{},
		messages.ConsulStatus{}, messages.VaultStatus{}, messages.ClusterStatus{}, messages.StoreStatus{}, messages.DriversStatus{}, messages.MetaChanges{},
	}
	for _, e := range effect.All() {
		all = append(all, e)
	}
	return all
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func byName[T any](values []T) map[string]reflect.Type {
	types := make(map[string]reflect.Type, len(values))
	for _, v := range values {
		types[Name(v)] = reflect.TypeOf(v)
	}
	return types
}

// Name returns the name of a value's type, such as StartTask.
func Name[T any](v T) string { return reflect.TypeOf(v).Name() }

// Marshal encodes plain data. It panics on a type that is not, which is a bug.
func Marshal[T any](v T) []byte { return must(encoder.Marshal(v)) }

// MarshalTo is Marshal into a buffer, whose contents it replaces.
func MarshalTo[T any](buffer *bytes.Buffer, v T) []byte {
	buffer.Reset()
	return must(buffer, encoder.MarshalToBuffer(v, buffer)).Bytes()
}

// Unmarshal decodes what Marshal encoded, into a pointer. Unknown fields are skipped.
func Unmarshal[P any](data []byte, into P) error { return decoder.Unmarshal(data, into) }

// Clone returns a deep copy.
func Clone[T any](v *T) *T {
	other := new(T)
	return must(other, Unmarshal(Marshal(v), other))
}

// Box is an encoded message or output, with the name of its type.
type Box struct {
	Type string
	Body cbor.RawMessage
}

// Pack encodes a message or an output.
func Pack[T any](v T) Box { return Box{Type: Name(v), Body: Marshal(v)} }

// Message decodes a box that holds a message.
func (b Box) Message() (peer.Message, error) { return open[peer.Message](b, inputs()) }

// Output decodes a box that holds an effect or a notice.
func (b Box) Output() (effect.Output, error) { return open[effect.Output](b, outputs()) }

func open[T any](b Box, types map[string]reflect.Type) (value T, err error) {
	typ, ok := types[b.Type]
	if !ok {
		return value, fmt.Errorf("unknown message type %q", b.Type)
	}
	ptr := reflect.New(typ)
	if err := decoder.Unmarshal(b.Body, ptr.Interface()); err != nil {
		return value, fmt.Errorf("decoding %s: %w", b.Type, err)
	}
	value, _ = reflect.TypeAssert[T](ptr.Elem())
	return value, nil
}
