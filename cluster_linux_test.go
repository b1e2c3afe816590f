package troupe_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/test/testenv"
)

func TestAJoinedNodeWarnsOfTheBridgeThatNomadHasLeft(t *testing.T) {
	if t.Parallel(); !testenv.InNetns(t) {
		return
	}
	must(exec.Command("sh", "-c", "ip link add nomad type bridge && ip address add 172.26.64.1/20 dev nomad").Output())
	r := newRig(t, troupe.Config{Cluster: absentServers(t)})
	if r.ok(r.Close(r.ctx, troupe.StopTasks)); !strings.Contains(r.log.String(), "ip link del nomad") {
		t.Errorf("the log does not name the cure:\n%s", r.log.String())
	}
}
