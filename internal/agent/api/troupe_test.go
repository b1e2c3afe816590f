package api

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/access"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
)

func TestAJobSaysWhatItsTaskWaitsForAndWhyItRestarted(t *testing.T) {
	r := newFixture(t, Options{})
	r.submit(script{id: "web", run: idle, task: `template {
  destination = "local/out"
  splay       = "0s"
  data        = "{{ with nomadVar \"nomad/jobs/web\" }}{{ .k }}{{ end }}"
}`})
	task := func() troupe.Task { return get[Job](r, PathJob+"web").Allocs[0].Tasks[0] }
	testenv.Eventually(t, "the task to wait", func() bool { return strings.Contains(task().Waiting, "nomad/jobs/web") })
	r.want("PUT", "/v1/var/nomad/jobs/web", `{"Items": {"k": "1"}}`, 200)
	testenv.Eventually(t, "the start", func() bool { return task().Phase == messages.TaskRunning })
	r.want("PUT", "/v1/var/nomad/jobs/web", `{"Items": {"k": "2"}}`, 200)
	testenv.Eventually(t, "the restart", func() bool { return task().Run == 2 && task().Phase == messages.TaskRunning })
	wantText(t, "the chain", strings.Join(task().RestartChain, "\n"), "nomad/jobs/web", "local/out")

	equal(t, "the group", get[[]Job](r, PathJobs)[0].Groups[0], Group{Name: "g", Replicas: messages.Replicas{Desired: 1, Healthy: 1}, Running: 1, ProgressDeadline: 10 * time.Minute})
	alloc := get[Alloc](r, PathAlloc+string(task().Task.Alloc))
	equal(t, "the allocation's job", alloc.Placement.Job.ID, "web")
	equal(t, "allocations of another job", len(get[[]Alloc](r, PathAllocs+"?job=we")), 0)
}

func eventsIn(t *testing.T, text string) (events []troupe.Event) {
	t.Helper()
	for decoder := json.NewDecoder(strings.NewReader(text)); decoder.More(); {
		events = append(events, troupe.Event{})
		if err := decoder.Decode(&events[len(events)-1]); err != nil {
			t.Fatal(err)
		}
	}
	return events
}

func TestEventsAreFilteredAndHaveABacklog(t *testing.T) {
	r := newFixture(t, Options{})
	live := json.NewDecoder(r.open("GET", PathEvents+"?job=b", "").Body)
	r.start(script{id: "a", run: idle})
	r.start(script{id: "b", run: idle})
	for event := (troupe.Event{}); event.Type != messages.EventStarted; {
		r.ok(live.Decode(&event))
		equal(t, "the job", event.Job.ID, "b")
	}
	past := eventsIn(t, r.want("GET", PathEvents+"?job=a&backlog=2&follow=false", "", 200))
	if len(past) != 2 || past[0].Job.ID != "a" || past[0].Seq >= past[1].Seq {
		t.Errorf("the backlog is %+v", past)
	}
	resume := fmt.Sprintf("%s?job=a&follow=false&after=%d", PathEvents, past[0].Seq)
	equal(t, "the event after the first", eventsIn(t, r.want("GET", resume+"&epoch="+past[0].Epoch, "", 200))[0].Seq, past[1].Seq)
	r.want("GET", resume+"&epoch=earlier", "", 409)
	r.want("GET", resume, "", 400)
	since := PathEvents + "?job=a&namespace=*&follow=false&since="
	equal(t, "the first event since a time", eventsIn(t, r.want("GET", since+past[1].At.Std().UTC().Format(time.RFC3339Nano), "", 200))[0].At, past[1].At)
	equal(t, "the first event of the last hour", eventsIn(t, r.want("GET", since+"1h", "", 200))[0].Seq, 1)
	r.want("GET", since+"yesterday", "", 400)
	equal(t, "another namespace", r.want("GET", PathEvents+"?namespace=blue&backlog=99&follow=false", "", 200), "")
}

// stalled is a client that reads nothing until it is let go.
type stalled struct {
	*httptest.ResponseRecorder
	stuck func()
}

func (s stalled) Write(data []byte) (int, error) {
	s.stuck()
	return s.ResponseRecorder.Write(data)
}

func TestASlowReaderLearnsWhatItMissed(t *testing.T) {
	r := newFixture(t, Options{}, func(config troupe.Config) { // so that no event can be stored
		if err := os.WriteFile(filepath.Join(config.DataDir, "events"), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	})
	if health := r.want("GET", PathHealth, "", 200); !strings.Contains(health, `"Events":"mkdir `) {
		t.Errorf("the health is %s", health)
	}
	// Each of its groups gives an event at every submission, and starts nothing.
	job := script{id: "noisy", job: misfitting, run: idle}.parse()
	for i := range 299 {
		group := *job.TaskGroups[0]
		group.Name = new(encode(i))
		job.TaskGroups = append(job.TaskGroups, &group)
	}
	client := stalled{httptest.NewRecorder(), sync.OnceFunc(func() {
		for version := range 30 {
			if version < 2 {
				job.Priority = new(1 + version)
				r.want("PUT", "/v1/jobs", encode(nomad.JobRegisterRequest{Job: job}), 200)
			} else {
				r.want("PUT", "/v1/job/noisy/revert", `{"JobVersion": `+encode(version-2)+`}`, 200)
			}
		}
	})}
	access.As(access.Owner(), r.server).ServeHTTP(client, httptest.NewRequest("GET", PathEvents+"?follow=false", nil))
	first := eventsIn(t, client.Body.String())[0]
	if first.Missed == 0 || first.Missed != first.Seq-1 {
		t.Errorf("the first event is number %d, and says that %d were missed", first.Seq, first.Missed)
	}
}

func TestNomadsEventStreamFollowsAJobToItsEnd(t *testing.T) {
	r := newFixture(t, Options{})
	stream, err := r.EventStream().Stream(t.Context(), map[nomad.Topic][]string{"Allocation": {"b"}, "Job": {"b"}}, 0, nil)
	r.ok(err)
	await := func(done func(nomad.Event) bool) {
		t.Helper()
		for batch := range stream {
			r.ok(batch.Err)
			for _, event := range batch.Events {
				if event.Key != "b" && (event.Topic != nomad.TopicAllocation || event.FilterKeys[0] != "b") {
					t.Errorf("got %s %s", event.Topic, event.Key)
				}
				if done(event) {
					return
				}
			}
		}
	}
	r.submit(script{id: "a", run: idle})
	r.submit(script{id: "b", run: idle})
	await(func(e nomad.Event) bool {
		alloc, err := e.Allocation()
		r.ok(err)
		return alloc != nil && alloc.ClientStatus == "running"
	})
	r.want("DELETE", "/v1/job/b?purge=true", "", 200)
	await(func(e nomad.Event) bool { return e.Type == "JobDeregistered" })
}

func TestMetricsCountTasksAndKeepLabelsAsText(t *testing.T) {
	r := newFixture(t, Options{Version: "1 \"a\\b\"\n"})
	alloc := r.start(script{id: "wëb", run: idle})
	r.want("PUT", "/v1/client/allocation/"+alloc+"/restart", "", 200)
	r.shows("/metrics", `troupe_task_restarts{group="g",job_id="wëb",namespace="default",task="t"} 1`)
	r.shows("/metrics", `troupe_tasks{phase="running"} 1`)
	page := r.want("GET", "/v1/metrics?format=prometheus", "", 200, `troupe_build_info{version="1 \"a\\b\"\n"} 1`,
		`troupe_tasks{phase="dead"} 0`, `troupe_allocations{state="running"} 1`, `troupe_trouble{part="store"} 0`, "# TYPE troupe_steps_total counter")
	for lines := bufio.NewScanner(strings.NewReader(page)); lines.Scan(); {
		if line := lines.Text(); strings.HasPrefix(line, "go_") && strings.HasSuffix(line, " 0") {
			t.Errorf("nothing was measured: %s", line)
		}
	}
}

func TestUsageIsInTheMetricsAndInNomadsRoutes(t *testing.T) {
	r := newFixture(t, Options{})
	alloc := r.start(script{id: "web", run: idle})
	const task = `job_id="web",%snamespace="default",task="t"} `
	own := `{alloc_id="` + alloc + `",group="g",`
	page := r.want("GET", "/metrics", "", 200, "troupe_task_cpu_seconds_total"+own+fmt.Sprintf(task, `mode="user",`), "troupe_task_cpu_mhz"+own,
		"troupe_tasks_unmeasured 0", `troupe_host_cpu_seconds_total{cpu="0",mode="idle"}`, "troupe_host_alloc_disk_bytes{")
	for _, series := range []string{"troupe_task_memory_bytes" + own + fmt.Sprintf(task, `kind="rss",`), `troupe_host_memory_bytes{kind="used"} `, "\ntroupe_host_uptime_seconds "} {
		if !strings.Contains(page, series) || strings.Contains(page, series+"0\n") {
			t.Errorf("nothing was measured for %s:\n%s", series, page)
		}
	}
	stats := "/v1/client/allocation/" + alloc + "/stats"
	r.want("GET", stats+"?task=t", "", 200, `"Tasks":{"t":`)
	r.want("GET", stats+"?task=nope", "", 404, `no task "nope"`)
	r.want("GET", "/v1/client/stats", "", 200, `"AllocDirStats":{"Device"`, `"Timestamp"`)
	r.want("GET", "/v1/client/stats?node_id=other", "", 404, `node "other" not found`)
}

func TestHealthShowsThatConsulIsAway(t *testing.T) {
	r := newFixture(t, Options{})
	r.want("GET", PathHealth, "", http.StatusOK, `"OK":true`)
	r.start(script{id: "web", group: "service {}", run: idle})
	r.shows(PathHealth, `"OK":false`)
	r.want("GET", PathHealth, "", http.StatusServiceUnavailable, "refused")
	r.want("GET", "/metrics", "", http.StatusOK, `troupe_trouble{part="consul"} 1`)
	r.want("GET", "/v1/agent/health", "", http.StatusOK, `"ok":true`)
	r.shows(PathJob+"web", `"Trouble":`)
	r.want("DELETE", "/v1/job/web?force", "", http.StatusOK)
}
