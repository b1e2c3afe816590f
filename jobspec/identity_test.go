package jobspec_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
)

func compileWithIssuer(t *testing.T, blocks string) (*messages.Job, jobspec.Problems) {
	t.Helper()
	file, err := jobspec.Parse("job.hcl", []byte(inTask(blocks)), jobspec.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return file.Compile(jobspec.CompileOptions{Identities: true})
}

func TestIdentitiesReachTheSpecOnlyWithAnIssuer(t *testing.T) {
	const blocks = `
		identity { file = true }
		identity { name = "vault_default" }
		identity {
			name          = "aws"
			aud           = ["sts"]
			ttl           = "1h"
			env           = true
			file          = true
			change_mode   = "signal"
			change_signal = "hup"
		}`
	job, problems := compileWithIssuer(t, blocks)
	same(t, len(problems), 0)
	same(t, job.Groups[0].Tasks[0].Identities, []messages.Identity{
		{Name: "aws", Audiences: []string{"sts"}, TTL: time.Hour, Env: true, File: "secrets/nomad_aws.jwt", ChangeMode: messages.ChangeSignal, Signal: "SIGHUP"},
		{Name: "default", Audiences: []string{"nomadproject.io"}, File: "secrets/nomad_token", ChangeMode: messages.ChangeNoop},
	})
	same(t, compile(t, inTask(blocks)).Spec, compile(t, inTask("")).Spec)
}

func TestAWrongIdentityIsRefused(t *testing.T) {
	for keys, want := range map[string]string{
		`name = "../x"`:                          "name must have",
		`aud = [""]`:                             "aud holds an empty text",
		`ttl = "-1s"`:                            "ttl is -1s",
		`change_mode = "script"`:                 "must be one of",
		`change_mode = "signal"`:                 "change_signal is required",
		`filepath = "local/x"`:                   "filepath needs file = true",
		"file = true\nfilepath = \"../../file\"": "leads out of the task's directory",
	} {
		if job, problems := compileWithIssuer(t, "identity {\nenv = true\n"+keys+"\n}"); job != nil || !strings.Contains(fmt.Sprint(problems.Err()), want) {
			t.Errorf("%s: got %v, want %q", keys, problems, want)
		}
	}
}
