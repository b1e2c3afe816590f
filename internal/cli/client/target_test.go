package client

import (
	"strings"
	"testing"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/api"
)

func TestNamesMeanOneThingOrAreRefused(t *testing.T) {
	var jobs []api.Job
	var allocs []api.Alloc
	add := func(id, job, group string, index int, tasks ...string) {
		var a api.Alloc
		a.ID, a.Group, a.Index, a.Placement.Job = troupe.AllocID(id), group, index, troupe.JobKey{Namespace: "default", ID: job}
		for _, task := range tasks {
			a.Tasks = append(a.Tasks, troupe.Task{Task: troupe.TaskRef{Alloc: a.ID, Name: task}})
		}
		if allocs = append(allocs, a); len(jobs) == 0 || jobs[len(jobs)-1].Key.ID != job {
			jobs = append(jobs, api.Job{})
			jobs[len(jobs)-1].Key = a.Placement.Job
		}
	}
	add("db001111-x", "web", "api", 0, "server", "log")
	add("db002222-x", "web", "api", 1, "server", "log")
	add("cafe0000-x", "web", "api2", 10, "worker")
	add("abcd0000-x", "web-db", "db1", 0, "log")
	add("abce0000-x", "tick/periodic-1", "tick", 0, "once")
	for name, want := range map[string]string{
		"web.api": "web.api", "web.api2": "web.api2", "web[1]": "web[1]", "web[10]": "web[10]", "web.api[1]/log": "web.api[1]/log",
		"web/server": "web/server", "worker": "web/worker", "db1": "web-db.db1", "tick/periodic-1[0]/once": "tick/periodic-1[0]/once",
		"db002": "db002222", "db002/log": "db002222/log", "web-": "web-db",
		"log": "web/log, web-db/log", "db00": "db001111, db002222", "we": "web, web-db",
		"db": "", "web/nope": "", "web[2]": "", "web/": "", "cafe/log": "", "": "",
	} {
		var got []string
		for _, target := range (Lookup{Name: name, JobPrefix: true}).search(jobs, allocs) {
			got = append(got, target.String())
		}
		if strings.Join(got, ", ") != want {
			t.Errorf("%q means %q, want %q", name, got, want)
		}
	}
}

func TestANameWithoutANamespaceMeansTheDefaultOneFirst(t *testing.T) {
	var jobs []api.Job
	var allocs []api.Alloc
	add := func(namespace, id string, count int) {
		var job api.Job
		job.Key = troupe.JobKey{Namespace: namespace, ID: id}
		jobs = append(jobs, job)
		for i := range count {
			var a api.Alloc
			a.Group, a.Index, a.Placement.Job, a.ID = "g", i, job.Key, "0000-x"
			a.Tasks = []troupe.Task{{Task: troupe.TaskRef{Name: "t"}}}
			allocs = append(allocs, a)
		}
	}
	add("default", "app", 1)
	add("shop", "app", 2)
	add("shop", "db", 1)
	add("shop", "web", 1)
	add("team", "web", 1)
	for name, want := range map[string]string{
		"app.g[0]/t": "app.g[0]/t", "app[0]": "app[0]", "app@default[0]": "app[0]", "app@default/t": "app/t", "app@shop[1]": "app@shop[1]",
		"app[1]": "", "db[0]": "db@shop[0]", "db@default[0]": "", "web[0]": "web@shop[0], web@team[0]",
	} {
		var got []string
		for _, target := range (Lookup{Name: name}).search(jobs, allocs) {
			got = append(got, target.String())
		}
		if strings.Join(got, ", ") != want {
			t.Errorf("%q means %q, want %q", name, got, want)
		}
	}
}
