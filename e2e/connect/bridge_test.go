package connect_test

import (
	"os/exec"
	"testing"

	"github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/test/testenv"
)

func aRestartRestoresFlushedPortMappings(t *testing.T) {
	n := operator.New(t)
	consul := n.UseConsul()
	n.Boot("").Deploy(operator.Spec{
		ID: "web", Script: "NOMAD_ADDR_http=:$NOMAD_PORT_http VERSION=mapped exec ${APP}",
		Group: "network {\nmode = \"bridge\"\nport \"http\" { to = 8080 }\n}",
	})
	alloc := n.Serves("web", 1, "mapped")[0]

	operator.Check(t, exec.Command(testenv.Binary(t, "nft"), "flush", "ruleset").Run()) // of the test's own namespace
	if operator.Ask(alloc) == "mapped" {
		t.Error("the port answers without its rules")
	}
	n.Agent.Stop().Expect(0)
	n.Again()
	n.Serves("web", 1, "mapped")
	n.Undisturbed(alloc)
	n.Stop("web")
	expectNothingLeft(t, n, consul)
}
