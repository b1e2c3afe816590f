package api

import (
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
)

func TestPasswordsInMetaAndArgumentsAreNotServedAndSurviveAReadBack(t *testing.T) {
	r := newFixture(t, Options{})
	web := func(secret string) script {
		return script{id: "web", job: `meta { db_password = "` + secret + `-meta" }`, run: "echo $NOMAD_META_db_password --password=" + secret + "-arg; " + idle}
	}
	alloc := r.start(web("hunter2"))
	served := r.want("PUT", "/v1/job/web/plan", encode(nomad.JobPlanRequest{Job: web("hunter2-new").parse(), Diff: true}), 200, `"Name":"Credentials"`)
	for _, route := range routes() {
		for _, name := range []string{"web", alloc} {
			if route.path != "/v1/event/stream" && !strings.Contains(route.path, "logs") { // The task prints them.
				_, text := r.do("GET", strings.Replace(route.path, "*", name, 1)+"?follow=false&diffs=true&backlog=99&meta=true", "")
				served += text
			}
		}
	}
	if at := strings.Index(served, "hunter2"); at >= 0 {
		t.Errorf("a password is served: %s", served[max(0, at-200):at+20])
	}
	r.want("DELETE", "/v1/job/web", "", 200)
	r.shows("/v1/job/web", `"Status":"dead"`)
	job := get[*nomad.Job](r, "/v1/job/web")
	job.Stop = new(false)
	r.want("PUT", "/v1/jobs", encode(nomad.JobRegisterRequest{Job: job}), 200, `"Version":1`)
	r.shows("/v1/client/fs/logs/"+get[[]allocStub](r, "/v1/allocations")[1].ID+"?plain", "hunter2-meta --password=hunter2-arg")
}
