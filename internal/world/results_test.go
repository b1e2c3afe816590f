package world

import (
	"context"
	"strings"
	"testing"

	"github.com/troupe/troupe/messages"
)

func TestATasksValuesAreStruckFromItsOwnTextsAlone(t *testing.T) {
	mine := run("a", 1)
	worlds := RedactTasks([]World{worldFunc(func(_ context.Context, e messages.Effect, progress func(string)) messages.Result {
		progress("value")
		return messages.Failure(e, messages.Fault{Kind: messages.Failed, Text: "value"})
	})}, func(task messages.TaskRef, text string) string {
		if task == mine.Task {
			return strings.ReplaceAll(text, "value", "***")
		}
		return text
	})
	for want, effects := range map[string][]messages.Effect{
		"***": {
			messages.StartTask{Run: mine}, messages.InspectTask{Run: mine}, messages.WaitTask{Run: mine}, messages.SignalTask{Run: mine},
			messages.KillTask{Run: mine}, messages.RemoveRun{Run: mine}, messages.RegisterService{Task: mine.Task},
		},
		"value": {messages.StartTask{Run: run("b", 1)}, messages.ListAllocs{}},
	} {
		for _, e := range effects {
			var told string
			result, _ := worlds[0].Handle(t.Context(), e, func(text string) { told = text })
			if got := result.Failure().Text; got != want || told != want {
				t.Errorf("%T: the fault is %q and the progress %q, want %q", e, got, told, want)
			}
		}
	}
}
