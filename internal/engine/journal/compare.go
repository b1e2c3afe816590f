package journal

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"github.com/fxamacker/cbor/v2"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/engine/timeline"
	"github.com/troupe/troupe/messages/peer"
)

// Difference is a replayed output that does not match the recorded one.
type Difference struct {
	// Message is the number of the input, and Output counts that step's outputs from 1.
	Message uint64
	Output  int
	Input   string
	// Recorded and Replayed describe the two outputs, or are "nothing".
	Recorded, Replayed string
}

func (d *Difference) String() string {
	return fmt.Sprintf("message %d differs in its output %d\n  input:    %s\n  recorded: %s\n  replayed: %s", d.Message, d.Output, d.Input, d.Recorded, d.Replayed)
}

func compare(s step, in loop.Input, replayed []output) *Difference {
	for i := range max(len(s.outputs), len(replayed)) {
		both := i < min(len(s.outputs), len(replayed))
		if both && reflect.DeepEqual(s.outputs[i], replayed[i]) {
			continue
		}
		d := &Difference{Message: s.number, Output: i + 1, Input: timeline.Input(in), Recorded: describeAt(s.outputs, i), Replayed: describeAt(replayed, i)}
		if both && d.Recorded == d.Replayed { // the summaries omit the field that differs
			a, b := aroundFirstDifference(s.outputs[i].detail(), replayed[i].detail())
			d.Recorded += "\n            " + a
			d.Replayed += "\n            " + b
		}
		return d
	}
	return nil
}

func describeAt(outputs []output, i int) string {
	if i >= len(outputs) {
		return "nothing"
	}
	if out, err := outputs[i].open(); err == nil {
		return timeline.Output(out)
	}
	return timeline.ActorName(outputs[i].From) + ": " + describeBox(outputs[i].Value)
}

func (out output) detail() string {
	return fmt.Sprintf("%s, incarnation %d, request %d: %s", out.From, out.Incarnation, out.Request, diagnose(out.Value))
}

// aroundFirstDifference cuts two texts down to the surroundings of their first difference.
func aroundFirstDifference(a, b string) (string, string) {
	const before, after = 140, 60
	same := 0
	for same < min(len(a), len(b)) && a[same] == b[same] {
		same++
	}
	cut := func(s string) string {
		return "..." + timeline.Clean(s[max(same-before, 0):min(same+after, len(s))]) + "..."
	}
	return cut(a), cut(b)
}

// diagnose prints a value in CBOR's diagnostic notation, which works for types of any release.
func diagnose(box codec.Box) string {
	text, err := cbor.Diagnose(box.Body)
	if err != nil {
		return fmt.Sprintf("(%d bytes)", len(box.Body))
	}
	return text
}

func describeBox(box codec.Box) string {
	const maxLen, largest = 300, 1 << 20
	text := fmt.Sprintf("(%d bytes)", len(box.Body))
	if len(box.Body) <= largest {
		text = diagnose(box)
	}
	return timeline.Shorten(timeline.Clean(box.Type+" "+text), maxLen)
}

// State is the whole state of one actor.
type State struct {
	Addr  peer.Addr
	State json.RawMessage // indented
}

func states(l *loop.Loop, wanted peer.Addr) (found []State, err error) {
	var names []string
	for _, addr := range l.Addrs() {
		name := timeline.ActorName(addr)
		names = append(names, name)
		if addr != wanted && !strings.HasSuffix("/"+name, "/"+string(wanted)) {
			continue
		}
		state, err := json.MarshalIndent(l.State(addr), "", "  ")
		if err != nil { // a map whose keys JSON cannot encode
			state, _ = json.Marshal(diagnose(codec.Box{Body: codec.Marshal(l.State(addr))}))
		}
		found = append(found, State{addr, state})
	}
	if len(found) > 0 {
		return found, nil
	}
	const maxLen = 20
	if len(names) > maxLen {
		names = append(names[:maxLen], fmt.Sprintf("and %d more", len(names)-maxLen))
	}
	return nil, fmt.Errorf("there is no actor %q at that point; there are: %s", wanted, strings.Join(names, ", "))
}
