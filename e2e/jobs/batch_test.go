//go:build linux

package jobs

import (
	"fmt"
	"strings"
	"testing"
	"time"

	op "github.com/troupe/troupe/e2e/internal/operator"
)

func TestAPeriodicJobLaunchesOnItsSchedule(t *testing.T) {
	t.Parallel()
	n := op.New(t).Boot("")
	everySecond := func(alone bool) string {
		return fmt.Sprintf("periodic {\ncron = \"* * * * * * *\"\ntime_zone = \"Asia/Kathmandu\"\nprohibit_overlap = %t\n}", alone)
	}
	n.Deploy(op.Spec{ID: "slow", Type: "batch", Job: everySecond(true), Script: "exec sleep 600"})
	n.Deploy(op.Spec{ID: "tick", Type: "batch", Job: everySecond(false), Script: "echo $NOMAD_JOB_PARENT_ID"})
	launched := func(id string, count int) []string {
		op.Eventually(t, func() error { return op.Want(len(n.Children(id)) >= count, "%s has launched %q", id, n.Children(id)) })
		return n.Children(id)
	}
	for _, child := range launched("tick", 3) {
		wantOutput(t, n, child, "tick\n")
	}
	slow := launched("slow", 1)
	op.Check(t, op.Want(len(slow) == 1, "launches overlap: %q", slow))
	n.Stop(slow[0])
	launched("slow", 2)

	n.Stop("tick")
	before := len(n.Children("tick"))
	time.Sleep(1500 * time.Millisecond)
	op.Check(t, op.Want(len(n.Children("tick")) == before, "a stopped job still launches"))
}

func TestADispatchedJobGetsItsPayloadAndMeta(t *testing.T) {
	t.Parallel()
	n := op.New(t).Boot("")
	n.Deploy(op.Spec{
		ID: "convert", Type: "batch", Script: "echo $NOMAD_META_format; cat local/input", Task: `dispatch_payload { file = "input" }`,
		Job: "parameterized {\npayload = \"required\"\nmeta_required = [\"format\"]\n}",
	})
	const payload = "any\x00bytes\xff"
	child, _, err := n.API.Jobs().Dispatch("convert", map[string]string{"format": "png"}, []byte(payload), "", nil)
	op.Check(t, err)
	wantOutput(t, n, child.DispatchedJobID, "png\n"+payload)

	_, _, err = n.API.Jobs().Dispatch("convert", nil, []byte(payload), "", nil)
	op.Check(t, op.Want(strings.Contains(fmt.Sprint(err), `needs meta "format"`), "a dispatch without its meta gives %v", err))
}

func TestADispatchersMetaStaysText(t *testing.T) {
	t.Parallel()
	n := op.New(t).Boot("")
	n.Deploy(op.Spec{
		ID: "par", Type: "batch", Script: "printenv NOMAD_META_k COPY NOMAD_META_own; echo '${NOMAD_META_k}'; cat local/k",
		Job:  "meta { own = \"${NOMAD_NAMESPACE}\" }\nparameterized { meta_required = [\"k\"] }",
		Task: "env { COPY = \"${NOMAD_META_k}\" }\ntemplate {\ndestination = \"local/k\"\ndata = \"{{ env `NOMAD_META_k` }}\"\n}",
	})
	const text = "${NOMAD_ALLOC_ID} $${PATH} ${PATH} 5$"
	child, _, err := n.API.Jobs().Dispatch("par", map[string]string{"k": text}, nil, "", nil)
	op.Check(t, err)
	wantOutput(t, n, child.DispatchedJobID, text+"\n"+text+"\ndefault\n"+text+"\n"+text)
	job, _, err := n.API.Jobs().Info(child.DispatchedJobID, nil)
	op.Check(t, err)
	op.Check(t, op.Want(job.Meta["k"] == text, "the API shows %q", job.Meta["k"]))
}

func TestASysbatchJobRunsOnce(t *testing.T) {
	t.Parallel()
	n := op.New(t).Boot("")
	spec := op.Spec{ID: "setup", Type: "sysbatch", Script: "echo done"}
	n.Deploy(spec)
	wantOutput(t, n, "setup", "done\n")
	n.Agent.Kill()
	n.Again()
	wantOutput(t, n, "setup", "done\n")
}

func TestAJobThatDoesNotFitNamesTheConstraint(t *testing.T) {
	t.Parallel()
	n := op.New(t).Boot(`meta { rack = "r1" }`)
	on := func(rack string) op.Spec {
		return op.Spec{ID: rack, Type: "batch", Script: "echo ${meta.rack}", Job: fmt.Sprintf(`
			constraint {
				attribute = "${attr.kernel.name}"
				value     = "linux"
			}
			constraint {
				attribute = "${meta.rack}"
				value     = %q
			}`, rack)}
	}
	n.Deploy(on("r1"))
	wantOutput(t, n, "r1", "r1\n")
	n.Deploy(on("r2"))
	job := n.Says("r2", `"Unplaced":\{"g":"[^,]*meta\.rack`)
	op.Check(t, op.Want(len(job.Allocs) == 0, "it was placed; the job is %s", job))
	n.Until(`meta\.rack.*r2`, "why", "r2")

	n.Agent.Stop()
	n.Boot(`meta { rack = "r2" }`)
	wantOutput(t, n, "r2", "r2\n")
}
