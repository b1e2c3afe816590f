package troupe_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/sim"
)

var scaledKey = troupe.JobKey{Namespace: "default", ID: "j"}

func scalable(inJob, inGroup string) *jobspec.File {
	return parse(fmt.Sprintf("job \"j\" {\n%s\nupdate { max_parallel = 0 }\ngroup \"g\" {\n%s\nscaling {\nmin = 0\nmax = 50\n}\n%s\n}\n}",
		inJob, inGroup, task("raw_exec", command, "action \"a\" {\ncommand = \"ls\"\nargs = [\"-l\"]\n}")))
}

func TestAScaleGivesTheJobOfAFileWithThatCount(t *testing.T) {
	t.Parallel()
	ctx, n := patient(t), sim.New(sim.Config{})
	defer n.Close(ctx, troupe.LeaveTasks)
	must(n.Submit(ctx, scalable("", "")))
	if count := must(n.Job(ctx, scaledKey)).Job.Groups[0].Count; count != 0 {
		t.Errorf("the count is %d, and not the min", count)
	}
	must(n.Scale(ctx, scaledKey, "g", 2, troupe.ScaleOptions{}))
	if receipt := must(n.Submit(ctx, scalable("", "count = 2"))); !receipt.Unchanged || receipt.Version != 1 {
		t.Errorf("the file with that count gives %+v", receipt)
	}
	fails(t, errOf(n.Scale(ctx, scaledKey, "g", -1, troupe.ScaleOptions{})), troupe.ErrInvalid, "count is -1")
	fails(t, errOf(n.Scale(ctx, scaledKey, "h", 1, troupe.ScaleOptions{})), troupe.ErrInvalid, `no group "h"`)
	fails(t, errOf(n.Scale(ctx, scaledKey, "g", 1, troupe.ScaleOptions{IfVersion: new(0)})), troupe.ErrConflict, "has changed")
	fails(t, errOf(n.Scale(ctx, scaledKey, "g", 1, troupe.ScaleOptions{Message: strings.Repeat("x", 9000)})), troupe.ErrInvalid, "the limit is")
	for i := range 30 {
		must(n.NoteScaling(ctx, scaledKey, "g", true, troupe.ScaleOptions{Message: fmt.Sprint(i)}))
	}
	if events := must(n.Job(ctx, scaledKey)).ScalingEvents; len(events) != 20 || events[0].Message != "29" {
		t.Errorf("the events are %+v", events)
	}
}

func TestAScaleUndoesNoSubmit(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{})
	// A parameterized job starts no process.
	version := func(i int) *jobspec.File {
		return scalable(fmt.Sprintf("type = \"batch\"\nparameterized {}\nmeta { v = %d }", i), "")
	}
	must(r.Submit(r.ctx, version(0)))
	for i := 1; i <= 10; i++ {
		var all sync.WaitGroup
		errs := make([]error, 4)
		for k := range errs {
			all.Go(func() {
				if k == 0 {
					_, errs[k] = r.Submit(r.ctx, version(i))
				} else {
					_, errs[k] = r.Scale(r.ctx, scaledKey, "g", 3*i+k, troupe.ScaleOptions{})
				}
			})
		}
		all.Wait()
		r.ok(errors.Join(errs...))
		job := must(r.Job(r.ctx, scaledKey))
		source := must(r.Source(r.ctx, scaledKey, job.Versions[0].Number)).Job
		if job.Job.Meta["v"] != fmt.Sprint(i) || source.Meta["v"] != fmt.Sprint(i) || *source.TaskGroups[0].Count != job.Job.Groups[0].Count {
			t.Fatalf("after submit %d, the job is %+v, and its source %+v", i, job.Job, source)
		}
	}
}

func TestBlocksThatAnEarlierReleaseIgnoredRestartNothing(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"service", "batch"} {
		ctx, n := patient(t), sim.New(sim.Config{})
		defer n.Close(ctx, troupe.LeaveTasks)
		file := func() *jobspec.File { return scalable(fmt.Sprintf("type = %q", kind), "count = 1") }
		must(n.SubmitUnsealed(ctx, file(), ""))
		n.Advance(time.Second)
		before := must(n.Allocs(ctx, troupe.AllocFilter{}))[0]
		if args := must(n.ActionCommand(ctx, before.Tasks[0].Task, "a")); !slices.Equal(args, []string{"ls", "-l"}) {
			t.Errorf("%s: the action is %q", kind, args)
		}
		fails(t, errOf(n.Scale(ctx, scaledKey, "g", 51, troupe.ScaleOptions{})), troupe.ErrInvalid, "max of the scaling block is 50")

		receipt := must(n.Submit(ctx, file()))
		n.Advance(time.Minute)
		after := must(n.Allocs(ctx, troupe.AllocFilter{}))
		if len(after) != 1 || after[0].Tasks[0].Run != before.Tasks[0].Run || receipt.Unchanged != (kind == "batch") {
			t.Errorf("%s: %+v has led to %+v", kind, receipt, after)
		}
	}
}
