package model_test

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/rs/zerolog"

	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/state/specs"
	"github.com/troupe/troupe/internal/state/store"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/internal/world"
	"github.com/troupe/troupe/internal/world/nomad"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

const (
	patience  = time.Minute
	beatEvery = 100 * time.Millisecond
)

func describeAlloc(job string, state messages.AllocState, health messages.Health, stopped bool) string {
	ended := state.Final() || state == model.Lost
	return fmt.Sprint(job, " ", state, when(health != "", " "+string(health)), when(stopped && !ended, " stopped"))
}

func describeServers(status string, allocs []string, services int) string {
	slices.Sort(allocs)
	return strings.Join(slices.Concat([]string{status}, allocs, []string{fmt.Sprint(services, " services")}), ", ")
}

type simulatedServers struct {
	*simulated
	beating bool
}

func newSimulatedServers(old bool) *simulatedServers {
	s := &simulatedServers{simulated: newSimulated(contract{})}
	s.StartServers(1)
	s.Nomad.Old = old
	return s
}

func (s *simulatedServers) address() string { return s.Nomad.Leader().Address }
func (s *simulatedServers) beat(on bool)    { s.beating = on }
func (s *simulatedServers) purgeNode()      { s.PurgeNode() }
func (s *simulatedServers) purge(job string) {
	s.PurgeJob(messages.JobKey{ID: job})
}

func (s *simulatedServers) stop(string) {}

func (s *simulatedServers) collect() {
	for _, a := range s.Nomad.State.Sorted() {
		if a.Over() {
			s.Collect(a.ID)
		}
	}
}

func (s *simulatedServers) run(job string, disconnect bool) {
	a, known := s.Nomad.State.Allocs[messages.AllocID(job)]
	if known {
		a.Version++
	}
	a.ID, a.Job, a.Disconnect = messages.AllocID(job), &messages.Job{Key: messages.JobKey{ID: job}, Spec: "spec"}, disconnect
	a.Deployment = fmt.Sprint(job, a.Version)
	s.Assign(a)
}

func (s *simulatedServers) await(t *testing.T, want string) {
	t.Helper()
	var got string
	for end := s.Now().Add(patience); got != want && s.Now() < end; drive(s.Machine, beatEvery) {
		if s.beating {
			s.begin(effect.Heartbeat{})(patience)
		}
		var allocs []string
		state := s.Nomad.State
		for _, a := range state.Allocs {
			allocs = append(allocs, describeAlloc(a.Job.Key.ID, a.State, a.Health, a.Stop != ""))
		}
		got = describeServers(string(state.Node.Status), allocs, len(state.Services))
	}
	if got != want {
		t.Fatalf("the servers hold %q, want %q", got, want)
	}
}

// actualServers is the live world's link, and a real server.
type actualServers struct {
	*actual
	cluster *testenv.NomadCluster
	runs    int

	mu      sync.Mutex // is held during a heartbeat
	beating bool
}

func newActualServers(t *testing.T, version string) *actualServers {
	a := &actualServers{actual: &actual{t: t, dir: t.TempDir()}, cluster: testenv.StartNomadCluster(t, testenv.NomadOptions{Version: version, ACL: true, Config: `server { heartbeat_grace = "3s" }`})}
	testenv.Eventually(t, "the servers have a key to sign with", func() bool {
		_, _, err := a.cluster.Client.Variables().Create(&api.Variable{Path: "probe", Items: api.VariableItems{"a": "a"}}, nil)
		return err == nil
	})
	db, secrets := must(must(store.Inspect(filepath.Join(a.dir, "state.db"))).Open()), secret.New([]byte("key"))
	link := must(nomad.New(nomad.Config{
		Node: joinedNode, CredentialsFile: filepath.Join(a.dir, "credentials"), Secrets: secrets, Specs: must(specs.Open(db, secrets, nil)), Log: zerolog.Nop(),
	}))
	link.Attach(admitAll{})
	a.parts = []world.World{link}

	var beats sync.WaitGroup
	beats.Go(func() {
		for ; t.Context().Err() == nil; time.Sleep(beatEvery) {
			if a.mu.Lock(); a.beating {
				a.handle(t.Context(), effect.Heartbeat{})
			}
			a.mu.Unlock()
		}
	})
	t.Cleanup(func() {
		beats.Wait()
		link.Close()
		testenv.Check(t, db.Close())
	})
	return a
}

// admitAll stands in for the node, of which the contract needs only that it compiles jobs.
type admitAll struct{ nomad.Node }

func (admitAll) Admit(_ context.Context, job *api.Job, _ string) (nomad.Admitted, error) {
	return nomad.Admitted{Spec: &messages.Job{Spec: messages.SpecID(fmt.Sprint(*job.ID, *job.Version))}}, nil
}

func (a *actualServers) address() string { return a.cluster.Agents[0].RPC }

func (a *actualServers) beat(on bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.beating = on
}

func (a *actualServers) run(id string, disconnect bool) {
	a.runs++
	task := api.NewTask("main", "raw_exec").SetConfig("command", "/bin/true")
	task.KillTimeout = new(time.Duration(a.runs) * time.Second)
	group := api.NewTaskGroup("app", 1).AddTask(task)
	if disconnect {
		group.MaxClientDisconnect, group.Disconnect = new(time.Hour), &api.DisconnectStrategy{LostAfter: new(time.Hour)} //nolint:staticcheck // Nomad 1.6 knows only the former.
	}
	job := api.NewServiceJob(id, id, "global", 50).AddDatacenter("dc1").AddTaskGroup(group)
	_, _, err := a.cluster.Client.Jobs().Register(job, nil)
	testenv.Check(a.t, err)
}

func (a *actualServers) stop(job string)  { a.deregister(job, false) }
func (a *actualServers) purge(job string) { a.deregister(job, true) }

func (a *actualServers) deregister(job string, purge bool) {
	id, _, err := a.cluster.Client.Jobs().Deregister(job, purge, nil)
	testenv.Check(a.t, err)
	testenv.Eventually(a.t, "the job's end is evaluated", func() bool {
		eval, _, err := a.cluster.Client.Evaluations().Info(id, nil)
		return err != nil || eval.Status != api.EvalStatusPending
	})
}

func (a *actualServers) collect() { testenv.Check(a.t, a.cluster.Client.System().GarbageCollect()) }

func (a *actualServers) purgeNode() {
	_, _, err := a.cluster.Client.Nodes().Purge(joinedNode.ID, nil)
	testenv.Check(a.t, err)
}

func (a *actualServers) await(t *testing.T, want string) {
	t.Helper()
	var got string
	client := a.cluster.Client
	if !testenv.Poll(func() bool {
		node, _, err := client.Nodes().Info(joinedNode.ID, nil)
		testenv.Check(t, err)
		stubs, _, err := client.Allocations().List(nil)
		testenv.Check(t, err)
		namespaces, _, err := client.Services().List(nil)
		testenv.Check(t, err)
		var allocs []string
		for _, stub := range stubs {
			var health messages.Health
			if d := stub.DeploymentStatus; d != nil && d.Healthy != nil {
				health = map[bool]messages.Health{true: messages.Healthy, false: messages.Unhealthy}[*d.Healthy]
			}
			allocs = append(allocs, describeAlloc(stub.JobID, messages.AllocState(stub.ClientStatus), health, stub.DesiredStatus != "run"))
		}
		services := 0
		for _, namespace := range namespaces {
			services += len(namespace.Services)
		}
		got = describeServers(node.Status, allocs, services)
		return got == want
	}) {
		t.Fatalf("the servers hold %q, want %q", got, want)
	}
}
