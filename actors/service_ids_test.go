package actors_test

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/actors"
	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/internal/sim/simnode"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
)

const meshedJob = `job "web" {
  group "g" {
    count = %d
    network { mode = "bridge" }
    service {
      name = "web"
      port = "8080"
      connect {
        sidecar_service {}
      }
    }
    task "app" {
      driver = "raw_exec"
      config { command = "app" }
    }
  }
}`

func TestAnAllocationWhoseRecordNamesNoPrefixKeepsNomadsServiceIDs(t *testing.T) {
	var writes []string
	n := simnode.New(simnode.Options{Kinds: actors.Kinds(), Record: func(e simnode.Entry) {
		switch e := e.Output.(type) {
		case effect.RegisterService:
			writes = append(writes, e.ID)
		case effect.DeregisterService:
			writes = append(writes, e.ID)
		}
	}})
	defer n.Close()
	submit := func(count int) {
		file, err := jobspec.Parse("web.hcl", fmt.Appendf(nil, meshedJob, count), jobspec.Options{})
		if err != nil {
			t.Fatal(err)
		}
		job, _ := file.Compile(jobspec.CompileOptions{})
		n.Call(command.Submit{Job: job})
		n.Advance(time.Minute)
	}

	// The field goes before the allocation has done anything with it.
	n.World.Inject(model.Injection{Effect: "PrepareAlloc", Kind: effect.Unreachable})
	n.Start()
	submit(1)
	n.Crash()
	for _, record := range n.World.Records() {
		if at := bytes.Index(record.Value, []byte("ServicePrefix")); at >= 0 {
			record.Value[at] = 'X' // A field that is not known is skipped.
		}
	}
	n.World.Heal()
	n.Start()
	n.Advance(time.Minute)
	old := n.View.Allocs(messages.JobKey{}, "")[0].Status
	proxy := n.World.Process(effect.RunRef{Task: messages.TaskRef{Alloc: old.ID, Name: "connect-proxy-web"}, Run: 1})

	n.Crash()
	n.Start()
	submit(2) // updates the old allocation in place
	n.Call(command.Restart{ForJob: command.ForJob{Job: old.Job.Key}, Alloc: old.ID, Task: "app"})
	n.Advance(time.Minute)

	ids := slices.Sorted(maps.Keys(n.World.Consul.Services))
	if len(ids) != 2 || ids[0] != "_nomad-task-"+string(old.ID)+"-group-g-web-8080" || !strings.HasPrefix(ids[1], "_troupe-task-") {
		t.Errorf("want an old id and a new one, got %q", ids)
	}
	if !slices.Equal(writes, ids) || !proxy.Running() || n.Checker.Violation != nil {
		t.Errorf("the writes were %q, and the first proxy runs: %t; %v", writes, proxy.Running(), n.Checker.Violation)
	}
}
