//go:build linux

package jobs

import (
	"fmt"
	"strings"
	"testing"
	"time"

	op "github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/messages"
)

// notes adds its version to a file of alloc/data, and to one of local/, at each start.
func notes(version int, group string) op.Spec {
	return op.Spec{
		ID: "notes", Script: fmt.Sprintf("echo v%d | tee -a ../alloc/data/db >> local/db; exec sleep 600", version),
		Group: "ephemeral_disk { sticky = true }\n" + group,
	}
}

// wantNotes waits for a version to run, and wants the first version's line in both of its files.
func wantNotes(t *testing.T, n *op.Node, version int) api.Alloc {
	t.Helper()
	line := fmt.Sprintf("v%d\n", version)
	alloc := n.Await("notes", "the line "+line, func(j op.Job) bool {
		return j.Runs(1) && !j.Live()[0].Canary && strings.HasSuffix(n.Read(j.Live()[0], "main/local/db"), line)
	}).Live()[0]
	for _, name := range []string{"alloc/data/db", "main/local/db"} {
		op.Check(t, op.Want(strings.HasPrefix(n.Read(alloc, name), "v0\n"), "version %d has lost the data of %s, which holds %q", version, name, n.Read(alloc, name)))
	}
	return alloc
}

func TestStickyDataSurvivesUpdatesThatOvertakeEachOther(t *testing.T) {
	t.Parallel()
	n := op.New(t).Boot("gc { keep_allocs = 1 }")
	n.Deploy(notes(0, ""))
	wantNotes(t, n, 0)
	for i := range 60 {
		n.Deploy(notes(2*i+1, ""))
		time.Sleep(time.Duration(i) * 400 * time.Microsecond)
		n.Deploy(notes(2*i+2, ""))
		wantNotes(t, n, 2*i+2)
	}
}

func TestStickyDataSurvivesAnUpdateWhoseSetupFails(t *testing.T) {
	t.Parallel()
	n := op.New(t)
	n.Unprivileged() // so that no network can be made
	n.Boot("").Deploy(notes(0, ""))
	wantNotes(t, n, 0)
	n.Deploy(notes(1, `network { mode = "none" }`))
	n.Says("notes", "cannot get its directories and network")
	n.Deploy(notes(2, ""))
	wantNotes(t, n, 2)
}

func TestOnlyAPurgeDeletesStickyData(t *testing.T) {
	t.Parallel()
	n := op.New(t).Boot(`gc { keep_for = "200ms" }`)
	// The collection of a job that has no sticky data shows that keep_for has passed.
	collection := func() {
		n.Deploy(op.Spec{ID: "clock", Type: "batch", Script: "sleep 0.3"})
		op.Eventually(t, func() error {
			_, err := n.Job("clock")
			return op.Want(err != nil, "the other job is still there")
		})
	}
	n.Deploy(notes(0, ""))
	wantNotes(t, n, 0)

	n.Deploy(notes(0, "count = 0"))
	n.Dead("notes")
	collection()
	n.Deploy(notes(1, ""))
	wantNotes(t, n, 1)

	n.Stop("notes")
	collection()
	n.Until("kept until it is purged", "why", "notes")
	n.Deploy(notes(2, ""))
	last := wantNotes(t, n, 2)

	n.Must("stop", "--purge", "notes")
	op.Check(t, op.Want(n.Read(last, "alloc/data/db") == "", "the purge has left the data"))
}

func TestAPromotedCanaryGivesWayToTheStickyData(t *testing.T) {
	t.Parallel()
	const update = "update {\ncanary = 1\nmin_healthy_time = \"100ms\"\n}"
	n := op.New(t).Boot("")
	n.Deploy(notes(0, update))
	wantNotes(t, n, 0)
	n.Deploy(notes(1, update))
	n.Await("notes", "a healthy canary", func(j op.Job) bool { return j.Runs(2) && j.Live()[1].Health == messages.Healthy })
	n.Until("as a canary it starts with an empty disk", "events", "notes")
	n.Must("promote", "notes")
	wantNotes(t, n, 1)
}
