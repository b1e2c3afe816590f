package live

import (
	"reflect"

	"github.com/troupe/troupe/messages"
)

// redact strikes secrets from every text that a result has for people. The parts
// of the world do so too; this is the last check before the journal.
func redact(result messages.Result, strike func(string) string) messages.Result {
	inPlace := func(text *string) {
		if *text != "" {
			*text = strike(*text)
		}
	}
	switch r := result.(type) {
	case messages.TaskStarted:
		for i := range r.Warnings {
			inPlace(&r.Warnings[i])
		}
	case messages.Rendered:
		for i := range r.Templates {
			inPlace(&r.Templates[i].Fault.Text)
		}
	case messages.Polled:
		for i := range r.Answers {
			inPlace(&r.Answers[i].Text)
		}
	}
	fault := result.Failure()
	if inPlace(&fault.Text); fault == result.Failure() {
		return result
	}
	// Every result embeds its Fault.
	changed := reflect.New(reflect.TypeOf(result)).Elem()
	changed.Set(reflect.ValueOf(result))
	changed.FieldByName("Fault").Set(reflect.ValueOf(fault))
	result, _ = reflect.TypeAssert[messages.Result](changed)
	return result
}
