package main

import (
	"log"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/sim"
)

// A test of the root package runs the program, on live nodes, and expects the same output.
func TestTheSchedulerDoesTheSameOnSimulatedNodes(t *testing.T) {
	var nodes []*troupe.Node
	for _, name := range []string{"a", "b", "c"} {
		node := sim.New(sim.Config{Name: name})
		// A simulated task runs no command. This is the allocation of replica 2 with version 3.
		node.SetBehaviour(troupe.TaskRef{Alloc: "worker-12", Name: "selftest"}, sim.Behaviour{ExitAfter: time.Second, ExitCode: 1})
		defer func() {
			if err := node.Close(t.Context(), troupe.StopTasks); err != nil {
				t.Error(err)
			}
		}()
		nodes = append(nodes, node.Node)
	}
	want, err := os.ReadFile("testdata/output.txt")
	if err != nil {
		t.Fatal(err)
	}
	var got strings.Builder
	log.SetFlags(0)
	log.SetOutput(&got)
	if err := demo(t.Context(), nodes); err != nil || got.String() != string(want) {
		t.Errorf("%v, with the output:\n%s", err, &got)
	}
}
