package cluster

import (
	"fmt"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/test/testenv"
)

func TestATaskRunsOnTheCoreThatTheServersReserve(t *testing.T) {
	onEachVersion(t, testenv.NomadOptions{}, func(r *rig) {
		n := r.join("pinning", "")
		r.run(testenv.ShellJob("pinned", "", "", "resources { cores = 1 }", `echo "[$NOMAD_CPU_CORES]" $(grep Cpus_allowed_list /proc/self/status); exec sleep 600`))
		id := r.awaitAllocs("pinned", 1, "running")[0].ID
		var alloc struct {
			AllocatedResources struct {
				Tasks map[string]struct{ CPU struct{ ReservedCores []int } }
			}
		}
		_, err := r.Client.Raw().Query("/v1/allocation/"+id, &alloc, nil)
		testenv.Check(r, err)
		reserved := strings.Trim(fmt.Sprint(alloc.AllocatedResources.Tasks["t"].CPU.ReservedCores), "[]")
		n.Until(fmt.Sprintf(`\[%s\] Cpus_allowed_list: %[1]s\n`, reserved), "logs", "pinned")
	})
}
