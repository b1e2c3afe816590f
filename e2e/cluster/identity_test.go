package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/sys/sock"
	"github.com/troupe/troupe/internal/test/testenv"
)

// identityJob takes more blocks for its task. Each run leaves its process id and its environment in local/.
const identityJob = `job "%s" {
	group "g" {
		count = %d
		update { min_healthy_time = "100ms" }
		restart { delay = "100ms" }
		network {
			port "http" {}
		}
		service {
			provider = "nomad"
			name     = "${JOB}"
			port     = "http"
			tags     = ["blue"]
		}
		task "t" {
			driver = "raw_exec"
			config {
				command = "/bin/sh"
				args    = ["-c", "trap 'cat local/aws.jwt > local/reloaded' HUP; env > local/env; echo $$ > local/pid; while :; do sleep 0.2; done"]
			}
			resources { memory = 16 }
			%s
		}
	}
}`

const clusterTemplate = `
identity {
	env  = true
	file = true
}
template {
	destination = "local/out"
	change_mode = "noop"
	data        = <<-EOT
		user={{ with nomadVar "nomad/jobs/web" }}{{ .user }}{{ end }}
		exists={{ nomadVarExists "nomad/jobs/web/g" }}
		list={{ range nomadVarList "nomad/jobs" }}{{ .Path }};{{ end }}
		safe={{ len (nomadVarListSafe "nomad/jobs") }}
		instances={{ len (nomadService "web") }}
		chosen={{ len (nomadService 1 (env "NOMAD_ALLOC_ID") "web") }}
		services={{ range nomadServices }}{{ if eq .Name "web" }}{{ .Tags }}{{ end }}{{ end }}
		token={{ env "NOMAD_TOKEN" }}
		named={{ len (nomadService "named") }}
	EOT
}`

// taskDir is the directory of the task of one allocation.
type taskDir struct {
	*rig
	path string
}

func (r *rig) dirOfTask(n *node, alloc *api.AllocationListStub) taskDir {
	found, _ := filepath.Glob(filepath.Join(n.DataDir, "*", alloc.ID, "t"))
	if len(found) != 1 {
		r.Fatalf("allocation %s has the directories %q", alloc.ID, found)
	}
	return taskDir{r, found[0]}
}

// await returns the last submatch of a pattern, once a file has one that is not old.
func (d taskDir) await(file, pattern, old string) string {
	d.Helper()
	var text []byte
	var match []string
	if !testenv.Poll(func() bool {
		text, _ = os.ReadFile(filepath.Join(d.path, file))
		match = regexp.MustCompile("(?m)" + pattern).FindStringSubmatch(string(text))
		return match != nil && match[len(match)-1] != old
	}) {
		d.Fatalf("%s never had a new match of %q:\n%s", file, pattern, text)
	}
	return match[len(match)-1]
}

const jwt = `(eyJ[\w-]+\.[\w-]+\.[\w-]+)`

// socketClient reaches the task API.
func (d taskDir) socketClient() *http.Client {
	return &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return sock.Dial(ctx, filepath.Join(d.path, "secrets/api.sock"))
	}}}
}

// ask returns the status and the body of an answer on the socket, or the error.
func (d taskDir) ask(token, method, path, body string) string {
	request, err := http.NewRequestWithContext(d.Context(), method, "http://localhost"+path, strings.NewReader(body))
	testenv.Check(d, err)
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := d.socketClient().Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return fmt.Sprint(response.StatusCode, " ", string(text))
}

func (r *rig) setUser(path, user string) {
	r.Helper()
	testenv.Eventually(r, "the servers take a variable", func() bool {
		_, _, err := r.Client.Variables().Create(&api.Variable{Path: path, Items: api.VariableItems{"user": user}}, nil)
		return err == nil
	})
}

func (r *rig) allowShared(job string) {
	r.Helper()
	rules := "namespace \"default\" {\n variables {\n path \"shared/*\" { capabilities = [\"read\", \"list\", \"write\", \"destroy\"] }\n }\n}"
	_, err := r.Client.ACLPolicies().Upsert(&api.ACLPolicy{Name: job, Rules: rules, JobACL: &api.JobACL{Namespace: "default", JobID: job}}, nil)
	testenv.Check(r, err)
}

func TestTasksAndTemplatesUseTheirOwnIdentity(t *testing.T) {
	onEachVersion(t, testenv.NomadOptions{ACL: true}, func(r *rig) {
		n := r.join("one", "")
		r.setUser("nomad/jobs/web", "first-user")
		r.setUser("nomad/jobs/other", "hidden-user")
		r.setUser("shared/db", "shared-user")
		r.run(fmt.Sprintf(identityJob, "web", 2, clusterTemplate))
		r.run(fmt.Sprintf(identityJob, "other", 1, "template {\n destination = \"local/out\"\n data = \"{{ (nomadVar \\\"shared/db\\\").user }}\"\n}"))
		n.Until("cannot read variable shared/db: the task's identity is denied this", "why", "other")
		r.allowShared("other")
		r.allowShared("web")

		allocs := r.awaitAllocs("web", 2, "running")
		web, second := r.dirOfTask(n, allocs[0]), r.dirOfTask(n, allocs[1])
		pid, token := web.await("local/pid", `^\d+$`, ""), web.await("secrets/nomad_token", `\A`+jwt+`\z`, "")
		web.await("local/env", "^NOMAD_TOKEN="+token+"$", "")
		web.await("local/env", "^NOMAD_UNIX_ADDR=unix://"+web.path+"/secrets/api.sock$", "")
		web.await("local/out", "user=first-user\nexists=false\nlist=nomad/jobs/web;\nsafe=1\ninstances=2\nchosen=1\nservices=.blue.\ntoken="+token, "")
		second.await("secrets/nomad_token", jwt, token)
		r.setUser("nomad/jobs/web/g", "group-user")
		web.await("local/out", "exists=true\nlist=nomad/jobs/web;nomad/jobs/web/g;\nsafe=2", "")
		_, err := r.Client.Variables().Delete("nomad/jobs/web/g", nil)
		testenv.Check(r, err)
		web.await("local/out", "exists=false\nlist=nomad/jobs/web;\nsafe=1", "")

		checkTaskAPI(web, token)
		if r.Version != "1.6.3" {
			checkNamedIdentities(r, n)
			web.await("local/out", "named=1", "")
			r.nomad("job", "stop", "-detach", "named")
			web.await("local/out", "named=0", "")
		}
		other := r.dirOfTask(n, r.awaitAllocs("other", 1, "running")[0])
		other.await("local/out", "shared-user", "")
		other.await("local/pid", `^\d+$`, "")
		env, _ := os.ReadFile(filepath.Join(other.path, "local/env"))
		if files, _ := filepath.Glob(filepath.Join(other.path, "secrets/[a-z]*")); len(files) > 0 || regexp.MustCompile("NOMAD_(TOKEN|UNIX_ADDR)").Match(env) {
			r.Errorf("a task that asks for no identity has %q and:\n%s", files, env)
		}

		checkWaitAcrossNodes(r)

		// Neither the servers nor the agent that fetched the identity are needed for a restart.
		r.Agents[0].Kill()
		n.Until("cannot read .*: the Nomad servers cannot be reached", "why", "web")
		n.Agent.Kill()
		written := n.Agent.Output()
		n.Agent = n.Agent.Again()
		testenv.Eventually(r, "the socket is back", func() bool { return strings.HasPrefix(web.ask(token, "GET", "/v1/vars", ""), "503 ") })
		web.await("local/pid", "^"+pid+"$", "")
		number, _ := strconv.Atoi(pid)
		testenv.Check(r, errors.Join(os.Remove(filepath.Join(web.path, "secrets/nomad_token")), os.Remove(filepath.Join(web.path, "local/env")), syscall.Kill(number, syscall.SIGKILL)))
		web.await("local/pid", `^\d+$`, pid)
		web.await("local/env", "^NOMAD_TOKEN="+token+"$", "")
		web.await("secrets/nomad_token", token, "")
		web.await("local/out", "user=first-user", "")

		r.Agents[0].Start()
		r.setUser("nomad/jobs/web", "second-user")
		web.await("local/out", "user=second-user", "")
		second.await("local/out", "user=second-user", "")
		if status := n.Must("status", "web"); r.awaitAllocs("other", 1, "running")[0].TaskStates["t"].Restarts != 0 {
			r.Errorf("the outage has restarted a task:\n%s", status)
		}

		written += n.Agent.Output() + n.Must("status") + n.Must("status", "web") + n.Must("why", "web")
		journals, _ := filepath.Glob(filepath.Join(n.DataDir, "journal/*"))
		for _, path := range journals {
			text, _ := os.ReadFile(path)
			written += string(text)
		}
		state, err := os.ReadFile(filepath.Join(n.DataDir, "state.db"))
		testenv.Check(r, err)
		if found := regexp.MustCompile(jwt).FindString(written) + regexp.MustCompile(`(first|second|shared)-user`).FindString(written+string(state)); found != "" || len(journals) == 0 {
			r.Errorf("%q is in the log, the status, the store or one of %d journals", found, len(journals))
		}

		r.nomad("job", "stop", "-detach", "web")
		r.awaitAllocs("web", 2, "complete")
		testenv.Eventually(r, "the socket and the token are gone", func() bool {
			files, _ := filepath.Glob(filepath.Join(web.path, "secrets/*"))
			return len(files) == 0
		})
	})
}

// checkWaitAcrossNodes needs the built-in service "web" on another node.
func checkWaitAcrossNodes(r *rig) {
	n := r.join("two", "")
	for id, services := range map[string]string{"follower": "web", "waiter": "web, absent"} {
		r.run(fmt.Sprintf(`job %q {
			meta { troupe_wait_for = %q }
			constraint {
				attribute = "${node.unique.name}"
				value     = "two"
			}
			group "g" {
				%s
			}
		}`, id, services, shellTask("", sleeps)))
	}
	r.awaitAllocs("follower", 1, "running")
	n.Until(`waiting for a healthy instance of service "absent"`, "why", "waiter")
}

func checkTaskAPI(d taskDir, token string) {
	d.Helper()
	for _, c := range []struct{ token, method, path, body, want string }{
		{"", "GET", "/v1/var/nomad/jobs/web", "", "^401 .*needs a token"},
		{"nonsense", "GET", "/v1/var/nomad/jobs/web", "", "^403 "},
		{token, "GET", "/v1/var/nomad/jobs/web", "", "^200 .*first-user"},
		{token, "GET", "/v1/var/nomad/jobs/other", "", "^403 "},
		{d.Token, "GET", "/v1/var/nomad/jobs/other", "", "^200 .*hidden-user"},
		{token, "GET", "/v1/var/shared/none", "", "^404 "},
		{token, "PUT", "/v1/var/nomad/jobs/web", `{"Items":{"a":"b"}}`, "^403 "},
		{token, "PUT", "/v1/var/shared/a", `{`, "^400 .*JSON"},
		{token, "PUT", "/v1/var/shared/a?cas=x", `{"Items":{"a":"b"}}`, "^400 cas"},
		{token, "PUT", "/v1/var/shared/a?lock-acquire", `{}`, "^501 .*locks"},
		{token, "GET", "/v1/vars?wait=soon", "", "^400 wait"},
		{token, "GET", "/v1/services", "", `^200 .*"ServiceName":"web"`},
		{token, "GET", "/v1/service/web", "", `^200 .*"Address":"127.0.0.1"`},
		{token, "GET", "/v1/service/none", "", `^200 \[\]`},
		{token, "GET", "/v1/jobs", "", "^501 .*ask a server"},
	} {
		if got := d.ask(c.token, c.method, c.path, c.body); !regexp.MustCompile(c.want).MatchString(got) {
			d.Errorf("%s %s: got %q, want %q", c.method, c.path, got, c.want)
		}
	}

	client, err := api.NewClient(&api.Config{Address: "http://localhost", SecretID: token, HttpClient: d.socketClient()})
	testenv.Check(d, err)
	variables, v := client.Variables(), &api.Variable{Path: "shared/a", Items: api.VariableItems{"n": "1"}}
	made, _, err := variables.CheckedCreate(v, nil)
	testenv.Check(d, err)
	_, _, createErr := variables.CheckedCreate(v, nil)
	_, deleteErr := variables.CheckedDelete(v.Path, made.ModifyIndex+1, nil)
	for _, err := range []error{createErr, deleteErr} {
		if conflict, ok := errors.AsType[api.ErrCASConflict](err); !ok || conflict.Conflict.ModifyIndex != made.ModifyIndex {
			d.Errorf("a check-and-set with the wrong index gave %v", err)
		}
	}
	made.Items["n"] = "2"
	made, _, err = variables.CheckedUpdate(made, nil)
	testenv.Check(d, err)
	if stored, _, err := d.Client.Variables().Read(v.Path, nil); err != nil || stored.Items["n"] != "2" {
		d.Errorf("the servers have %v (%v)", stored, err)
	}
	_, err = variables.CheckedDelete(v.Path, made.ModifyIndex, nil)
	testenv.Check(d, err)
	if left, _, err := variables.PrefixList("shared/", nil); len(left) != 1 || left[0].Path != "shared/db" {
		d.Errorf("the variables that are left are %v (%v)", left, err)
	}
}

func checkNamedIdentities(r *rig, n *node) {
	r.setUser("nomad/jobs/named", "named-user")
	r.run(fmt.Sprintf(identityJob, "named", 1, `
		secret "own" {
			provider = "nomad"
			path     = "nomad/jobs/named"
		}
		env { FROM_SECRET = "${secret.own.user}" }
		identity {
			name          = "aws"
			aud           = ["aws"]
			file          = true
			filepath      = "local/aws.jwt"
			ttl           = "3s"
			change_mode   = "signal"
			change_signal = "SIGHUP"
		}
		identity {
			name        = "my-app"
			aud         = ["app"]
			env         = true
			file        = true
			ttl         = "6s"
			change_mode = "restart"
		}`))
	d := r.dirOfTask(n, r.awaitAllocs("named", 1, "running")[0])
	d.await("local/env", "^FROM_SECRET=named-user$", "")
	d.await("secrets/nomad_my-app.jwt", jwt, "")
	d.await("local/env", "^NOMAD_TOKEN_my_app="+jwt, d.await("local/env", "^NOMAD_TOKEN_my_app="+jwt, ""))
	d.await("local/reloaded", jwt, d.await("local/reloaded", jwt, ""))
}
