package sim_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/sim"
)

// listJob has a service, a token, and a file that lists the service's instances.
const listJob = `job "web" {
  group "web" {
    network {
      port "http" { static = 80 }
    }
    service {
      name = "web"
      port = "http"
    }
    task "server" {
      driver = "raw_exec"
      config {
        command = "server"
        args    = ["${GREETING}"]
      }
      vault { policies = ["web"] }
      env { COLOUR = "red" }
      template {
        data        = "GREETING={{ key \"greeting\" }}\nPASSWORD={{ with secret \"kv/web\" }}{{ .Data.password }}{{ end }}"
        destination = "local/env"
        env         = true
      }
      template {
        data        = "{{ range service \"web\" }}{{ .Address }}{{ end }}"
        destination = "local/peers"
        change_mode = "noop"
      }
    }
  }
}`

var withVault = troupe.Config{Vault: troupe.VaultConfig{Address: "http://127.0.0.1:8200"}}

func is(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func running(a troupe.Alloc) bool { return a.State == messages.AllocRunning }

// pair returns two nodes that each run listJob as the allocation "web", and what each node's task last started with.
func pair(t *testing.T, config sim.ClusterConfig) (c *sim.Cluster, a, b *sim.Node, started map[string]sim.Task) {
	t.Helper()
	c, started = sim.NewCluster(config), map[string]sim.Task{}
	t.Cleanup(func() { must(t, c.Close()) })
	c.Behave(func(task sim.Task, _ *sim.Behaviour) { started[task.Node] = task })
	c.SetKey("greeting", "hello")
	c.SetSecret("kv/web", "sesame")
	for range 2 {
		node, err := c.Add(withVault, sim.Hardware{})
		must(t, err)
		_, err = node.Place(t.Context(), parse(t, listJob), troupe.Placement{ID: "web"})
		must(t, err)
	}
	c.Advance(time.Minute)
	return c, c.Nodes()[0], c.Nodes()[1], started
}

func restarts(t *testing.T, node *sim.Node) int {
	t.Helper()
	task, err := node.Task(t.Context(), troupe.TaskRef{Alloc: "web"})
	must(t, err)
	if task.Phase != messages.TaskRunning {
		t.Errorf("the task is %s", task.Phase)
	}
	return task.Restarts
}

func TestNodesShareTheClockAndTheServers(t *testing.T) {
	c, a, b, started := pair(t, sim.ClusterConfig{})
	c.SetKey("greeting", "hej")
	_, err := a.WaitAlloc(t.Context(), "web", func(a troupe.Alloc) bool { return a.Tasks[0].Restarts == 1 })
	must(t, err)
	a.Advance(time.Minute)
	if restarts(t, b) != 1 || b.Elapsed() != a.Elapsed() {
		t.Errorf("the other node has %d restarts at %s", restarts(t, b), b.Elapsed())
	}
	for _, name := range []string{"node-1", "node-2"} {
		task := started[name]
		if task.Env["GREETING"] != "hej" || task.Env["PASSWORD"] != "sesame" || task.Env["COLOUR"] != "red" || !strings.Contains(string(task.Config), `["hej"]`) ||
			task.Files["local/peers"] != "10.0.0.1:80,10.0.0.2:80" || task.Job.ID != "web" || task.Name != "server" {
			t.Errorf("%s started %+v", name, task)
		}
	}

	// Neither takes the other's service or token for its own, and the cluster outlives a node.
	must(t, a.Close(t.Context(), troupe.StopTasks))
	b.CrashAgent()
	c.Advance(70 * time.Minute) // past the tokens' TTL
	if len(a.ConsulServices()) != 0 || len(b.ConsulServices()) != 1 || restarts(t, b) != 1 {
		t.Errorf("the services are %q and %q, after %d restarts", a.ConsulServices(), b.ConsulServices(), restarts(t, b))
	}
}

func TestEachNodeHasItsOwnIdentityAndCapacity(t *testing.T) {
	c := sim.NewCluster(sim.ClusterConfig{})
	job := parse(t, `job "big" {
  task "t" {
    driver = "docker"
    config { image = "big" }
    resources { memory = 600 }
  }
}`)
	small, err := c.Add(troupe.Config{Name: "small", MemoryMB: 500}, sim.Hardware{Cores: 2, MHz: 1500})
	must(t, err)
	const id = "7d3c1f0e-5a52-4c0b-9d57-0a6f3f1f2b11"
	large, err := c.Add(troupe.Config{NodeID: id, MemoryMB: 1000}, sim.Hardware{})
	must(t, err)
	_, err = small.Place(t.Context(), job, troupe.Placement{ID: "a"})
	is(t, err, troupe.ErrConflict)
	_, err = large.Place(t.Context(), job, troupe.Placement{ID: "a"})
	must(t, err)
	if info := small.Info(); info.Attributes["cpu.totalcompute"] != "3000" || info.ID == id || large.Info().ID != id {
		t.Errorf("the nodes are %+v and %s", info, large.Info().ID)
	}
	for _, config := range []troupe.Config{{Name: "small"}, {NodeID: id}, {Address: "nowhere"}} {
		_, err = c.Add(config, sim.Hardware{})
		is(t, err, troupe.ErrInvalid)
	}
	must(t, c.Close())
	_, err = c.Add(troupe.Config{}, sim.Hardware{})
	is(t, err, troupe.ErrClosed)
	is(t, large.StopAlloc(t.Context(), "a", troupe.StopOptions{}), troupe.ErrClosed)
}

func TestANodeThatIsOffOrPartitioned(t *testing.T) {
	for name, test := range map[string]struct {
		begin, end func(*sim.Node)
		restarts   int
	}{
		"off":         {(*sim.Node).PowerOff, (*sim.Node).PowerOn, 1},
		"partitioned": {(*sim.Node).Partition, (*sim.Node).Reconnect, 0},
	} {
		t.Run(name, func(t *testing.T) {
			c, a, b, started := pair(t, sim.ClusterConfig{})
			ctx := t.Context()
			peers := func() string {
				c.Advance(5 * time.Minute)
				must(t, b.Restart(ctx, "web", troupe.RestartOptions{}))
				c.Advance(time.Minute)
				return started["node-2"].Files["local/peers"]
			}
			events, err := a.Subscribe(ctx, troupe.EventFilter{Backlog: troupe.AllEvents})
			must(t, err)
			test.begin(a)
			a.CrashAgent() // does not turn it on
			if got := peers(); got != "10.0.0.2:80" {
				t.Errorf("the other node finds %q", got)
			}
			before := c.Elapsed()
			_, err = a.Alloc(ctx, "web")
			is(t, err, sim.ErrUnreachable)
			_, err = a.WaitAlloc(ctx, "web", running)
			is(t, err, sim.ErrUnreachable)
			_, err = events.Next(ctx)
			is(t, err, sim.ErrUnreachable)
			is(t, a.StopAlloc(ctx, "web", troupe.StopOptions{}), sim.ErrUnreachable)
			if took := c.Elapsed() - before; took != 4*time.Second {
				t.Errorf("four calls took %s", took)
			}
			test.end(a)
			if got := peers(); got != "10.0.0.1:80,10.0.0.2:80" || restarts(t, a) != test.restarts {
				t.Errorf("afterwards the other node finds %q, and the task has had %d restarts", got, restarts(t, a))
			}
		})
	}
}

func TestAPartitionedNodeSeesNoChange(t *testing.T) {
	c, a, _, started := pair(t, sim.ClusterConfig{})
	a.Partition()
	c.SetKey("greeting", "hej")
	c.ConsulDown()
	c.ConsulUp()
	for _, want := range []string{"hello hej", "hej hej"} {
		c.Advance(10 * time.Minute)
		if got := started["node-1"].Env["GREETING"] + " " + started["node-2"].Env["GREETING"]; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
		a.Reconnect()
	}
}

func TestATaskWaitsForAServiceOnAnotherNode(t *testing.T) {
	c, a, b, _ := pair(t, sim.ClusterConfig{})
	must(t, b.StopAlloc(t.Context(), "web", troupe.StopOptions{}))
	a.Partition()
	c.Advance(time.Minute)
	_, err := b.Place(t.Context(), parse(t, `job "client" {
  task "t" {
    driver = "raw_exec"
    config { command = "client" }
    meta { troupe_wait_for = "web" }
  }
}`), troupe.Placement{ID: "client"})
	must(t, err)
	for _, want := range []error{context.DeadlineExceeded, nil} {
		ctx, cancel := c.WithTimeout(t.Context(), time.Minute)
		_, err = b.WaitAlloc(ctx, "client", running)
		cancel()
		is(t, err, want)
		a.Reconnect()
	}
}

func TestACommandWhoseReplyIsLostTakesEffect(t *testing.T) {
	_, a, _, _ := pair(t, sim.ClusterConfig{})
	a.LoseReply()
	is(t, a.StopAlloc(t.Context(), "web", troupe.StopOptions{}), sim.ErrUnreachable)
	_, err := a.WaitAlloc(t.Context(), "web", nil)
	must(t, err)
	must(t, a.StopJob(t.Context(), web, troupe.StopOptions{}))
}

func TestBehaviourCanDependOnTheVersion(t *testing.T) {
	node, _ := start(t, webJob)
	node.Cluster().Behave(func(task sim.Task, b *sim.Behaviour) { b.ExitAfter, b.ExitCode = time.Second, 10+task.Version })
	for version := 1; version <= 2; version++ {
		_, err := node.Submit(t.Context(), parse(t, strings.Replace(webJob, "bin/server", fmt.Sprint("bin/v", version), 1)))
		must(t, err)
		node.Advance(time.Minute)
		if !slices.ContainsFunc(node.Events(), func(e messages.Event) bool { return strings.Contains(e.Text, fmt.Sprint("code ", 10+version)) }) {
			t.Errorf("version %d has not exited with its code", version)
		}
	}
}

func TestWaitsEndInVirtualTime(t *testing.T) {
	node := sim.New(sim.Config{})
	defer func() { must(t, node.Cluster().Close()) }()
	waited := func(ctx context.Context, cancel context.CancelFunc) time.Duration {
		defer cancel()
		before := node.Elapsed()
		_, err := node.WaitIndex(ctx, math.MaxUint64)
		is(t, err, context.DeadlineExceeded)
		return node.Elapsed() - before
	}
	// On a busy machine, real time has used some of it up.
	if took := waited(context.WithTimeout(t.Context(), time.Minute)); took > time.Minute || took < 30*time.Second || took%time.Second != 0 {
		t.Errorf("a context of a real minute took %s", took)
	}
	for _, limit := range []time.Duration{0, 1500 * time.Millisecond, 25 * time.Hour} {
		if took := waited(node.Cluster().WithTimeout(t.Context(), limit)); took != limit {
			t.Errorf("a context of %s took %s", limit, took)
		}
	}
}

func TestCloseKillsTasksAtItsDeadline(t *testing.T) {
	node := sim.New(sim.Config{InventData: true})
	node.SetBehaviour(troupe.TaskRef{}, sim.Behaviour{IgnoreSignals: true})
	_, err := node.Submit(t.Context(), parse(t, strings.Replace(webJob, "driver =", "kill_timeout = \"25s\"\ndriver =", 1)))
	must(t, err)
	node.Advance(time.Minute)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	if err := node.Close(ctx, troupe.StopTasks); !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "were killed") {
		t.Error(err)
	}
}

func TestAPartitionEndsAWaitUnderAManualClock(t *testing.T) {
	_, a, _, _ := pair(t, sim.ClusterConfig{ManualClock: true})
	waiting, ended := make(chan struct{}, 1), make(chan error)
	go func() {
		_, err := a.WaitAlloc(t.Context(), "web", func(troupe.Alloc) bool { waiting <- struct{}{}; return false })
		ended <- err
	}()
	<-waiting
	a.Partition()
	is(t, <-ended, sim.ErrUnreachable)
}

func TestCloseSurvivesAPanicOfTheNodeActor(t *testing.T) {
	for _, manual := range []bool{false, true} {
		for panics := 1; panics <= 3; panics++ {
			_, a, _, _ := pair(t, sim.ClusterConfig{ManualClock: manual})
			for range panics {
				a.PanicActor("node")
			}
			if err := a.Close(t.Context(), troupe.StopTasks); err != nil || len(a.ConsulServices()) > 0 {
				t.Errorf("after %d panics: %v, with the services %q", panics, err, a.ConsulServices())
			}
		}
	}
}

// placeEverywhere tries until each of three nodes runs listJob, and checks that they still do after the faults.
func placeEverywhere(t *testing.T, log *strings.Builder) func(context.Context, *sim.Cluster) error {
	job := parse(t, listJob)
	return func(ctx context.Context, c *sim.Cluster) error {
		c.SetKey("greeting", "hello")
		c.SetSecret("kv/web", "sesame")
		for range 3 {
			node, err := c.Add(withVault, sim.Hardware{})
			must(t, err)
			_, err = node.Place(ctx, job, troupe.Placement{ID: "web"})
			c.Advance(5 * time.Second)
			fmt.Fprintln(log, err, c.Elapsed(), node.Events())
		}
		c.EndFaults()
		for _, node := range c.Nodes() {
			if _, err := node.Place(ctx, job, troupe.Placement{ID: "web"}); err != nil {
				return err
			}
			if _, err := node.WaitAlloc(ctx, "web", running); err != nil {
				return err
			}
		}
		return nil
	}
}

func TestExploreRepeatsItself(t *testing.T) {
	var first, second strings.Builder
	must(t, sim.Explore(t.Context(), sim.ExploreOptions{Seeds: 20}, placeEverywhere(t, &first)))
	must(t, sim.Explore(t.Context(), sim.ExploreOptions{Seeds: 20}, placeEverywhere(t, &second)))
	if first.String() != second.String() || !strings.Contains(first.String(), sim.ErrUnreachable.Error()) {
		t.Errorf("the runs differ, or had no faults:\n%s\n%s", &first, &second)
	}
}

func TestExploreInjectsEachKindAndShrinksToIt(t *testing.T) {
	job := parse(t, listJob)
	// It fails at any sign of trouble.
	test := func(ctx context.Context, c *sim.Cluster) error {
		c.SetKey("greeting", "hello")
		c.SetSecret("kv/web", "sesame")
		node, err := c.Add(withVault, sim.Hardware{})
		must(t, err)
		_, err = c.Add(withVault, sim.Hardware{})
		must(t, err)
		for range 5 {
			_, err := node.Place(ctx, job, troupe.Placement{ID: "web"})
			c.Advance(time.Second)
			found, _ := node.Fingerprint(ctx)
			if task, _ := node.Task(ctx, troupe.TaskRef{Alloc: "web"}); err != nil || len(found.Unhealthy) > 0 || task.Restarts > 0 || task.Phase != messages.TaskRunning {
				return errors.Join(err, fmt.Errorf("%v %s", found.Unhealthy, task.Phase))
			}
		}
		return nil
	}
	for _, kind := range []sim.FaultKind{sim.LostReply, sim.Partition, sim.PowerCut, sim.LostNode, sim.AgentCrash, sim.TaskCrash, sim.ConsulOutage, sim.VaultOutage} {
		var timeline strings.Builder
		options := sim.ExploreOptions{Kinds: []sim.FaultKind{kind}, Timeline: &timeline}
		found, ok := errors.AsType[*sim.Counterexample](sim.Explore(t.Context(), options, test))
		if !ok || len(found.Faults) > 2 || len(found.Story) != len(found.Faults) || !strings.Contains(found.Story[0], string(kind)) || strings.Count(timeline.String(), ": "+string(kind)) != len(found.Faults) {
			t.Fatalf("%s: %v\n%s", kind, found, &timeline)
		}
		options.First, options.Seeds, options.Faults = found.Seed, 1, found.Faults
		if again := sim.Explore(t.Context(), options, test); !reflect.DeepEqual(again, error(found)) {
			t.Errorf("it found %v\nand then %v", found, again)
		}
	}
}

func TestExploreReportsWhatIsWrongWithATest(t *testing.T) {
	runs := 0
	for want, test := range map[string]func(context.Context, *sim.Cluster) error{
		"panic: oops": func(context.Context, *sim.Cluster) error { panic("oops") },
		"depends on more than its seed": func(context.Context, *sim.Cluster) error {
			if runs++; runs == 3 {
				return errors.New("by chance")
			}
			return nil
		},
		"deadline exceeded": func(ctx context.Context, c *sim.Cluster) error {
			node, err := c.Add(troupe.Config{}, sim.Hardware{})
			must(t, err)
			node.Partition()
			for c.EndFaults(); ctx.Err() == nil; {
				if _, err := node.Jobs(ctx); err == nil {
					return nil
				}
			}
			return ctx.Err()
		},
	} {
		if err := sim.Explore(t.Context(), sim.ExploreOptions{Limit: time.Minute}, test); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	is(t, sim.Explore(t.Context(), sim.ExploreOptions{Kinds: []sim.FaultKind{"flood"}}, nil), troupe.ErrInvalid)
	ctx, cancel := context.WithCancel(t.Context())
	is(t, sim.Explore(ctx, sim.ExploreOptions{}, func(context.Context, *sim.Cluster) error { cancel(); return nil }), context.Canceled)
}
