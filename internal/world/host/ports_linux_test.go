package host

import (
	"net"
	"strconv"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages/effect"
)

func TestAProgramThatHoldsUDPBlocksOnlyADynamicPort(t *testing.T) {
	r, port := newSerialRig(t), testenv.FreePort(t)
	program, err := net.ListenPacket("udp", "127.0.0.1:"+strconv.Itoa(port))
	must(t, err)
	defer program.Close()
	claim := claimOf("a1", port)
	r.fails(claim, effect.Busy, strconv.Itoa(port))
	claim.Fixed = []int{port}
	r.ok(claim)
	warnings := r.ok(r.shell("raw_exec", "web", "", "true")).(effect.TaskStarted).Warnings
	if len(warnings) != 1 || !strings.Contains(warnings[0], "UDP port "+strconv.Itoa(port)) {
		t.Errorf("the task's warnings are %q", warnings)
	}
}
