package api

import (
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/access"
	"github.com/troupe/troupe/sim"
)

func TestTheAPIServesASimulatedNode(t *testing.T) {
	t.Parallel()
	node := sim.New(sim.Config{Seed: 1})
	listener := httptest.NewServer(access.As(access.Owner(), New(node.Node, Options{})))
	defer listener.Close()
	r := &fixture{t: t, ctx: t.Context(), url: listener.URL}
	client, err := nomad.NewClient(&nomad.Config{Address: listener.URL})
	r.ok(err)

	// Requests come on many goroutines, while the test moves the clock.
	var requests sync.WaitGroup
	for _, id := range []string{"web", "db", "cache"} {
		requests.Go(func() {
			task := nomad.NewTask("server", "docker").SetConfig("image", id)
			job := nomad.NewServiceJob(id, id, "global", 50).AddTaskGroup(nomad.NewTaskGroup("g", 1).AddTask(task))
			if _, _, err := client.Jobs().Register(job, nil); err != nil {
				t.Errorf("registering %s: %v", id, err)
			}
		})
	}
	node.Advance(time.Second)
	requests.Wait()
	node.Advance(time.Minute)

	job, _, err := client.Jobs().Info("web", nil)
	r.ok(err)
	if *job.Status != "running" || job.TaskGroups[0].Tasks[0].Config["image"] != "web" {
		t.Errorf("the job is %s, with the config %v", *job.Status, job.TaskGroups[0].Tasks[0].Config)
	}
	allocs, meta, err := client.Jobs().Allocations("web", false, nil)
	r.ok(err)
	if len(allocs) != 1 || allocs[0].ClientStatus != "running" {
		t.Fatalf("the allocations are %+v", allocs)
	}

	// A blocking query lets simulated time pass until there is a change.
	r.ok(node.CrashTask(troupe.TaskRef{Alloc: troupe.AllocID(allocs[0].ID)}, 3))
	for index := meta.LastIndex; allocs[0].TaskStates["server"].Restarts == 0; index = meta.LastIndex {
		allocs, meta, err = client.Jobs().Allocations("web", false, &nomad.QueryOptions{WaitIndex: index})
		if r.ok(err); meta.LastIndex <= index {
			t.Fatalf("nothing changed after index %d, and the task is %+v", index, allocs[0].TaskStates["server"])
		}
	}

	if status, text := r.do("GET", "/v1/client/fs/ls/"+allocs[0].ID+"?path=/", ""); status != http.StatusNotImplemented {
		t.Errorf("listing files gave %d: %s", status, text)
	}
	_, _, err = client.Jobs().Deregister("web", false, nil)
	r.ok(err)
	node.Advance(time.Minute)
	if job, _, err = client.Jobs().Info("web", nil); err != nil || *job.Status != "dead" {
		t.Errorf("after a stop: %+v, %v", job, err)
	}
	r.ok(node.Close(t.Context(), troupe.StopTasks))
}
