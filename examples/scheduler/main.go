// Command scheduler is a tiny scheduler built on Troupe. It spreads six allocations
// over three nodes in this process, closes one node, and moves its allocations.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"slices"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
)

const replicas = 6

const worker = `job "worker" {
  task "work" {
    driver = "raw_exec"
    config {
      command = "sleep"
      args    = ["600"]
    }
  }
}`

func main() {
	troupe.RunHelper()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	dir, err := os.MkdirTemp("", "troupe-scheduler")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	var s scheduler
	if s.job, err = jobspec.Parse("worker.hcl", []byte(worker), jobspec.Options{}); err != nil {
		return err
	}
	for _, name := range []string{"a", "b", "c"} {
		node, openErr := troupe.Open(ctx, troupe.Config{DataDir: filepath.Join(dir, name), Name: name, Address: "127.0.0.1"})
		if openErr != nil {
			return openErr
		}
		defer func() { err = errors.Join(err, node.Close(context.Background(), troupe.StopTasks)) }()
		s.members = append(s.members, &member{node: node})
	}

	for index := range replicas {
		if err := s.place(ctx, index); err != nil {
			return err
		}
	}
	fmt.Println("closing node b")
	if err := s.members[1].node.Close(ctx, troupe.StopTasks); err != nil {
		return err
	}
	return s.heal(ctx)
}

type scheduler struct {
	job     *jobspec.File
	members []*member
	placed  int
}

// member is a node, and the replicas that it has been given.
type member struct {
	node     *troupe.Node
	replicas []int
}

// place runs a replica on the node that has the fewest, and waits until it runs.
func (s *scheduler) place(ctx context.Context, index int) error {
	m := slices.MinFunc(s.members, func(a, b *member) int { return cmp.Compare(len(a.replicas), len(b.replicas)) })
	s.placed++
	id := troupe.AllocID(fmt.Sprintf("worker-%d", s.placed)) // an id is never used twice
	if _, err := m.node.Place(ctx, s.job, troupe.Placement{ID: id, Index: index}); err != nil {
		return err
	}
	alloc, err := m.node.WaitAlloc(ctx, id, func(a troupe.Alloc) bool { return a.State != messages.AllocPending })
	if err != nil {
		return err
	}
	if alloc.State != messages.AllocRunning {
		return fmt.Errorf("replica %d did not start: %s", index, alloc.Reason)
	}
	m.replicas = append(m.replicas, index)
	fmt.Printf("replica %d runs on node %s\n", index, m.node.Info().Name)
	return nil
}

// heal moves the replicas of the nodes that have closed.
func (s *scheduler) heal(ctx context.Context) error {
	var homeless []int
	s.members = slices.DeleteFunc(s.members, func(m *member) bool {
		select {
		case <-m.node.Done():
			homeless = append(homeless, m.replicas...)
			return true
		default:
			return false
		}
	})
	for _, index := range homeless {
		if err := s.place(ctx, index); err != nil {
			return err
		}
	}
	return nil
}
