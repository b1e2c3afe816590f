package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/test/e2e"
	"github.com/troupe/troupe/internal/test/testenv"
)

// stickyJob adds a line to a file in alloc/data and to one in local/ wherever it starts, and reports both.
// A user other than root could not do so if the files came to belong to another.
const stickyJob = `job "sticky" {
	group "sticky" {
		ephemeral_disk { migrate = true }
		update { min_healthy_time = "100ms" }
		migrate { min_healthy_time = "100ms" }
		task "keep" {
			driver = "raw_exec"
			user   = %q
			config {
				command = "/bin/sh"
				args    = ["-c", <<-EOT
					set -e; umask 077; mkdir -p $NOMAD_ALLOC_DIR/data/dir
					echo ${node.unique.name} | tee -a $NOMAD_ALLOC_DIR/data/dir/log >> $NOMAD_TASK_DIR/log
					ln -sf dir/log $NOMAD_ALLOC_DIR/data/link
					echo $(cat $NOMAD_ALLOC_DIR/data/link) / $(cat $NOMAD_TASK_DIR/log) | tee %s/$NOMAD_ALLOC_ID
					exec sleep 600
					EOT
				]
			}
		}
	}
}`

// sticky is a rig on which stickyJob runs.
type sticky struct {
	*rig
	reports string
}

func (r *rig) runSticky(n *node, user string) sticky {
	r.Helper()
	reports := filepath.Join(n.Dir, "reports")
	testenv.Check(r, errors.Join(os.Mkdir(reports, 0), os.Chmod(reports, 0o777)))
	r.run(fmt.Sprintf(stickyJob, user, reports))
	return sticky{r, reports}
}

// awaitTrail waits until the sticky job runs on the last of these nodes, with the data of all.
func (r sticky) awaitTrail(nodes ...string) (alloc string) {
	r.Helper()
	testenv.Eventually(r, "the job runs on "+nodes[len(nodes)-1], func() bool {
		allocs, _, _ := r.Client.Jobs().Allocations("sticky", true, nil)
		for _, a := range allocs {
			if a.NodeName == nodes[len(nodes)-1] && a.ClientStatus == "running" && a.DesiredStatus == "run" {
				alloc = a.ID
			}
		}
		return alloc != ""
	})
	var out []byte
	testenv.Eventually(r, "the task reports", func() bool {
		out, _ = os.ReadFile(filepath.Join(r.reports, alloc))
		return len(out) > 0
	})
	if want := fmt.Sprintf("%[1]s / %[1]s\n", strings.Join(nodes, " ")); string(out) != want {
		r.Fatalf("its data has been on %q, and should have been on %q", out, want)
	}
	return alloc
}

func (r *rig) drainAway(node string) {
	r.Helper()
	_, err := r.Client.Nodes().UpdateDrain(node, &api.DrainSpec{Deadline: -1}, false, nil)
	testenv.Check(r, err)
}

func TestStickyDataFollowsAnAllocationBetweenNodes(t *testing.T) {
	onEachVersion(t, testenv.NomadOptions{ACL: true, TLS: true}, func(r *rig) {
		one := r.join("one", "", "--http", "0.0.0.0:0")
		job := r.runSticky(one, "")
		first := job.awaitTrail("one")

		// The nomad command tries the node's own address first.
		for want, args := range map[string][]string{
			"one\n":     {"alloc", "fs", first, "keep/local/log"},
			"one / one": {"alloc", "logs", "-stdout", first},
			"hello":     {"alloc", "exec", "-i=false", first, "/bin/echo", "hello"},
			"Memory":    {"alloc", "status", "-stats", first},
			"Uptime":    {"node", "status", "-stats", one.ID},
		} {
			if out := r.nomad(args...); !strings.Contains(out, want) {
				r.Errorf("nomad %v lacks %q:\n%s", args, want, out)
			}
		}
		r.expectSnapshotRefused(one, first)

		// Other nodes get the cluster's certificate, even if the API has one of its own.
		other := testenv.NewCerts(r)
		two := r.join("two", "", "--http", "127.0.0.1:0", "--http-cert", other.CertFile, "--http-key", other.KeyFile)
		r.drainAway(one.ID)
		second := job.awaitTrail("one", "two")

		r.nomad("alloc", "stop", "-detach", second)
		testenv.Eventually(r, "the allocation is stopped", func() bool {
			alloc, _, err := r.Client.Allocations().Info(second, nil)
			return err == nil && alloc.DesiredStatus == "stop"
		})
		job.awaitTrail("one", "two", "two")

		r.StartClient("own")
		own := r.awaitNode("own", api.NodeStatusReady)
		r.drainAway(two.ID)
		job.awaitTrail("one", "two", "two", "own")

		// A node needs no listener to take data in.
		deaf := r.join("deaf", "")
		r.drainAway(own)
		stranded := job.awaitTrail("one", "two", "two", "own", "deaf")
		deaf.Agent.Await("its sticky data cannot leave this node; set http.address.*alloc=" + stranded[:8])

		last := r.join("last", "")
		r.drainAway(deaf.ID)
		job.awaitTrail("last")
		last.Agent.Await("it starts without the sticky data of allocation " + stranded[:8] + ": its node deaf has no HTTP address")
	})
}

// expectSnapshotRefused tries each token that is not the allocation's migrate token.
func (r *rig) expectSnapshotRefused(n *node, alloc string) {
	r.Helper()
	info, _, err := r.Client.Nodes().Info(n.ID, nil)
	testenv.Check(r, err)
	own, err := os.ReadFile(filepath.Join(n.DataDir, "token"))
	testenv.Check(r, err)
	for _, token := range []string{"", string(own), r.Token} {
		config := &api.Config{Address: "http://" + info.HTTPAddr, SecretID: token, TLSConfig: &api.TLSConfig{CACert: r.Certs.CAFile}}
		if info.TLSEnabled != r.TLS {
			r.Fatalf("the node says that its TLS is %t", info.TLSEnabled)
		} else if r.TLS {
			config.Address = "https://" + info.HTTPAddr
		}
		client, err := api.NewClient(config)
		testenv.Check(r, err)
		if _, err := client.Raw().Response("/v1/client/allocation/"+alloc+"/snapshot", nil); err == nil || !strings.Contains(err.Error(), "403") {
			r.Errorf("a snapshot without the migrate token: %v", err)
		}
		client.Close()
	}
}

// expectRolesHold tries a joined node's own tokens on a raw_exec allocation of the namespace default.
func (r *rig) expectRolesHold(n *node, alloc string) {
	r.Helper()
	info, _, err := r.Client.Nodes().Info(n.ID, nil)
	testenv.Check(r, err)
	with := func(token string, args ...string) e2e.Result {
		command := n.Command(args...)
		command.Env = append(command.Env, "TROUPE_AGENT="+info.HTTPAddr, "TROUPE_TOKEN="+strings.TrimSpace(token))
		return n.Launch(command).Wait()
	}
	reader := n.Must("token", "create", "ann", "--role", "read")
	with(reader, "logs", alloc).Expect(0, "one / one")
	with(reader, "exec", alloc, "true").Expect(1, "needs the role deploy")
	with(n.Must("token", "create", "ci", "--role", "deploy"), "restart", alloc).Expect(1, "has not been allowed raw_exec")
	with(n.Must("token", "create", "team", "--role", "read", "--namespace", "team"), "logs", alloc).Expect(3)
	n.Must("token", "revoke", "ann")
	with(reader, "logs", alloc).Expect(4, "not known")
}

func TestStickyDataNeedsItsTokenWithoutACLsToo(t *testing.T) {
	onEachVersion(t, testenv.NomadOptions{}, func(r *rig) {
		one := r.join("one", "", "--http", "127.0.0.1:0")
		job := r.runSticky(one, "nobody")
		first := job.awaitTrail("one")
		r.expectSnapshotRefused(one, first)
		r.expectRolesHold(one, first)

		two := r.join("two", "", "--http", "127.0.0.1:0")
		r.drainAway(one.ID)
		lost := job.awaitTrail("one", "two")

		three := r.join("three", "")
		two.Agent.Stop()
		job.awaitTrail("three")
		three.Agent.Await("it starts without the sticky data of allocation " + lost[:8] + ": its node two is down")
	})
}
