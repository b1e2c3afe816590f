package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"slices"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
)

// worker is the job, for a version. Version 3 fails its self-test as replica 2.
const worker = `job "worker" {
  update { min_healthy_time = "50ms" }
  group "worker" {
    restart { attempts = 0 }
    task "selftest" {
      lifecycle { hook = "prestart" }
      driver = "raw_exec"
      config {
        command = "test"
        args    = ["%d/${NOMAD_ALLOC_INDEX}", "!=", "3/2"]
      }
    }
    task "work" {
      driver = "raw_exec"
      config {
        command = "sleep"
        args    = ["600"]
      }
    }
  }
}`

var errUnhealthy = errors.New("a replica is unhealthy")

type scheduler struct {
	nodes    []*troupe.Node
	replicas []replica
	stable   int // the last version that was healthy everywhere
	// generation counts the decisions, so that a node can refuse one that arrives after a later one.
	generation uint64
}

type replica struct {
	node *troupe.Node // nil while it runs nowhere
	id   troupe.AllocID
}

// rollOut updates one replica at a time. At an unhealthy one it stops, and reverts those that it has changed.
func (s *scheduler) rollOut(ctx context.Context, version int) error {
	log.Printf("rolling out version %d", version)
	for index := range s.replicas {
		if err := s.update(ctx, index, version); errors.Is(err, errUnhealthy) && s.stable != 0 {
			return s.revert(ctx, index)
		} else if err != nil {
			return err
		}
	}
	s.stable = version
	return nil
}

func (s *scheduler) revert(ctx context.Context, last int) (err error) {
	log.Printf("reverting to version %d", s.stable)
	for index := last; index >= 0 && err == nil; index-- {
		err = s.update(ctx, index, s.stable)
	}
	return err
}

// update brings a replica to a version, in place if its node can, and waits for the node's verdict.
func (s *scheduler) update(ctx context.Context, index, version int) error {
	job, err := jobspec.Parse("worker.hcl", fmt.Appendf(nil, worker, version), jobspec.Options{})
	if err != nil {
		return err
	}
	s.generation++
	r, unused := &s.replicas[index], troupe.AllocID(fmt.Sprint("worker-", s.generation))
	if r.node == nil {
		r.node, r.id = s.emptiest(), unused
	}
	placement := troupe.Placement{ID: r.id, Index: index, Generation: s.generation}
	if _, err = r.node.Place(ctx, job, placement); errors.Is(err, troupe.ErrNotInPlace) {
		if err := r.node.StopAlloc(ctx, r.id, troupe.StopOptions{}); err != nil {
			return err
		}
		placement.Previous, placement.ID, r.id = r.id, unused, unused
		_, err = r.node.Place(ctx, job, placement)
	}
	if err != nil {
		return err
	}

	alloc, err := r.node.WaitAlloc(ctx, r.id, func(a troupe.Alloc) bool { return a.Health != "" })
	if err != nil {
		return err
	}
	log.Printf("  replica %d is %s with version %d on node %s", index, alloc.Health, version, r.node.Info().Name)
	if alloc.Health != messages.Healthy {
		return errUnhealthy
	}
	return nil
}

func (s *scheduler) emptiest() *troupe.Node {
	load := map[*troupe.Node]int{}
	for _, r := range s.replicas {
		load[r.node]++
	}
	return slices.MinFunc(s.nodes, func(a, b *troupe.Node) int { return cmp.Compare(load[a], load[b]) })
}

// heal moves the replicas of the nodes that have closed.
func (s *scheduler) heal(ctx context.Context) (err error) {
	s.nodes = slices.DeleteFunc(slices.Clone(s.nodes), func(node *troupe.Node) bool {
		select {
		case <-node.Done():
			return true
		default:
			return false
		}
	})
	for index, r := range s.replicas {
		if !slices.Contains(s.nodes, r.node) {
			s.replicas[index] = replica{}
			err = errors.Join(err, s.update(ctx, index, s.stable))
		}
	}
	return err
}

// stop ends the job on every node. No placement that is still on its way can revive it.
func (s *scheduler) stop(ctx context.Context) (err error) {
	s.generation++
	for _, node := range s.nodes {
		err = errors.Join(err, node.StopJob(ctx, troupe.JobKey{ID: "worker"}, troupe.StopOptions{Generation: s.generation}))
	}
	return err
}
