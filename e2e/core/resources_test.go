package core_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/sys/fingerprint"
)

func TestCoresCountAsCPUAndATaskMayVolunteerForTheOOMKiller(t *testing.T) {
	n, machine := newNode(t).Boot(""), fingerprint.Read()
	spec := operator.Spec{
		ID: "sized", Type: "batch", Group: operator.Once, Task: "resources { cores = 1 }",
		Script: `for i in $(seq 50); do grep -q 700 /proc/$$/oom_score_adj && break; sleep 0.1; done; echo $NOMAD_CPU_LIMIT $(cat /proc/self/oom_score_adj)`,
	}
	n.Submit(strings.Replace(spec.String(), "config {", "config {\noom_score_adj = 700\n", 1))
	if got, want := n.Output("sized"), fmt.Sprintln(machine.MHz, 700); got != want {
		t.Errorf("the task says %q, want %q", got, want)
	}

	n.Deploy(operator.Spec{ID: "large", Script: "sleep 100", Task: fmt.Sprintf("resources { cores = %d }", machine.Cores+1)})
	n.Await("large", "the reason", func(j operator.Job) bool {
		return len(j.Allocs) == 0 && strings.HasSuffix(j.Unplaced["g"], fmt.Sprint("cores, and this node has ", machine.Cores))
	})
}

func TestATaskCannotAskForNoNetworkByItself(t *testing.T) {
	newNode(t).Boot("").Refuses(operator.Spec{ID: "cut", Script: "true", Task: "resources {\nnetwork { mode = \"none\" }\n}"}, "move the block to the group")
}
