package core_test

import (
	"os"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
)

// awaitUsage waits until the main task of an allocation uses what is wanted.
func awaitUsage(t *testing.T, n *operator.Node, id messages.AllocID, wanted func(nomad.MemoryStats, nomad.CpuStats) bool) {
	t.Helper()
	operator.Eventually(t, func() error {
		stats, err := n.API.Allocations().Stats(&nomad.Allocation{ID: string(id)}, nil)
		if err != nil || stats.Tasks["main"] == nil {
			return operator.Want(false, "the usage is %+v, %v", stats, err)
		}
		usage := stats.Tasks["main"].ResourceUsage
		return operator.Want(wanted(*usage.MemoryStats, *usage.CpuStats), "the task uses %+v and %+v", usage.MemoryStats, usage.CpuStats)
	})
}

func TestUsageCoversAllOfATasksProcessesAndNoOthers(t *testing.T) {
	t.Parallel()
	for name, driver := range map[string]string{"raw_exec": "raw_exec", "unprivileged": "raw_exec", "exec": "exec"} {
		t.Run(name, func(t *testing.T) {
			testenv.Require(t, driver != "exec" || os.Geteuid() == 0, "root")
			n := newNode(t)
			if name == "unprivileged" {
				n.Unprivileged()
			}
			// The work is done by a process that has left its session and its parent.
			n.Boot("").Deploy(operator.Spec{ID: "busy", Driver: driver, Script: "(setsid dd if=/dev/zero of=/dev/null bs=40M &); exec sleep 600"})
			n.Deploy(operator.Spec{ID: "idle", Driver: driver, Script: "exec sleep 600"})
			busy, idle := n.Running("busy", 1)[0].ID, n.Running("idle", 1)[0].ID
			awaitUsage(t, n, busy, func(memory nomad.MemoryStats, cpu nomad.CpuStats) bool {
				return memory.RSS > 40<<20 && memory.RSS < 60<<20 && memory.Usage > 40<<20 && cpu.Percent > 1 && cpu.Percent < 120 && cpu.TotalTicks > cpu.Percent
			})
			awaitUsage(t, n, idle, func(memory nomad.MemoryStats, cpu nomad.CpuStats) bool {
				return memory.Usage > 0 && memory.RSS < 8<<20 && cpu.Percent == 0 && len(cpu.Measured) > 0
			})
			n.Stop("busy")
			if stats, err := n.API.Allocations().Stats(&nomad.Allocation{ID: string(busy)}, nil); err != nil || len(stats.Tasks) > 0 {
				t.Errorf("a stopped allocation uses %+v, %v", stats, err)
			}
		})
	}
}
