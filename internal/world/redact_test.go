package world

import (
	"context"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

func TestEveryKindOfResultIsRedacted(t *testing.T) {
	secret, hidden := effect.Fault{Kind: effect.Denied, Text: "secret"}, effect.Fault{Kind: effect.Denied, Text: "***"}
	hide := func(string) string { return "***" }
	for _, e := range append(effect.All(), effect.Poll{Deps: []effect.DepID{"a"}}) {
		if got := e.Redact(e.Fail(secret), hide); got.Failure() != hidden || !reflect.DeepEqual(got, e.Fail(hidden)) {
			t.Errorf("the result of %T became %+v", e, got)
		}
	}
	started := effect.StartTask{}.Redact(effect.TaskStarted{Warnings: []string{"secret"}}, hide)
	rendered := effect.Render{}.Redact(effect.Rendered{Templates: []effect.RenderedTemplate{{Fault: secret}}}, hide)
	if started.(effect.TaskStarted).Warnings[0] != "***" || rendered.(effect.Rendered).Templates[0].Fault != hidden {
		t.Errorf("got %+v and %+v", started, rendered)
	}
}

func TestATasksValuesAreRedactedFromItsOwnTextsAlone(t *testing.T) {
	mine := run("a", 1)
	config := Config{RedactTask: func(task messages.TaskRef, text string) string {
		if task == mine.Task {
			return strings.ReplaceAll(text, "value", "***")
		}
		return text
	}}
	fail := func(_ context.Context, e effect.Effect, progress func(effect.Progress)) effect.Result {
		progress(effect.Progress{Text: "value"})
		return e.Fail(effect.Fault{Kind: effect.Failed, Text: "value"})
	}
	for want, effects := range map[string][]effect.Effect{
		"***": {
			effect.StartTask{Run: mine}, effect.InspectTask{Run: mine}, effect.WaitTask{Run: mine}, effect.SignalTask{Run: mine},
			effect.KillTask{Run: mine}, effect.RemoveRun{Run: mine}, effect.RegisterService{Task: mine.Task},
			effect.CheckStart{Next: effect.StartTask{Run: mine}},
		},
		"value": {effect.StartTask{Run: run("b", 1)}, effect.ListAllocs{}},
	} {
		for _, e := range effects {
			synctest.Test(t, func(t *testing.T) {
				got := start(t, config, fail, atStart(func(c *loop.Context) { c.Do(slot(0), e) })).messages()
				if texts := []string{got[0].(effect.Progress).Text, got[1].(effect.Result).Failure().Text}; !slices.Equal(texts, []string{want, want}) {
					t.Errorf("%T: the progress and the fault are %q, want %q", e, texts, want)
				}
			})
		}
	}
}
