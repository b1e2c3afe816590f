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

var (
	errUnhealthy = errors.New("a replica is unhealthy")
	errNoNode    = errors.New("no node answers")
)

type scheduler struct {
	nodes    []*troupe.Node
	replicas []replica
	stable   int // the last version that was healthy everywhere
	// generation counts the decisions, so that a node can refuse one that arrives after a later one.
	generation uint64
}

type replica struct {
	node    *troupe.Node // nil while it runs nowhere
	id      troupe.AllocID
	version int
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

// update brings a replica to a version. After an error it tries a new allocation, on a node that answers.
// The last one may run all the same, until heal finds it.
func (s *scheduler) update(ctx context.Context, index, version int) (err error) {
	for range 5 {
		if err = s.place(ctx, index, version); err == nil || errors.Is(err, errUnhealthy) {
			break
		}
		s.replicas[index] = replica{}
	}
	return err
}

// place updates a replica, in place if its node can, and waits for the node's verdict.
func (s *scheduler) place(ctx context.Context, index, version int) error {
	job, err := jobspec.Parse("worker.hcl", fmt.Appendf(nil, worker, version), jobspec.Options{})
	if err != nil {
		return err
	}
	s.generation++
	r, unused := &s.replicas[index], troupe.AllocID(fmt.Sprint("worker-", s.generation))
	if r.version = version; r.node == nil {
		nodes := s.answering(ctx)
		if len(nodes) == 0 {
			return cmp.Or(ctx.Err(), errNoNode)
		}
		r.node, r.id = s.emptiest(nodes), unused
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

// answering lists the nodes that are open and can be reached.
func (s *scheduler) answering(ctx context.Context) []*troupe.Node {
	return slices.DeleteFunc(slices.Clone(s.nodes), func(node *troupe.Node) bool {
		_, err := node.Health(ctx)
		return err != nil
	})
}

func (s *scheduler) emptiest(nodes []*troupe.Node) *troupe.Node {
	load := map[*troupe.Node]int{}
	for _, r := range s.replicas {
		load[r.node]++
	}
	return slices.MinFunc(nodes, func(a, b *troupe.Node) int { return cmp.Compare(load[a], load[b]) })
}

// heal replaces the replicas that have ended, cannot be reached or have the wrong version. Then it
// stops the allocations that are no replica. A real scheduler would call it every few seconds.
func (s *scheduler) heal(ctx context.Context) (err error) {
	for index, r := range s.replicas {
		if !r.lives(ctx) {
			s.replicas[index] = replica{}
		}
		if s.replicas[index].version != s.stable {
			err = errors.Join(err, s.update(ctx, index, s.stable))
		}
	}
	for _, node := range s.answering(ctx) {
		allocs, listErr := node.Allocs(ctx, troupe.AllocFilter{})
		err = errors.Join(err, listErr)
		for _, alloc := range allocs {
			if !alloc.State.Final() && !slices.ContainsFunc(s.replicas, func(r replica) bool { return r.id == alloc.ID }) {
				err = errors.Join(err, node.StopAlloc(ctx, alloc.ID, troupe.StopOptions{}))
			}
		}
	}
	return err
}

func (r replica) lives(ctx context.Context) bool {
	if r.node == nil {
		return false
	}
	alloc, err := r.node.Alloc(ctx, r.id)
	return err == nil && !alloc.State.Final()
}

// stop ends the job on every node that answers. No placement that is still on its way can revive it.
func (s *scheduler) stop(ctx context.Context) (err error) {
	s.generation++
	for _, node := range s.answering(ctx) {
		stopErr := node.StopJob(ctx, troupe.JobKey{ID: "worker"}, troupe.StopOptions{Generation: s.generation})
		if !errors.Is(stopErr, troupe.ErrNotFound) {
			err = errors.Join(err, stopErr)
		}
	}
	return err
}
