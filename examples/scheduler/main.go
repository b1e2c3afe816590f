// Command scheduler is a tiny scheduler built on Troupe. It spreads four replicas over three nodes
// in this process, moves those of a node that closes, rolls out a good version, and reverts a bad one.
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"os/signal"
	"path/filepath"

	"github.com/troupe/troupe"
)

func main() {
	troupe.RunHelper()
	log.SetFlags(0)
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

	var nodes []*troupe.Node
	for _, name := range []string{"a", "b", "c"} {
		node, openErr := troupe.Open(ctx, troupe.Config{DataDir: filepath.Join(dir, name), Name: name, Address: "127.0.0.1"})
		if openErr != nil {
			return openErr
		}
		defer func() { err = errors.Join(err, node.Close(context.Background(), troupe.StopTasks)) }()
		nodes = append(nodes, node)
	}
	return demo(ctx, nodes)
}

// demo runs on live nodes here, and on simulated ones in the test.
func demo(ctx context.Context, nodes []*troupe.Node) error {
	s := scheduler{nodes: nodes, replicas: make([]replica, 4)}
	if err := s.rollOut(ctx, 1); err != nil {
		return err
	}
	log.Print("closing node b")
	if err := errors.Join(nodes[1].Close(ctx, troupe.StopTasks), s.heal(ctx)); err != nil {
		return err
	}
	for _, version := range []int{2, 3} {
		if err := s.rollOut(ctx, version); err != nil {
			return err
		}
	}
	return s.stop(ctx)
}
