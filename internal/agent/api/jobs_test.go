package api

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/messages"
)

func TestTheSameJobAgainIsUnchanged(t *testing.T) {
	r := newFixture(t, Options{})
	web := script{id: "web", run: idle}
	first, second := r.submit(web), r.submit(web)
	if first.Unchanged || !second.Unchanged || first.DeploymentID == "" || second.JobModifyIndex != first.JobModifyIndex {
		t.Errorf("first %+v, second %+v", first, second)
	}
	equal(t, "allocations of the first", len(get[[]allocStub](r, "/v1/evaluation/"+first.EvalID+"/allocations")), 1)
	equal(t, "allocations of the second", len(get[[]allocStub](r, "/v1/evaluation/"+second.EvalID+"/allocations")), 0)
}

func TestNamespacesKeepEqualNamesApart(t *testing.T) {
	r := newFixture(t, Options{})
	r.submit(script{id: "web", run: idle})
	r.want("PUT", "/v1/jobs?namespace=blue", script{id: "web", group: "count = 2", run: idle}.request(), 200)
	for namespace, want := range map[string][2]int{"": {1, 1}, "blue": {1, 2}, "*": {2, 3}, "red": {0, 0}} {
		jobs, allocs := get[[]Job](r, PathJobs+"?namespace="+namespace), get[[]allocStub](r, "/v1/allocations?namespace="+namespace)
		equal(t, "jobs and allocations in "+namespace, [2]int{len(jobs), len(allocs)}, want)
	}
	r.want("GET", "/v1/namespaces", "", 200, `"blue"`, `"default"`)
	r.want("DELETE", "/v1/job/web?namespace=*", "", 400, `["blue" "default"]`)
	r.want("DELETE", "/v1/job/web?namespace=blue", "", 200)
	r.want("GET", "/v1/job/web", "", 200, `"Stop":false`)
}

func TestAnEvaluationOutlivesAPurge(t *testing.T) {
	r := newFixture(t, Options{})
	r.start(script{id: "web", run: idle})
	eval, _, err := r.Jobs().Deregister("web", true, nil)
	r.ok(err)
	r.shows("/v1/job/web", "not found")
	r.want("GET", "/v1/evaluation/"+eval, "", 200, `"Status":"complete"`, `"JobID":"web"`)
	r.want("GET", "/v1/evaluation/"+eval+"/allocations", "", 200, "[]")
}

func TestOnlyTheLatestEvaluationsAreKept(t *testing.T) {
	var evals evaluations
	for i := range 3 * keptEvals {
		evals.add(&nomad.Evaluation{Priority: i}, func() uint64 { return 1 })
	}
	equal(t, "count", len(evals.all()), keptEvals)
	equal(t, "the oldest", evals.all()[0].Priority, 2*keptEvals)
}

const misfitting = `constraint {
  attribute = "${attr.kernel.name}"
  value     = "plan9"
}`

func TestAGroupThatDoesNotFitNamesItsConstraint(t *testing.T) {
	r := newFixture(t, Options{})
	web := script{id: "web", job: misfitting, group: "count = 3", run: idle}
	plan, _, err := r.Jobs().Plan(web.parse(), false, nil)
	r.ok(err)
	eval := get[nomad.Evaluation](r, "/v1/evaluation/"+r.submit(web).EvalID)
	blocked := get[nomad.Evaluation](r, "/v1/evaluation/"+eval.BlockedEval)
	for _, failed := range []map[string]*nomad.AllocationMetric{plan.FailedTGAllocs, eval.FailedTGAllocs, blocked.FailedTGAllocs} {
		wantText(t, "FailedTGAllocs", encode(failed["g"]), "plan9", `"CoalescedFailures":2`)
	}
	r.want("GET", "/v1/job/web/summary", "", 200, `"Queued":3`)
	wantText(t, "Unplaced", get[Job](r, PathJob+"web").Unplaced["g"], "plan9")
}

func TestCredentialsAreNeverServed(t *testing.T) {
	r := newFixture(t, Options{})
	web := func(secret string) script {
		return script{id: "web", run: idle, task: fmt.Sprintf(`env { DB_PASSWORD = "%s-env" }`, secret), group: fmt.Sprintf(`
network {
  port "http" {}
}
service {
  provider = "nomad"
  port     = "http"
  check {
    type     = "http"
    path     = "/"
    interval = "10s"
    timeout  = "1s"
    header { Authorization = ["%s-header"] }
  }
}`, secret)}
	}
	alloc := r.start(web("hunter2-old"))
	r.shows("/v1/job/web/services", "web-g")
	served := r.want("PUT", "/v1/job/web/plan", encode(nomad.JobPlanRequest{Job: web("hunter2-new").parse(), Diff: true}), 200, `"Name":"Credentials"`)
	for _, route := range routes() {
		for _, name := range []string{"web", alloc, r.node.Info().ID} {
			if route.path != "/v1/event/stream" {
				_, text := r.do("GET", strings.Replace(route.path, "*", name, 1)+"?follow=false&diffs=true&backlog=99&meta=true", "")
				served += text
			}
		}
	}
	wantText(t, "all that is served", served, "DB_PASSWORD", "Authorization", `"Format":"hcl2"`)
	if at := strings.Index(served, "hunter2"); at >= 0 {
		t.Errorf("a credential is served: %s", served[max(0, at-200):at+20])
	}
}

func TestAJobThatWasReadBackKeepsItsCredentials(t *testing.T) {
	r := newFixture(t, Options{})
	r.start(script{id: "web", run: "echo $DB_PASSWORD; " + idle, task: `env { DB_PASSWORD = "hunter2-env" }`})
	r.want("DELETE", "/v1/job/web", "", 200)
	r.shows("/v1/job/web", `"Status":"dead"`)

	job := get[*nomad.Job](r, "/v1/job/web")
	job.Stop, job.TaskGroups[0].Count = new(false), new(2)
	r.want("PUT", "/v1/jobs", encode(nomad.JobRegisterRequest{Job: job}), 400, "has credentials")
	job.TaskGroups[0].Count = new(1)
	r.want("PUT", "/v1/jobs", encode(nomad.JobRegisterRequest{Job: job}), 200, `"Version":1`)
	r.shows("/v1/client/fs/logs/"+get[[]allocStub](r, "/v1/allocations")[1].ID+"?plain", "hunter2-env")
}

func TestCheckIndexRefusesAJobThatChangedSinceItsPlan(t *testing.T) {
	r := newFixture(t, Options{})
	register := func(count int, index uint64, status int) {
		t.Helper()
		job := script{id: "web", group: fmt.Sprint("count = ", count), run: idle}.parse()
		r.want("PUT", "/v1/jobs", encode(nomad.JobRegisterRequest{Job: job, EnforceIndex: true, JobModifyIndex: index}), status)
	}
	register(0, 5, 409)
	register(0, 0, 200)
	register(0, 0, 409)
	plan, _, err := r.Jobs().Plan(script{id: "web", run: idle}.parse(), true, nil)
	r.ok(err)
	register(1, plan.JobModifyIndex, 200)
	register(2, plan.JobModifyIndex, 409)

	r.want("PUT", "/v1/jobs", encode(nomad.JobRegisterRequest{Job: script{id: "web", group: "count = 9", run: idle}.parse(), PreserveCounts: true}), 200, `"Unchanged":true`)
	r.want("PUT", "/v1/jobs", encode(nomad.JobRegisterRequest{Job: script{id: "web", run: idle}.parse(), PreserveCounts: true, PreserveResources: true}), 200, `"Unchanged":true`)
}

func TestParseReadsNoFile(t *testing.T) {
	r := newFixture(t, Options{})
	job, err := r.Jobs().ParseHCLOpts(&nomad.JobsParseRequest{
		JobHCL: "variable \"n\" {}\n" + script{id: "web", group: "count = var.n", run: idle}.text(), Variables: "n = 4", Canonicalize: true,
	})
	r.ok(err)
	equal(t, "count", *job.TaskGroups[0].Count, 4)
	equal(t, "type", *job.Type, "service")

	path := filepath.Join(t.TempDir(), "private")
	r.ok(os.WriteFile(path, []byte("content"), 0o600))
	reader := script{id: "web", job: fmt.Sprintf("meta { a = file(%q) }", path), run: idle}
	r.want("PUT", "/v1/jobs/parse", encode(nomad.JobsParseRequest{JobHCL: reader.text()}), 400, "input.hcl:2", "file")
}

func TestValidateSeparatesFaultsFromWarnings(t *testing.T) {
	r := newFixture(t, Options{})
	answer, _, err := r.Jobs().Validate(script{id: "web", group: "count = -1\nspread { attribute = \"x\" }", run: idle}.parse(), nil)
	r.ok(err)
	equal(t, "faults", len(answer.ValidationErrors), 1)
	wantText(t, "Error", answer.Error, `job "web", group "g": count`)
	wantText(t, "Warnings", answer.Warnings, "spread")
}

func TestAChildIsFoundWithItsSlashEscapedOrNot(t *testing.T) {
	r := newFixture(t, Options{})
	r.submit(script{id: "läufer", job: "type = \"batch\"\nparameterized {}", task: `dispatch_payload { file = "in" }`, run: "cat local/in"})
	child, _, err := r.Jobs().Dispatch("läufer", nil, []byte("cargo"), "", nil)
	r.ok(err)
	r.shows("/v1/job/läufer/summary", `"Dead":1`)
	for _, id := range []string{child.DispatchedJobID, url.PathEscape(child.DispatchedJobID)} {
		r.want("GET", "/v1/job/"+id, "", 200, `"ParentID":"läufer"`)
		r.want("GET", "/v1/client/fs/logs/"+get[[]allocStub](r, "/v1/job/"+id+"/allocations")[0].ID+"?plain", "", 200, "cargo")
	}
}

func TestHealthByHandEndsADeploymentAndAFailureReverts(t *testing.T) {
	r := newFixture(t, Options{})
	web := script{id: "web", run: idle, job: "update {\nhealth_check = \"manual\"\nauto_revert = true\n}"}
	alloc := r.start(web)
	first := get[nomad.Deployment](r, "/v1/job/web/deployment")
	_, _, err := r.Deployments().SetAllocHealth(first.ID, []string{alloc}, nil, nil)
	r.ok(err)
	r.want("GET", "/v1/deployment/"+first.ID, "", 200, `"Status":"successful"`, `"HealthyAllocs":1`, `"AutoRevert":true`)
	r.want("GET", "/v1/deployment/allocations/"+first.ID, "", 200, alloc, `"Healthy":true`)

	web.task = `env { A = "1" }`
	second := r.submit(web).DeploymentID
	r.want("PUT", "/v1/deployment/fail/"+first.ID, "{}", 409, "has ended as successful")
	r.want("PUT", "/v1/deployment/fail/"+second, "{}", 200, `"RevertedJobVersion":0`)
	r.want("GET", "/v1/job/web", "", 200, `"Version":2`)
}

func TestAListedAllocationIsSmall(t *testing.T) {
	spec := &messages.Job{Key: troupe.JobKey{Namespace: "default", ID: "web"}}
	alloc := troupe.Alloc{AllocStatus: messages.AllocStatus{Job: spec}, Tasks: []troupe.Task{{Events: make([]messages.Event, 10)}}}
	if size := len(encode(allocStub{nomadStub(alloc, troupe.Info{}), taskStates(alloc)})); size > 1500 {
		t.Errorf("it takes %d bytes", size)
	}
}
