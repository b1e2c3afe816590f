package template

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/world/template/renderer"
	"github.com/troupe/troupe/messages"
)

// afterReading returns a world whose allocation "a1" has read these values of one key.
func afterReading(values ...string) *World {
	w := &World{read: map[messages.AllocID]*readAnswers{}}
	d := &dep{task: messages.TaskRef{Alloc: "a1"}, request: renderer.Request{Server: renderer.Consul, Path: "kv/db"}}
	d.Setting = true
	for _, value := range values {
		body, _ := json.Marshal([]struct{ Value []byte }{{[]byte(value)}})
		w.remember(d, renderer.Answer{Body: body, Rev: value})
	}
	return w
}

func TestThePartsOfAValueAreRedacted(t *testing.T) {
	for value, part := range map[string]string{
		"first line\nhunter2-line\n":   "hunter2-line",
		`{"password": "hunter2-map"}`:  "hunter2-map",
		`["hunter2-list", "other"]`:    "hunter2-list",
		`{"pin": 48151623}`:            "48151623",
		`"hunter2-string"`:             "hunter2-string",
		"aHVudGVyMi1iYXNlNjQ=":         "hunter2-base64",
		"aHVudGVyMi1lY2hvZWQK":         "hunter2-echoed", // with a newline
		"eyJwIjoiaHVudGVyMi1ib3RoIn0=": "hunter2-both",
	} {
		if got := afterReading(value).RedactAlloc("a1", "refused "+part+"!"); got != "refused [redacted]!" {
			t.Errorf("after reading %q: %q", value, got)
		}
	}
}

func TestAValueThatComesBackCountsAsTheLatest(t *testing.T) {
	w := afterReading("value-a", "value-b", "value-c", "value-d", "value-a", "value-e")
	if got := w.RedactAlloc("a1", "value-a value-c value-d value-e"); strings.Contains(got, "value") {
		t.Errorf("one of the last four values is left: %q", got)
	}
}
