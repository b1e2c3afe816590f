//go:build linux

package crash

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe"
	op "github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/agent/api"
)

func decodeEvents(t *testing.T, text string) (events []troupe.Event) {
	t.Helper()
	for line := range strings.Lines(text) {
		var event troupe.Event
		if json.Unmarshal([]byte(line), &event) == nil {
			events = append(events, event)
		}
	}
	if len(events) == 0 {
		t.Fatalf("there is no event in %q", text)
	}
	return events
}

func TestEventsOutliveTheAgent(t *testing.T) {
	t.Parallel()
	n := op.New(t).Boot("journal { enabled = false }")
	n.Deploy(op.Spec{ID: "gone", Type: "batch", Script: "true"})
	n.Dead("gone")
	n.Must("stop", "--purge", "gone")
	n.Deploy(op.Spec{ID: "gone-not", Type: "batch", Script: "true", Job: "parameterized {}"})
	n.Must("dispatch", "gone-not")
	n.Deploy(op.Spec{ID: "web", Script: "trap '' HUP; exec sleep 1000"})
	web := n.Running("web", 1)[0]

	// The agent dies amid a stream of events.
	var last troupe.Event
	for range 3 {
		follower, sent := n.Start("events", "--json", "-f", "-n", "1"), make(chan struct{})
		go func() {
			defer close(sent)
			for n.API.Allocations().Signal(&nomad.Allocation{ID: string(web.ID)}, nil, "main", "SIGCONT") == nil {
			}
		}()
		follower.Await(`(?s)(Signaling.*){20}`)
		n.Agent.Kill()
		<-sent
		seen := decodeEvents(t, follower.Wait().Stdout)
		last = seen[len(seen)-1]
		n.Again()
		kept := decodeEvents(t, n.Must("events", "--json", "--since", "1h"))
		for _, event := range seen {
			if event.Seq > uint64(len(kept)) || kept[event.Seq-1].At != event.At || kept[event.Seq-1].Text != event.Text {
				t.Fatalf("%+v was seen, and is not among the %d that are kept", event, len(kept))
			}
		}
	}
	n.Until("Adopted", "events", "-n", "1", "web")
	resume := fmt.Sprintf("%s?follow=false&after=%d&epoch=%s", api.PathEvents, last.Seq, last.Epoch)
	body, err := n.Get(resume)
	op.Check(t, err)
	if next := decodeEvents(t, string(body))[0]; next.Seq != last.Seq+1 || next.Missed != 0 || next.Epoch == last.Epoch {
		t.Errorf("after %+v comes %+v", last, next)
	}

	for _, name := range []string{"gone", "gone@default"} {
		n.Run("events", name).Expect(0, `gone\.g\[0\]/main +Terminated`)
	}
	n.Run("events", "gone-not").Expect(0, `gone-not/dispatch-.*Terminated`)
	n.Run("events", "never").Expect(3, `no job, allocation or task is named "never"`)
	n.Run("events", "--since", "soon").Expect(2, `"soon" for "--since".*such as 10m`)
	if since := decodeEvents(t, n.Must("events", "--json", "--since", last.At.Std().Format(time.RFC3339Nano))); since[0].At != last.At {
		t.Errorf("since %v, the first is %+v", last.At, since[0])
	}
	if shown := n.Must("stop", "web"); strings.Contains(shown, "SIGCONT") || !strings.Contains(shown, "Killing") {
		t.Errorf("a stop shows:\n%s", shown)
	}

	// A power cut tears the file.
	n.Agent.Kill()
	path := filepath.Join(n.DataDir, "events", "events-1.log")
	info, err := os.Stat(path)
	op.Check(t, err)
	op.Check(t, os.Truncate(path, info.Size()-9))
	n.Again()
	n.Run("events", "gone").Expect(0, "Terminated")
	if body, _ := n.Get(resume); !strings.Contains(string(body), "events may have been lost") {
		t.Errorf("resuming gives %.200s", body)
	}
}

func TestOutputIsChosenByTimeAndRunAfterTheAgentAndTheKeeperDie(t *testing.T) {
	t.Parallel()
	n := op.New(t).Boot("")
	n.Deploy(op.Spec{ID: "web", Group: "count = 2\n" + op.Persistent, Script: `
		await() { until [ -e ${DIR}/$1 ]; do sleep 0.05; done; }
		if [ -e local/ran ]; then echo second; echo again >&2; await follow; echo live; exec sleep 1000; fi
		touch local/ran; printf 'early\nha'; await late; printf 'lf\nlate\n'; printf 'why\nit\nfailed' >&2; exit 1`})
	allocs := n.Running("web", 2)
	n.Until(`(?s)(\| ha\n.*){2}`, "logs", "web")
	time.Sleep(600 * time.Millisecond) // Times are kept to a second.
	since := time.Now().Format(time.RFC3339Nano)
	time.Sleep(600 * time.Millisecond)
	n.Kill(n.Keeper(), syscall.SIGKILL)
	n.Agent.Kill()
	n.Again()
	n.File("late", "")
	n.Until(`(?s)(second.*){2}`, "logs", "web")
	n.Until(`(?s)(again.*){2}`, "logs", "--stderr", "web")

	for want, args := range map[string][]string{
		"half\nlate\nsecond\n":        {"web[0]", "--since", since},
		"early\nhalf\nlate\nsecond\n": {"web[0]", "--since", "1h", "-n", "9"},
		"late\nsecond\n":              {"web[1]", "--since", since, "-n", "2"},
		"":                            {"web", "--since", time.Now().Add(time.Minute).Format(time.RFC3339)},
	} {
		if got := n.Run(append([]string{"logs"}, args...)...).Expect(0); got.Stdout != want || got.Stderr != "" {
			t.Errorf("%q gave %s", args, got)
		}
	}
	follower := n.Start("logs", "-f", "--since", since, "web")
	follower.Await(`(?s)(second.*){2}`)
	n.File("follow", "")
	if follower.Await(`(?s)(live.*){2}`); strings.Contains(follower.Output(), "early") || strings.Count(follower.Output(), "| half\n") != 2 {
		t.Errorf("following gives:\n%s", follower.Output())
	}

	n.Stop("web")
	for query, want := range map[string]string{
		"run=1": "why\nit\nfailed", "run=1&lines=2": "it\nfailed", "run=1&origin=end&offset=3": "led", "run=2": "again\n",
	} {
		if got, err := n.Get(fmt.Sprintf("/v1/client/fs/logs/%s?plain=true&type=stderr&%s", allocs[0].ID, query)); string(got) != want {
			t.Errorf("%s gave %q, %v", query, got, err)
		}
	}
	if entries, _ := os.ReadDir(n.Path(allocs[0], "alloc/logs")); len(entries) != 2 || n.Stdout(allocs[0]) != "early\nhalf\nlate\nsecond\nlive\n" {
		t.Errorf("alloc/logs has %v, and %q", entries, n.Stdout(allocs[0]))
	}
}
