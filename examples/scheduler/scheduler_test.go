package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/sim"
)

// addNodes gives a cluster the nodes that main opens.
func addNodes(cluster *sim.Cluster) (nodes []*troupe.Node, err error) {
	// A simulated task runs no command, so this does what `test A != B` would.
	cluster.Behave(func(task sim.Task, b *sim.Behaviour) {
		var config struct{ Args []string }
		if json.Unmarshal(task.Config, &config) == nil && task.Name == "selftest" && config.Args[0] == config.Args[2] {
			b.ExitCode = 1
		}
	})
	for _, name := range []string{"a", "b", "c"} {
		node, err := cluster.Add(troupe.Config{Name: name}, sim.Hardware{})
		if err != nil {
			return nil, err
		}
		nodes = append(nodes, node.Node)
	}
	return nodes, nil
}

// A test of the root package runs the program, on live nodes, and expects the same output.
func TestTheSchedulerDoesTheSameOnSimulatedNodes(t *testing.T) {
	cluster := sim.NewCluster(sim.ClusterConfig{})
	nodes, err := addNodes(cluster)
	want, readErr := os.ReadFile("testdata/output.txt")
	if err := errors.Join(err, readErr); err != nil {
		t.Fatal(err)
	}
	var got strings.Builder
	log.SetFlags(0)
	log.SetOutput(&got)
	if err := errors.Join(demo(t.Context(), nodes), cluster.Close()); err != nil || got.String() != string(want) {
		t.Errorf("%v, with the output:\n%s", err, &got)
	}
}

func TestTheSchedulerConvergesAfterFaults(t *testing.T) {
	log.SetOutput(io.Discard)
	err := sim.Explore(t.Context(), sim.ExploreOptions{Seeds: 25}, func(ctx context.Context, cluster *sim.Cluster) error {
		nodes, err := addNodes(cluster)
		if err != nil {
			return err
		}
		s := scheduler{nodes: nodes, replicas: make([]replica, 4)}
		for s.rollOut(ctx, 1) != nil && ctx.Err() == nil {
			cluster.Advance(time.Second)
		}
		// Under faults these may fail, and heal must put that right.
		_ = errors.Join(s.rollOut(ctx, 2), s.heal(ctx), s.rollOut(ctx, 3))

		cluster.EndFaults()
		cluster.Advance(time.Minute)
		if err := s.heal(ctx); err != nil {
			return err
		}
		if s.stable == 3 {
			return errors.New("the bad version counts as stable")
		}
		var want []string
		for index := range s.replicas {
			want = append(want, fmt.Sprintf("%d/%d", s.stable, index))
		}
		if err := expect(ctx, cluster, want); err != nil {
			return err
		}
		return errors.Join(s.stop(ctx), expect(ctx, cluster, nil))
	})
	if err != nil {
		t.Fatal(err)
	}
}

// expect requires that after a minute, the unfinished allocations of all nodes are the wanted ones, as VERSION/INDEX.
func expect(ctx context.Context, cluster *sim.Cluster, want []string) error {
	cluster.Advance(time.Minute)
	var got []string
	for _, node := range cluster.Nodes() {
		allocs, err := node.Allocs(ctx, troupe.AllocFilter{})
		if err != nil {
			return err
		}
		for _, alloc := range allocs {
			if !alloc.State.Final() {
				_, args, _ := strings.Cut(string(alloc.Job.Group("worker").Task("selftest").Config), `["`)
				got = append(got, fmt.Sprintf("%.1s/%d", args, alloc.Index))
			}
		}
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		return fmt.Errorf("the nodes have %q, and should have %q", got, want)
	}
	return nil
}
