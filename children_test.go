package troupe_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/messages"
)

func TestWhatTheChildrenOfAJobInherit(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{})
	must(r.PutVariable(r.ctx, troupe.Variable{Path: "nomad/jobs/report", Items: map[string]string{"k": "variable"}}, nil))
	report := script{id: "report", run: "cat local/in && echo $(cat local/var) $NOMAD_META_a $NOMAD_META_b $NOMAD_META_db_password $NOMAD_JOB_PARENT_ID",
		group: "restart { attempts = 0 }\n" + `meta { b = "group" }`, job: `
type = "batch"
parameterized { meta_optional = ["a", "b"] }
periodic { crons = ["0 3 1 1 *"] }
meta {
  a           = "first"
  db_password = "made-up"
}`, task: `
dispatch_payload { file = "in" }
template {
  data        = "{{ with nomadVar \"nomad/jobs/report\" }}{{ .k }}{{ end }}"
  destination = "local/var"
}`}
	key := r.submit(report).Job
	empty := must(r.Dispatch(r.ctx, key, nil, nil)).Job
	full := must(r.Dispatch(r.ctx, key, map[string]string{"a": "given", "b": "given"}, []byte("payload "))).Job

	// Their schedules go on with the version that they were dispatched from.
	report.run = "echo second"
	r.submit(report)
	r.ok(r.StopJob(r.ctx, key, troupe.StopOptions{}))
	r.reopen()
	for child, want := range map[troupe.JobKey]string{empty: "variable first group made-up ", full: "payload variable given group made-up "} {
		launched := must(r.Dispatch(r.ctx, child, nil, nil)).Job
		ref := r.latest(launched)
		if alloc := r.finished(ref.Alloc); alloc.State != messages.AllocComplete {
			t.Errorf("%s: %s", launched, alloc.Reason)
		} else if got := r.output(ref, troupe.LogOptions{}); got != want+child.ID+"\n" {
			t.Errorf("%s printed %q", launched, got)
		}
		for shown, periodic := range map[troupe.JobKey]bool{child: true, launched: false} {
			job := r.showsNoPassword(shown).Job
			if args := fmt.Sprint(job.TaskGroups[0].Tasks[0].Config["args"]); !strings.Contains(args, "cat local/in") || job.IsPeriodic() != periodic {
				t.Errorf("%s is shown with %s and the schedule %v", shown, args, job.Periodic)
			}
		}
	}
}

func TestAChildNeedsTheConsentsThatItsParentHad(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{})
	key := r.submit(script{id: "work", job: "type = \"batch\"\nparameterized {}", group: noReschedule, run: "true"}).Job
	r.config.DisableRawExec = true
	r.reopen()
	if alloc := r.finished(r.latest(must(r.Dispatch(r.ctx, key, nil, nil)).Job).Alloc); !strings.Contains(alloc.Reason, "raw_exec.enabled") {
		t.Errorf("%s: %s", alloc.State, alloc.Reason)
	}
}
