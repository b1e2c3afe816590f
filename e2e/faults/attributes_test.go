//go:build linux

package faults

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	op "github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/test/testenv"
)

func constraint(attribute, operator, value string) string {
	return "constraint {\nattribute = \"${attr." + attribute + "}\"\noperator = \"" + operator + "\"\nvalue = \"" + value + "\"\n}\n"
}

func TestConsulsAttributesComeLateAndOutlastIt(t *testing.T) {
	t.Parallel()
	n := op.New(t)
	consul := n.UseConsul()
	consul.Stop()
	n.Boot("")
	n.Deploy(op.Spec{
		ID: "here", Job: constraint("consul.datacenter", "=", "dc1"), Group: op.Once,
		Task: op.Config(`{{ env "attr.consul.datacenter" }}`),
	})
	n.Says("here", `attr.consul.datacenter} is not set`)
	n.Deploy(op.Spec{ID: "without", Type: "batch", Job: constraint("consul.version", "is_not_set", ""), Script: "echo ran"})
	op.Check(t, op.Want(n.Output("without") == "ran\n", "a job that wants no Consul did not run"))

	consul.Start()
	here := n.Serves("here", 1, "dc1")[0]
	n.Deploy(op.Spec{ID: "elsewhere", Type: "batch", Job: constraint("consul.datacenter", "=", "another"), Script: "echo ran"})
	n.Says("elsewhere", `attr.consul.datacenter} is \\"dc1\\"`)
	n.Deploy(op.Spec{ID: "plain", Job: constraint("consul.datacenter", "=", "dc1"), Group: op.Once})
	plain := n.Running("plain", 1)[0]

	consul.Stop()
	n.Agent.Kill()
	n.Again()
	n.Undisturbed(here)
	n.Must("restart", "here")
	n.Serves("here", 1, "dc1")

	// An earlier release has kept no attributes.
	n.Agent.Kill()
	op.Check(t, os.Remove(filepath.Join(n.DataDir, "host", "attributes.json")))
	n.Again()
	n.Says("plain", `attr.consul.datacenter} is not set`)
	consul.Start()
	n.Await("plain", "a fit", func(j op.Job) bool { return len(j.Unplaced) == 0 })
	n.Undisturbed(plain)
}

func TestATasksConfigGetsTrueAttributesOrFails(t *testing.T) {
	t.Parallel()
	if !testenv.InNetns(t) {
		return
	}
	docker, vault := testenv.StartDocker(t), testenv.StartVault(t, testenv.VaultOptions{})
	docker.Stop()
	n := op.New(t)
	n.UseConsul()
	n.Setenv("TROUPE_DOCKER_HOST", docker.Host)
	n.Setenv("VAULT_ADDR", vault.Addr)
	n.Boot("")
	echo := func(id, text string) {
		n.Deploy(op.Spec{ID: id, Type: "batch", Group: op.Once, Script: "echo '" + text + "'"})
	}
	echo("engine", "${attr.driver.docker} ${attr.driver.docker.bridge_ip} ${attr.driver.docker.os_type}")
	n.Says("engine", "is not known until docker answers")
	docker.Start()
	echo("servers", "${attr.consul.version} ${attr.consul.server} ${attr.consul.sku} ${attr.vault.accessible} ${attr.vault.version} ${attr.driver.exec}")
	health, err := vault.Client.Sys().Health()
	op.Check(t, err)
	for id, want := range map[string]string{"engine": "1 172.17.0.1 linux", "servers": "1.7.3 true oss true " + health.Version + " 1"} {
		got := strings.TrimSpace(n.Output(id))
		op.Check(t, op.Want(got == want, "%s printed %q, want %q", id, got, want))
	}
	echo("misspelt", "${attr.kernel.nmae}")
	n.Says("misspelt", `has no attribute \$\{attr.kernel.nmae}`)
	op.Check(t, op.Want(n.Dead("misspelt").Failed, "a task ran with an unknown attribute"))
}
