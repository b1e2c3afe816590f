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
