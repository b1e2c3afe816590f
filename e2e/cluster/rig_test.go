package cluster

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/test/e2e"
	"github.com/troupe/troupe/internal/test/testenv"
)

func TestMain(m *testing.M) { operator.Main(m) }

// rig is a cluster in a network namespace of its own.
type rig struct {
	*testing.T
	*testenv.NomadCluster
}

// onEachVersion runs a test against servers of each version, side by side.
func onEachVersion(t *testing.T, options testenv.NomadOptions, test func(*rig)) {
	t.Parallel()
	for _, version := range testenv.NomadVersions {
		t.Run(version, func(t *testing.T) {
			if t.Parallel(); testenv.InNetns(t) {
				options := options
				options.Version = version
				test(&rig{t, testenv.StartNomadCluster(t, options)})
			}
		})
	}
}

// node is a Troupe agent that has joined.
type node struct {
	*e2e.Harness
	Agent *e2e.Process
	ID    string
}

// join starts a node with raw_exec, which knows only the first server, and waits until that holds it to be ready.
func (r *rig) join(name, config string, flags ...string) *node {
	r.Helper()
	n := &node{Harness: e2e.New(r.T)}
	n.Setenv("TROUPE_NAME", name)
	n.Setenv("TROUPE_RAW_EXEC_ENABLED", "true")
	n.Setenv("TROUPE_CLUSTER_CA_FILE", r.Certs.CAFile)
	n.Setenv("TROUPE_CLUSTER_CERT_FILE", r.Certs.CertFile)
	n.Setenv("TROUPE_CLUSTER_KEY_FILE", r.Certs.KeyFile)
	n.Agent = n.Harness.Agent(append([]string{"--servers", r.Agents[0].RPC, "--config", n.File("agent.hcl", config)}, flags...)...)
	n.ID = r.awaitNode(name, api.NodeStatusReady)
	return n
}

func (r *rig) awaitNode(name, status string) (id string) {
	r.Helper()
	testenv.Eventually(r, fmt.Sprintf("node %s is %s", name, status), func() bool {
		nodes, _, _ := r.Client.Nodes().List(nil)
		for _, node := range nodes {
			if node.Name == name && node.Status == status {
				id = node.ID
			}
		}
		return id != ""
	})
	return id
}

// run registers a job file, and does not wait for it.
func (r *rig) run(text string) {
	r.Helper()
	job, err := r.Client.Jobs().ParseHCL(text, false)
	testenv.Check(r, err)
	_, _, err = r.Client.Jobs().Register(job, nil)
	testenv.Check(r, err)
}

// nomad runs the nomad command, which must succeed, and returns its output.
func (r *rig) nomad(args ...string) string {
	r.Helper()
	out, err := r.Command(args...).CombinedOutput()
	if err != nil {
		r.Fatalf("nomad %s: %v\n%s", strings.Join(args, " "), err, out)
	}
	return string(out)
}

// awaitAllocs returns a job's allocations in a state, once there are exactly that many.
func (r *rig) awaitAllocs(job string, count int, state string) (found []*api.AllocationListStub) {
	r.Helper()
	var all []*api.AllocationListStub
	if !testenv.Poll(func() bool {
		all, _, _ = r.Client.Jobs().Allocations(job, true, nil)
		found = nil
		for _, alloc := range all {
			if alloc.ClientStatus == state {
				found = append(found, alloc)
			}
		}
		return len(found) == count
	}) {
		for _, alloc := range all {
			r.Logf("%s on %s: %s, %s: %s", alloc.ID[:8], alloc.NodeName, alloc.DesiredStatus, alloc.ClientStatus, alloc.ClientDescription)
		}
		r.Fatalf("job %s never had %d allocations that are %s", job, count, state)
	}
	return found
}

// awaitDeployment waits until the deployment of a job's version is in a state.
func (r *rig) awaitDeployment(job string, version uint64, state string) (found *api.Deployment) {
	r.Helper()
	testenv.Eventually(r, fmt.Sprintf("the deployment of version %d of %s is %s", version, job, state), func() bool {
		deployments, _, _ := r.Client.Jobs().Deployments(job, false, nil)
		for _, d := range deployments {
			if d.JobVersion == version && d.Status == state {
				found = d
			}
		}
		return found != nil
	})
	return found
}
