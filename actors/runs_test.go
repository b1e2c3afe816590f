package actors_test

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/actors"
	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/internal/sim/simnode"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
)

const parameterizedJob = `job "report" {
  type = "batch"
  parameterized {}
  group "g" {
    restart { attempts = 0 }
    reschedule { attempts = 0 }
    task "work" {
      driver = "raw_exec"
      config { command = "work" }
    }
  }
}`

func TestChildrenFromBeforeOutcomesWereSavedCountAsRuns(t *testing.T) {
	n := simnode.New(simnode.Options{Kinds: actors.Kinds()})
	defer n.Close()
	file, err := jobspec.Parse("report.hcl", []byte(parameterizedJob), jobspec.Options{})
	if err != nil {
		t.Fatal(err)
	}
	job, _ := file.Compile(jobspec.CompileOptions{})
	n.Start()
	n.Call(command.Submit{Job: job})
	// Each child but the last is stopped, the first two only after they have ended.
	for i, behaviour := range []model.Behaviour{{ExitAfter: time.Second}, {ExitAfter: time.Second, ExitCode: 1}, {}, {}} {
		n.Behave(messages.TaskRef{}, func(b *model.Behaviour) { *b = behaviour })
		child := n.Call(command.Dispatch{ForJob: command.ForJob{Job: job.Key}}).Job
		if n.Advance(5 * time.Second); i < 3 {
			n.Call(command.StopJob{ForJob: command.ForJob{Job: child}})
			n.Advance(5 * time.Second)
		}
	}
	before, _ := n.View.Job(job.Key)

	n.Crash()
	for _, record := range n.World.Records() {
		fields := []string{"Outcome"}
		if strings.Contains(record.Key, "#runs/") {
			fields = []string{"Recent", "Success", "Failure"}
		}
		for _, field := range fields {
			if at := bytes.Index(record.Value, []byte(field)); at >= 0 {
				record.Value[at] = 'X' // A field that is not known is skipped.
			}
		}
	}
	n.Start()
	n.Advance(time.Second)

	after, _ := n.View.Job(job.Key)
	var outcomes []messages.RunOutcome
	for _, run := range after.Status.Runs {
		outcomes = append(outcomes, run.Outcome)
	}
	want := []messages.RunOutcome{messages.RunRunning, messages.RunStopped, messages.RunFailed, messages.RunSucceeded}
	if !slices.Equal(outcomes, want) || !slices.Equal(after.Status.Runs, before.Status.Runs) || n.Checker.Violation != nil {
		t.Errorf("the runs are %+v, and were %+v; %v", after.Status.Runs, before.Status.Runs, n.Checker.Violation)
	}
}
