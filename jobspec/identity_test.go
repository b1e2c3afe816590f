package jobspec_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
)

func compileBlocks(t *testing.T, blocks string) (*messages.Job, jobspec.Problems) {
	t.Helper()
	file, err := jobspec.Parse("job.hcl", []byte(inTask(blocks)), jobspec.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return file.Compile(jobspec.CompileOptions{})
}

func TestTheIdentitiesThatATaskSeesReachTheSpec(t *testing.T) {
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
	job, problems := compileBlocks(t, blocks)
	same(t, len(problems), 1) // A signal does not renew the variable.
	same(t, job.Groups[0].Tasks[0].Identities, []messages.Identity{
		{Name: "aws", Audiences: []string{"sts"}, TTL: time.Hour, Env: true, File: "secrets/nomad_aws.jwt", ChangeMode: messages.ChangeSignal, Signal: "SIGHUP"},
		{Name: "default", Audiences: []string{"nomadproject.io"}, File: "secrets/nomad_token", ChangeMode: messages.ChangeNoop},
	})
	same(t, compile(t, inTask(`identity { name = "vault_default" }`)).Spec, compile(t, inTask("")).Spec)

	proxy := compile(t, inGroup(bridge+service(block("connect", "sidecar_service {}", block("sidecar_task", "identity { env = true }"))))).Groups[0].Tasks[1]
	same(t, proxy.EnvIdentities(), []string{"default"})
}

func TestLoginsToConsulNeedTheNodesAuthMethods(t *testing.T) {
	file := parse(t, inTask(`
		vault {}
		identity {
			name = "vault_default"
			aud  = ["prod"]
		}
		consul {}`+"\n"+service(`identity { aud = ["mesh"] }`)), jobspec.Options{})

	job, problems := file.Compile(jobspec.CompileOptions{})
	task := job.Groups[0].Tasks[0]
	if text := fmt.Sprint(problems); task.ConsulLogin || job.Groups[0].HasConsulLogins() ||
		!strings.Contains(text, "consul.task_auth_method") || !strings.Contains(text, "consul.service_auth_method") {
		t.Errorf("without auth methods: %+v, %s", task, text)
	}

	job, problems = file.Compile(jobspec.CompileOptions{ServiceLogins: true, TaskLogins: true})
	task = job.Groups[0].Tasks[0]
	same(t, len(problems), 0)
	same(t, task.ConsulLogin, true)
	same(t, task.Services[0].Login, messages.ConsulLogin{Identity: "consul-service_t-s-", Service: "s"})
	same(t, job.Groups[0].LoginAudiences, map[string][]string{"t/vault_default": {"prod"}, "/consul-service_t-s-": {"mesh"}})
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
		if job, problems := compileBlocks(t, "identity {\nenv = true\n"+keys+"\n}"); job != nil || !strings.Contains(fmt.Sprint(problems.Err()), want) {
			t.Errorf("%s: got %v, want %q", keys, problems, want)
		}
	}
}

func TestARiskyIdentityIsWarnedOf(t *testing.T) {
	named := func(lines ...string) string { return inTask(block("identity", append(lines, `name = "aws"`)...)) }
	verdicts(t, true, map[string]string{
		"it has no aud":               named("file = true", `ttl = "1h"`),
		"it has no ttl":               named("file = true", `aud = ["sts"]`),
		`set change_mode = "restart"`: named("env = true", `aud = ["sts"]`, `ttl = "1h"`),
	})
}
