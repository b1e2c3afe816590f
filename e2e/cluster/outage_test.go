package cluster

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/test/e2e"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/test/testenv"
)

// sinceVersion18 chooses between the two spellings of a setting for disconnected nodes.
func (r *rig) sinceVersion18(now, before string) string {
	if r.Version == "1.6.3" {
		return before
	}
	return "disconnect {\n" + now + "\n}"
}

func TestTasksOutlastTheServersAndTheAgent(t *testing.T) {
	onEachVersion(t, testenv.NomadOptions{ACL: true}, func(r *rig) {
		n := r.join("one", "")
		for _, id := range []string{"kept", "purged"} {
			r.run(shellJob(id, "", "", "", sleeps))
		}
		r.run(shellJob("timed", "", r.sinceVersion18(`stop_on_client_after = "2s"`, `stop_after_client_disconnect = "2s"`), "", sleeps))
		r.run(shellJob("once", `type = "batch"`, "", "", "echo ran; until [ -e "+n.Dir+"/go ]; do sleep 0.1; done"))
		for _, id := range []string{"kept", "purged", "timed", "once"} {
			r.awaitAllocs(id, 1, "running")
		}
		pids := n.pids("kept")

		r.Agents[0].Kill()
		n.Until("no server has answered for 2s", "why", "timed")
		// A stop shows before it is on disk, and a crash could undo it. Its signal waits for the disk.
		testenv.Eventually(r, "the timed job has stopped", func() bool { return n.pids("timed") == "" })
		n.Run("status").Expect(0, "no server answers")
		n.Agent.Kill()
		n.Agent = n.Agent.Again()
		n.File("go", "")
		n.Until("once is complete", "status", "once")
		n.Agent.Kill()

		r.Agents[0].Start()
		testenv.Eventually(r, "the server leads again", func() bool { _, _, err := r.Client.Jobs().Deregister("purged", true, nil); return err == nil })
		n.Agent = n.Agent.Again()
		if once := r.awaitAllocs("once", 1, "complete")[0]; n.Must("logs", once.ID[:8]) != "ran\n" {
			r.Errorf("the batch task has written %q", n.Must("logs", once.ID[:8]))
		}
		r.awaitAllocs("timed", 1, "failed")
		testenv.Eventually(r, "the purged job has stopped", func() bool { return n.pids("purged") == "" })
		if r.awaitAllocs("kept", 1, "running"); n.pids("kept") != pids {
			r.Errorf("the task was process %s, and is %s", pids, n.pids("kept"))
		}
	})
}

func TestANodeThatReturnsAsksFirst(t *testing.T) {
	onEachVersion(t, testenv.NomadOptions{Config: `server { heartbeat_grace = "6s" }`}, func(r *rig) {
		n := r.join("one", "")
		service := "update { min_healthy_time = \"100ms\" }\nservice {\nprovider = \"nomad\"\nname = \"patient\"\n}\n"
		r.run(shellJob("replaced", "", "", "", "echo started >> "+n.Dir+"/$NOMAD_ALLOC_ID; "+sleeps))
		r.run(shellJob("patient", "", service+r.sinceVersion18(`lost_after = "1h"`, `max_client_disconnect = "1h"`), "", sleeps))
		replaced, patient := r.awaitAllocs("replaced", 1, "running")[0].ID, r.awaitAllocs("patient", 1, "running")[0].ID
		r.awaitDeployment("patient", 0, api.DeploymentStatusSuccessful)

		n.Agent.Stop()
		n.Must("suspend", "--servers", r.Agents[0].RPC)
		r.awaitAllocs("replaced", 1, "lost")
		r.awaitAllocs("patient", 1, "unknown")
		r.Agents[0].Kill()
		n.Agent = n.Agent.Again()
		n.Until("the scheduler has yet to say", "why", "patient")

		r.Agents[0].Start()
		r.awaitNode("one", api.NodeStatusReady)
		r.awaitAllocs("replaced", 1, "complete")
		if starts := n.read(r, replaced); starts != "started\n" {
			r.Errorf("the allocation that was lost has %q", starts)
		}
		if back := r.awaitAllocs("patient", 1, "running")[0].ID; back != patient {
			r.Errorf("allocation %s runs in place of %s", back, patient)
		}
		testenv.Eventually(r, "its service is back", func() bool {
			services, _, _ := r.Client.Services().Get("patient", nil)
			return len(services) == 1 && services[0].AllocID == patient
		})

		// A node that the servers have forgotten registers again.
		r.nomad("operator", "api", "-X", "POST", "/v1/node/"+n.ID+"/purge")
		if again := r.awaitNode("one", api.NodeStatusReady); again != n.ID {
			r.Errorf("the node was %s, and is %s", n.ID, again)
		}
	})
}

func TestANodeFollowsARestoredSnapshot(t *testing.T) {
	onEachVersion(t, testenv.NomadOptions{}, func(r *rig) {
		n := r.join("one", "")
		r.run(shellJob("kept", "", "", "", sleeps))
		r.run(shellJob("stopped", "", "reschedule {\ndelay = \"5s\"\nunlimited = true\n}", "", sleeps))
		r.awaitAllocs("kept", 1, "running")
		r.awaitAllocs("stopped", 1, "running")
		pids, snapshot := n.pids("kept"), filepath.Join(r.TempDir(), "snapshot")
		r.nomad("operator", "snapshot", "save", snapshot)

		r.nomad("job", "stop", "-detach", "stopped")
		r.awaitAllocs("stopped", 1, "complete")
		r.run(shellJob("later", "", "", "", sleeps))
		r.awaitAllocs("later", 1, "running")
		n.Agent.Kill() // One that runs finds out only when its request times out.
		r.nomad("operator", "snapshot", "restore", snapshot)
		n.Agent = n.Agent.Again()

		r.awaitAllocs("stopped", 1, "failed")
		testenv.Eventually(r, "only the snapshot's jobs run", func() bool { return n.pids("later") == "" && n.pids("stopped") != "" })
		if n.pids("kept") != pids {
			r.Errorf("the task was process %s, and is %s", pids, n.pids("kept"))
		}
		n.Agent.Await("gone back to an earlier state")
		if log := n.Agent.Output(); strings.Contains(log, "begun anew") {
			r.Errorf("the agent says:\n%s", log)
		}

		// Nothing tells this restore from a collection: all else is as in the snapshot.
		snapshot += "2"
		r.nomad("operator", "snapshot", "save", snapshot)
		r.run(shellJob("db", "", "ephemeral_disk { sticky = true }", "", "echo precious > local/data; echo written; "+sleeps))
		db := r.awaitAllocs("db", 1, "running")[0].ID
		n.output(db)
		n.Agent.Kill()
		r.nomad("operator", "snapshot", "restore", snapshot)
		n.Agent = n.Agent.Again()
		n.Until("sticky data, and is kept", "status", "db")
		data := filepath.Join(n.DataDir, "alloc", db, "t", "local", "data")
		if text, err := os.ReadFile(data); string(text) != "precious\n" {
			r.Errorf("the sticky data is %q (%v)", text, err)
		}
		r.nomad("operator", "api", "-X", "PUT", "/v1/client/gc?node_id="+n.ID)
		if _, err := os.Stat(data); err == nil {
			r.Error("the sticky data outlasts a collection that was asked of the node")
		}
	})
}

func TestServersThatBeginAnewDestroyNothing(t *testing.T) {
	onEachVersion(t, testenv.NomadOptions{}, func(r *rig) {
		n := r.join("one", "")
		// The jobs also take the servers' log past the length of a new one.
		for _, id := range []string{"a", "b", "c", "old"} {
			r.run(shellJob(id, "", "", "", "echo precious; "+sleeps))
			r.awaitAllocs(id, 1, "running")
		}
		old, pids, snapshot := r.awaitAllocs("old", 1, "running")[0].ID, n.pids("old"), filepath.Join(r.TempDir(), "snapshot")
		r.nomad("operator", "snapshot", "save", snapshot)
		noticed := func() {
			n.Agent.Await("have begun anew")
			r.awaitNode("one", api.NodeStatusReady)
		}
		write := func() uint64 {
			meta, err := r.Client.Namespaces().Register(&api.Namespace{Name: "filler"}, nil)
			testenv.Check(r, err)
			return meta.LastIndex
		}

		// The new log is longer than the old one by the time the node is back.
		n.Agent.Kill()
		last := write()
		r.Agents[0].Wipe()
		for index := uint64(0); index <= last; {
			index = write()
		}
		n.Agent = n.Agent.Again()
		noticed()
		n.Agent.Kill()
		n.Agent = n.Agent.Again()
		n.Until("in contact with server", "status")
		n.Run("status").Expect(0, "have begun anew")
		r.nomad("operator", "snapshot", "restore", snapshot)
		testenv.Eventually(r, "the node has seen the snapshot", func() bool { return !strings.Contains(n.Run("status").Stderr, "begun anew") })
		if n.pids("old") != pids {
			r.Fatalf("the task was process %s, and is %q", pids, n.pids("old"))
		}

		// Without a snapshot, the first new work takes the place of the old.
		r.Agents[0].Wipe()
		noticed()
		r.run(shellJob("fresh", "", "", "", sleeps))
		r.awaitAllocs("fresh", 1, "running")
		n.Until("old is dead", "status", "old")
		n.Agent.Kill()
		n.Agent = n.Agent.Again()
		r.run(shellJob("later", "", "", "", sleeps))
		r.awaitAllocs("later", 1, "running")
		n.Run("logs", old[:8]).Expect(0, "precious")
	})
}

func (n *node) read(r *rig, name string) string {
	text, err := os.ReadFile(filepath.Join(n.Dir, name))
	testenv.Check(r, err)
	return string(text)
}

func TestAJoinIsRefusedWithItsCause(t *testing.T) {
	if t.Parallel(); !testenv.InNetns(t) {
		return
	}
	strict := "server {\nclient_introduction {\nenforcement = \"strict\"\n}\n}"
	r := &rig{t, testenv.StartNomadCluster(t, testenv.NomadOptions{Version: "1.11.3", ACL: true, TLS: true, Config: strict})}
	h, servers := e2e.New(t), "--servers="+r.Agents[0].RPC
	refused := func(cause string) {
		t.Helper()
		agent := h.Agent(servers)
		agent.Await(cause)
		agent.Stop()
	}
	h.Run("agent", "--servers", "http://127.0.0.1:4646").Expect(1, "HOST or HOST:PORT")
	h.Setenv("TROUPE_NAME", "one")
	refused("TLS settings")
	h.Setenv("TROUPE_CLUSTER_CERT_FILE", r.Certs.CertFile)
	h.Run("agent", servers).Expect(1, "needs all of cluster.ca_file")
	h.Setenv("TROUPE_CLUSTER_KEY_FILE", r.Certs.KeyFile)
	h.Setenv("TROUPE_CLUSTER_CA_FILE", testenv.NewCerts(t).CAFile)
	refused("unknown authority")
	h.Setenv("TROUPE_CLUSTER_CA_FILE", r.Certs.CAFile)
	refused("introduction token")

	var token string
	testenv.Eventually(t, "the servers can sign", func() bool {
		out, err := r.Command("node", "intro", "create").Output()
		token = regexp.MustCompile(`eyJ[\w.-]+`).FindString(string(out))
		return err == nil
	})
	agent := h.Agent(servers, "--intro-token-file", h.File("intro", token+"\r\n"))
	info, _, err := r.Client.Nodes().Info(r.awaitNode("one", api.NodeStatusReady), nil)
	if testenv.Check(t, err); info.Drivers["raw_exec"].Detected || info.Attributes["driver.raw_exec"] != "" {
		t.Error("raw_exec is on by default")
	}
	if output := agent.Stop().Stderr + h.Must("replay", "-v", h.DataDir); strings.Contains(output, "eyJ") {
		t.Errorf("a token is shown:\n%s", output)
	}

	// With the identity that it has been given, a collected node needs no second introduction.
	r.nomad("operator", "api", "-X", "POST", "/v1/node/"+info.ID+"/purge")
	agent = h.Agent(servers)
	r.awaitNode("one", api.NodeStatusReady)
	agent.Stop()
	h.Run("agent").Expect(1, "names no server")
	for _, file := range []string{"CA", "CERT", "KEY"} {
		h.Setenv("TROUPE_CLUSTER_"+file+"_FILE", "")
	}
	h.Run("agent").Expect(1, "belongs to a client of a Nomad cluster", "--servers")

	lone := e2e.New(t)
	agent = lone.Agent()
	lone.Must("run", lone.File("job.hcl", shellJob("local", `type = "batch"`, "", "", "true")))
	agent.Stop()
	lone.Run("agent", servers).Expect(1, "jobs of a lone node, such as local")
}
