package api

import (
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
