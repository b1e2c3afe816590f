package api

import (
	"encoding/json"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/jobspec"
)

func TestAnOverriddenCredentialIsNotKept(t *testing.T) {
	r := newFixture(t, Options{})
	source := "variable \"pw\" { default = \"SECRET-DEFAULT\" }\nvariable \"tag\" { default = \"plain\" }\n" +
		script{id: "web", job: misfitting, run: idle, task: "env {\nDB_PASSWORD = var.pw\nTAG = var.tag\n}"}.text()
	submission := nomad.JobSubmission{
		Source: source, Format: "hcl2", Variables: `pw = "SECRET-IN-FILE"`, VariableFlags: map[string]string{"pw": "SECRET-IN-FLAG", "tag": "other"},
	}
	file, err := jobspec.Parse("web.hcl", []byte(source), jobspec.Options{Vars: []string{"pw=SECRET-IN-FLAG", "tag=other"}})
	r.ok(err)
	r.want("PUT", "/v1/jobs", encode(nomad.JobRegisterRequest{Job: file.Job, Submission: &submission}), 200)
	if kept := r.want("GET", "/v1/job/web/submission", "", 200, "plain", "other"); strings.Contains(kept, "SECRET") {
		t.Errorf("the kept text has a credential: %s", kept)
	}
}

// `nomad job start` looks there for whether scaling is enabled, and otherwise warns that it is not.
func TestAStoppedJobThatScalesAlwaysHasASubmission(t *testing.T) {
	r, _ := simulated(t)
	r.want("PUT", "/v1/jobs", r.jobRequest(script{id: "web", group: "scaling { max = 2 }"}.inDocker()), 200)
	r.want("GET", "/v1/job/web/submission?version=0", "", 404)
	r.want("DELETE", "/v1/job/web", "", 200)
	submission := get[nomad.JobSubmission](r, "/v1/job/web/submission?version=0")
	var job nomad.Job
	r.ok(json.Unmarshal([]byte(submission.Source), &job))
	equal(t, "the format", submission.Format, "json")
	equal(t, "enabled", *job.TaskGroups[0].Scaling.Enabled, true)
}
