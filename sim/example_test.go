package sim_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/sim"
)

const webJob = `
job "web" {
  group "web" {
    network {
      port "http" {}
    }
    service {
      name = "web"
      port = "http"
    }
    task "server" {
      driver = "raw_exec"
      config { command = "/usr/local/bin/server" }
      template {
        data        = "{{ key \"web/greeting\" }}"
        destination = "local/greeting"
      }
    }
  }
}`

func Example() {
	ctx := context.Background()
	job, err := jobspec.Parse("web.nomad.hcl", []byte(webJob), jobspec.Options{})
	if err != nil {
		log.Fatal(err)
	}
	node := sim.New(sim.Config{Seed: 1})
	if _, err := node.Place(ctx, job, troupe.Placement{ID: "web-1"}); err != nil {
		log.Fatal(err)
	}
	show := func(when string) {
		node.Advance(time.Minute)
		alloc, _ := node.Alloc(ctx, "web-1")
		fmt.Printf("%s: %s, %d restarts\n", when, alloc.Tasks[0].Phase, alloc.Tasks[0].Restarts)
	}

	show("without the key")
	node.SetKey("web/greeting", "hello")
	show("with it")
	node.ConsulDown()
	node.CrashAgent()
	show("after an outage and a crash")
	node.SetKey("web/greeting", "hej")
	node.ConsulUp()
	show("after a change")
	fmt.Println("broken invariants:", node.Close(ctx, troupe.StopTasks))
	// Output:
	// without the key: preparing, 0 restarts
	// with it: running, 0 restarts
	// after an outage and a crash: running, 0 restarts
	// after a change: running, 1 restarts
	// broken invariants: <nil>
}

func ExampleSweep() {
	job, err := jobspec.Parse("web.nomad.hcl", []byte(webJob), jobspec.Options{})
	if err != nil {
		log.Fatal(err)
	}
	report, err := sim.Sweep(context.Background(), sim.SweepOptions{First: 1, Seeds: 10, Jobs: []*jobspec.File{job}})
	if err != nil {
		log.Fatal(err)
	}
	for _, failure := range report.Failures {
		fmt.Println("runtime sim web.nomad.hcl", failure.Flags())
	}
	fmt.Println(report.Seeds, "seeds ran")
	// Output: 10 seeds ran
}

func ExampleCluster() {
	job, err := jobspec.Parse("web.nomad.hcl", []byte(webJob), jobspec.Options{})
	if err != nil {
		log.Fatal(err)
	}
	cluster := sim.NewCluster(sim.ClusterConfig{Seed: 1})
	cluster.SetKey("web/greeting", "hej")
	cluster.Behave(func(task sim.Task, b *sim.Behaviour) {
		if task.Node == "b" && task.Files["local/greeting"] == "hej" {
			b.ExitAfter, b.ExitCode = time.Second, 1
		}
	})
	for _, name := range []string{"a", "b", "c"} {
		node, err := cluster.Add(troupe.Config{Name: name, MemoryMB: 1024}, sim.Hardware{Cores: 2})
		if err != nil {
			log.Fatal(err)
		}
		if name == "c" {
			node.PowerOff()
		}
		ctx, cancel := cluster.WithTimeout(context.Background(), 10*time.Minute)
		if _, err := node.Place(ctx, job, troupe.Placement{ID: "web"}); err != nil {
			fmt.Println(err)
		} else {
			alloc, _ := node.WaitAlloc(ctx, "web", func(a troupe.Alloc) bool { return a.Health != "" })
			fmt.Printf("node %s: %s\n", name, alloc.Health)
		}
		cancel()
	}
	fmt.Println("broken invariants:", cluster.Close())
	// Output:
	// node a: healthy
	// node b: unhealthy
	// node c: the node cannot be reached
	// broken invariants: <nil>
}

// This scheduler takes an error to mean that nothing was placed, and tries the next node.
func ExampleExplore() {
	job, err := jobspec.Parse("web.nomad.hcl", []byte(webJob), jobspec.Options{})
	if err != nil {
		log.Fatal(err)
	}
	err = sim.Explore(context.Background(), sim.ExploreOptions{Seeds: 100}, func(ctx context.Context, cluster *sim.Cluster) error {
		for range 3 {
			if _, err := cluster.Add(troupe.Config{}, sim.Hardware{}); err != nil {
				return err
			}
		}
		for _, node := range cluster.Nodes() {
			if _, err := node.Place(ctx, job, troupe.Placement{ID: "web"}); err == nil {
				break
			}
		}

		cluster.EndFaults()
		replicas := 0
		for _, node := range cluster.Nodes() {
			if _, err := node.Alloc(ctx, "web"); err == nil {
				replicas++
			}
		}
		if replicas > 1 {
			return fmt.Errorf("there are %d replicas", replicas)
		}
		return nil
	})
	fmt.Println(err)
	// Output:
	// seed 1: there are 2 replicas
	//   0.000s fault 6: lost reply on node-1
	//   to repeat it, set First: 1, Seeds: 1, Faults: sim.Faults{6}
}
