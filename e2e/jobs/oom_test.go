//go:build linux

package jobs

import (
	"fmt"
	"os"
	"slices"
	"testing"

	op "github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/messages"
)

func TestExecReportsTheOOMKillOfAChildAndKeepsTheExitCode(t *testing.T) {
	n := isolating(t).Boot("")
	for _, code := range []int{0, 3} {
		id := fmt.Sprint("parent", code)
		n.Deploy(op.Spec{
			ID: id, Type: "batch", Driver: "exec", Group: op.Once, Task: "resources { memory = 32 }",
			Script: fmt.Sprint("dd if=/dev/zero of=/dev/null bs=100M count=1; exit ", code),
		})
		job := n.Dead(id)
		exit := op.MainTask(job.Allocs[0]).Exit
		op.Check(t, op.Want(job.Failed == (code != 0) && exit != nil && exit.Code == code && exit.ChildOOM && !exit.OOM,
			"want exit code %d after a child's OOM kill, got %+v; the job is %s", code, exit, job))
		n.Until(fmt.Sprintf("exit code %d; a process of the task was killed for lack of memory", code), "events", id)

		alloc, _, err := n.API.Allocations().Info(string(job.Allocs[0].ID), nil)
		op.Check(t, err)
		flagged := false
		for _, state := range alloc.TaskStates {
			for _, event := range state.Events {
				flagged = flagged || event.Details["oom_killed"] == "true"
			}
		}
		op.Check(t, op.Want(flagged, "no event of Nomad's API has oom_killed"))
	}
}

func TestAKillSignalAfterAChildsOOMKillIsNotBlamedOnMemory(t *testing.T) {
	n := isolating(t).Boot("")
	n.Deploy(op.Spec{
		ID: "parent", Driver: "exec", Task: "resources { memory = 32 }\nkill_signal = \"SIGKILL\"",
		Script: "dd if=/dev/zero of=/dev/null bs=100M count=1; echo survived; exec sleep 600",
	})
	n.Until("survived", "logs", "parent")
	n.Stop("parent")
	if exit := op.MainTask(n.Dead("parent").Allocs[0]).Exit; exit == nil || exit.OOM || !exit.ChildOOM {
		t.Errorf("it ended with %+v", exit)
	}
}

func TestTheOOMKillOfAChildIsAnEventWhileTheTaskRuns(t *testing.T) {
	n := isolating(t).Boot("")
	n.Deploy(op.Spec{
		ID: "parent", Driver: "exec", Task: "resources { memory = 32 }",
		Script: "while :; do dd if=/dev/zero of=/dev/null bs=100M count=1; until rm local/again 2>/dev/null; do sleep 0.1; done; done",
	})
	const event = `Out of Memory.* a process of the task was killed for lack of memory.*its limit is 32 MiB`
	n.Until(event, "events", "parent")
	n.Until("one of its processes was killed for lack of memory", "why")
	alloc := n.Running("parent", 1)[0]
	first := op.MainTask(alloc).OOMAt

	n.Deploy(op.Spec{ID: "other", Type: "batch", Script: "true"}) // Its receipt says that the event is on disk too.
	n.Agent.Kill()
	n.Again()
	n.Until("Adopted", "events", "parent")
	op.Check(t, os.WriteFile(n.Path(alloc, "main/local/again"), nil, 0o644))
	task := op.MainTask(n.Await("parent", "another kill", func(j op.Job) bool { return op.MainTask(j.Allocs[0]).OOMAt > first }).Allocs[0])
	events := slices.DeleteFunc(task.Events, func(e messages.Event) bool { return e.Type != messages.EventOOM })
	op.Check(t, op.Want(first != 0 && len(events) == 2 && events[0].Text == events[1].Text, "two kills have the events %+v", events))
	n.Undisturbed(alloc)
}
