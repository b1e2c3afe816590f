package api

import (
	"bufio"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/access"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/sim"
)

func newTokens(t *testing.T) Options {
	tokens, err := access.OpenTokens(filepath.Join(t.TempDir(), "tokens"), "")
	testenv.Check(t, err)
	return Options{Tokens: tokens, NewLink: func(*http.Request, string) Link { return Link{} }}
}

// withToken returns the same API as its TCP address serves it, to the holder of a new token.
func (r *fixture) withToken(token TokenRequest) *fixture {
	secret, guarded := r.newSecret(token), r.server.options.Tokens.Require(r.server)
	listener := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		request.Header.Set("X-Nomad-Token", secret)
		guarded.ServeHTTP(w, request)
	}))
	r.t.Cleanup(func() {
		listener.CloseClientConnections()
		listener.Close()
	})
	other := *r
	other.url = listener.URL
	var err error
	other.Client, err = nomad.NewClient(&nomad.Config{Address: other.url})
	r.ok(err)
	return &other
}

func (r *fixture) newSecret(request TokenRequest) string {
	var token NewToken
	r.ok(json.Unmarshal([]byte(r.want("PUT", PathTokens, encode(request), 200)), &token))
	return token.Secret
}

// first is do, but takes only the first line of a stream that has no end.
func (r *fixture) first(method, path, body string) (int, string) {
	r.t.Helper()
	response := r.open(method, path, body)
	defer response.Body.Close()
	if strings.HasPrefix(path, "/v1/event/stream") {
		line, _ := bufio.NewReader(response.Body).ReadString('\n')
		return response.StatusCode, line
	}
	text, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(text)
}

// leastRole is what the manual promises, and owes nothing to the table of routes. A GET needs
// read and any other method deploy, unless it is listed here. Empty is no token at all.
func leastRole(method, path string) access.Role {
	exceptions := map[access.Role][]string{
		"":                 {"/.well-known/jwks.json", "/.well-known/openid-configuration"},
		access.RoleMetrics: {"/metrics", "/v1/metrics", "/v1/agent/health", "/v1/status/leader", "/v1/regions", PathHealth},
		access.RoleRead:    {"/v1/search", "/v1/jobs/parse", PathLink},
		access.RoleDeploy: {
			"/v1/job/*/submission", "/v1/job/*/action", "/v1/client/allocation/*/exec", "/v1/vars", "/v1/var/*",
			"/v1/client/fs/cat/*", "/v1/client/fs/ls/*", "/v1/client/fs/readat/*", "/v1/client/fs/stat/*", "/v1/client/fs/stream/*",
		},
		access.RoleAdmin: {PathPreview, PathBackup, PathTokens, PathToken + "*", PathKeys, PathRotateKey, PathKey + "*"},
	}
	for role, paths := range exceptions {
		if slices.Contains(paths, path) {
			return role
		}
	}
	if method == "GET" {
		return access.RoleRead
	}
	return access.RoleDeploy
}

func TestEveryRoleOnEveryRoute(t *testing.T) {
	r, _ := simulated(t)
	guarded := r.server.options.Tokens.Require(r.server)
	ended, cancel := context.WithCancel(t.Context())
	cancel() // A stream that is let in then ends at once.
	order := append([]access.Role{""}, access.Roles()...)
	for rank, role := range order {
		for _, namespace := range []string{"", "team"} {
			if namespace != "" && (role == "" || role == access.RoleAdmin) {
				continue
			}
			var secret string
			if role != "" {
				secret = r.newSecret(TokenRequest{Name: string(role) + "-" + namespace, Role: role, Namespace: namespace})
			}
			for _, route := range routes() {
				for _, method := range []string{"GET", "PUT", "POST", "DELETE"} {
					least := access.RoleMetrics // to be told that there is no such method
					if _, has := route.endpoints()[method]; has {
						least = leastRole(method, route.path)
					}
					for _, asked := range []string{"", "*", "team", "other"} {
						path := strings.Replace(route.path, "*", "nothing", 1) + "?follow=false&namespace=" + asked
						var refusal string
						switch {
						case role == "" && least != "":
							refusal = "has no token"
						case rank < slices.Index(order, least):
							refusal = "this needs the role " + string(least)
						case namespace != "" && asked == "other":
							refusal = `limited to the namespace "team"`
						}
						request, answer := httptest.NewRequestWithContext(ended, method, path, nil), httptest.NewRecorder()
						request.Header.Set("X-Nomad-Token", secret)
						guarded.ServeHTTP(answer, request)
						if (answer.Code == http.StatusForbidden) != (refusal != "") || !strings.Contains(answer.Body.String(), refusal) {
							t.Errorf("%s %s for the role %q in the namespace %q: want the refusal %q, got %d %s", method, path, role, namespace, refusal, answer.Code, answer.Body)
						}
					}
				}
			}
		}
	}
}

// plant runs a job, a dispatch of another, and a variable. Every value that the role read may not see begins with "marker".
func (r *fixture) plant(namespace, id string) (names []string) {
	in := fmt.Sprintf("namespace = %q\n", namespace)
	variable := "nomad/jobs/" + id
	_, err := r.node.PutVariable(r.ctx, troupe.Variable{Namespace: namespace, Path: variable, Items: map[string]string{"v": "marker-variable"}}, nil)
	r.ok(err)
	_, err = r.node.PutVariable(r.ctx, troupe.Variable{Namespace: namespace, Path: "marker-path/" + id, Items: map[string]string{"v": "v"}}, nil)
	r.ok(err)
	web := func(version int) script {
		return script{id: id, job: in + quick, group: "network {\nport \"http\" {}\n}\nscaling { max = 2 }", run: "echo logged; " + idle, task: fmt.Sprintf(`
env { PLAIN = "marker-env-%d" }
template {
  destination = "local/out"
  data        = "marker-text-%[1]d {{ with nomadVar \"%s\" }}{{ .v }}{{ end }}"
}
service {
  name     = "%s-service"
  provider = "nomad"
  port     = "http"
  meta { resolved = "${PLAIN}" }
  check {
    type      = "http"
    path      = "/"
    interval  = "10s"
    timeout   = "1s"
    on_update = "ignore"
    header { Plain = ["${PLAIN}"] }
  }
}
service {
  name     = "%[3]s-ready"
  provider = "nomad"
}`, version, variable, id)}
	}
	r.start(web(0))
	receipt := r.submit(web(1))
	r.shows("/v1/job/"+id+"/deployment?namespace="+namespace, `"Status":"successful"`)
	r.shows("/v1/services?namespace="+namespace, id+"-ready")
	r.submit(script{id: id + "-batch", job: in + "type = \"batch\"\nparameterized {}", task: `dispatch_payload { file = "in" }`, run: idle})
	child, err := r.node.Dispatch(r.ctx, troupe.JobKey{Namespace: namespace, ID: id + "-batch"}, nil, []byte("marker-payload"))
	r.ok(err)
	names = []string{id, child.Job.ID, id + "-service", id + "-ready", variable, receipt.DeploymentID, receipt.EvalID, r.node.Info().ID}
	for _, policy := range get[[]nomad.ScalingPolicyListStub](r, "/v1/scaling/policies?namespace="+namespace) {
		names = append(names, policy.ID)
	}
	for _, alloc := range get[[]Alloc](r, PathAllocs+"?namespace="+namespace) {
		names = append(names, string(alloc.ID))
	}
	return names
}

// readAll returns every answer that the client can get about the names, by request.
func (r *fixture) readAll(names []string) map[string]string {
	const query = "?follow=false&diffs=true&backlog=999&meta=true&resources=true&plain=true&index=1&path=t/local/out&namespace=*"
	answers := map[string]string{}
	for _, route := range routes() {
		for _, name := range names {
			if path := strings.Replace(route.path, "*", name, 1) + query; route.get.handle != nil && answers[path] == "" {
				if status, text := r.first("GET", path, ""); status == http.StatusOK {
					answers[path] = text
				}
			}
		}
	}
	_, answers["the search"] = r.do("PUT", "/v1/search"+query, `{"Context": "all"}`)
	return answers
}

func expectNone(t *testing.T, answers map[string]string, texts ...string) {
	t.Helper()
	for request, answer := range answers {
		for _, text := range texts {
			if i := strings.Index(answer, text); i >= 0 {
				t.Errorf("%s has %q: %.200s", request, text, answer[max(0, i-100):])
			}
		}
	}
}

func TestATokenSeesOnlyWhatItMay(t *testing.T) {
	r := newFixture(t, newTokens(t))
	own, foreign := r.plant("team", "ours"), r.plant("default", "theirs")
	names := slices.Concat(own, foreign)
	theirs, err := r.node.Job(r.ctx, troupe.JobKey{ID: "theirs"})
	r.ok(err)

	all := fmt.Sprint(r.readAll(names))
	wantText(t, "what an admin sees", all, "marker-env-0", "marker-env-1", "marker-text-0", "marker-variable", "marker-path", string(theirs.Job.Spec))

	reader := r.withToken(TokenRequest{Name: "reader", Role: access.RoleRead})
	answers := reader.readAll(names)
	expectNone(t, answers, "marker", base64.StdEncoding.EncodeToString([]byte("marker")), string(theirs.Job.Spec))
	wantText(t, "what a reader sees", fmt.Sprint(answers), `"PLAIN":"(hidden)"`, `"EmbeddedTmpl":"(hidden)"`, "logged\n", "theirs-service", "ours-service")
	guess := "/v1/jobs?filter=" + url.QueryEscape(`any TaskGroups as g { any g.Tasks as t { t.Env.PLAIN == "marker-env-1" } }`)
	equal(t, "jobs that match an admin's guess", len(get[[]nomad.JobListStub](r, guess)), 1)
	equal(t, "jobs that match a reader's guess", len(get[[]nomad.JobListStub](reader, guess)), 0)

	for role, sees := range map[access.Role]string{access.RoleMetrics: `job_id="ours"`, access.RoleRead: "ours-ready", access.RoleDeploy: "marker-variable"} {
		limited := r.withToken(TokenRequest{Name: "limited-" + string(role), Role: role, Namespace: "team", RawExec: role == access.RoleDeploy})
		r.node.AdvanceIndex() // What the server keeps for all callers is read anew for this one.
		answers := limited.readAll(names)
		expectNone(t, answers, append([]string{"theirs"}, slices.DeleteFunc(slices.Clone(foreign), func(name string) bool { return slices.Contains(own, name) })...)...)
		wantText(t, "what a limited token sees", fmt.Sprint(answers), sees)
		for request := range answers {
			if slices.ContainsFunc(foreign, func(name string) bool { return !slices.Contains(own, name) && strings.Contains(request, "/"+name) }) &&
				strings.TrimSpace(answers[request]) != "[]" {
				t.Errorf("the role %s has got %s from another namespace", role, request)
			}
		}
	}
	r.node.AdvanceIndex()
	limited := r.withToken(TokenRequest{Name: "limited", Role: access.RoleDeploy, Namespace: "team", RawExec: true})
	limited.want("GET", "/v1/services", "", 200, "ours-ready")
	r.want("GET", "/v1/services", "", 200, "theirs-ready")

	// Nothing of another namespace can be changed, whether the query, the body or an id names it.
	body := `{"JobVersion": 0, "All": true, "Signal": "TERM", "Namespace": "default", "Items": {"v": "new"}, "Count": 2, "Target": {"Group": "g"}, "UnhealthyAllocationIDs": ["a"]}`
	for _, route := range routes() {
		for method := range route.endpoints() {
			for _, name := range foreign {
				if method != "GET" && strings.Contains(route.path, "*") && (method != "DELETE" || route.path != "/v1/var/*") {
					if status, text := limited.do(method, strings.Replace(route.path, "*", name, 1), body); status < 400 || status > 404 {
						t.Errorf("%s %s of %s: status %d, %s", method, route.path, name, status, text)
					}
				}
			}
		}
	}
	limited.want("DELETE", "/v1/var/nomad/jobs/theirs", "", 204)
	r.want("GET", "/v1/var/nomad/jobs/theirs", "", 200, "marker-variable")
	elsewhere := script{id: "theirs", job: `namespace = "default"`, run: idle}
	for _, path := range []string{"/v1/jobs", "/v1/jobs?namespace=*", "/v1/job/theirs/plan", "/v1/validate/job"} {
		limited.want("PUT", path, elsewhere.request(), 403, `limited to the namespace "team"`)
	}
	limited.want("PUT", "/v1/jobs", encode(map[string]any{"Namespace": "default", "Job": script{id: "new", run: idle}.parse()}), 403)
	limited.want("PUT", "/v1/jobs?namespace=team", elsewhere.request(), 200, `"Namespace":"team"`)
	limited.want("PUT", "/v1/jobs", script{id: "new", run: idle}.request(), 200, `"Namespace":"team"`)
	expectNone(t, map[string]string{"the events": r.want("GET", PathEvents+"?follow=false&backlog=999", "", 200, "theirs")}, `"By"`)
}

// simulated is newFixture for a node that has every driver.
func simulated(t *testing.T) (*fixture, *sim.Node) {
	t.Parallel()
	node := sim.New(sim.Config{Seed: 1})
	r := &fixture{t: t, ctx: t.Context(), node: node.Node, server: New(node.Node, newTokens(t)).(*server)}
	listener := httptest.NewServer(access.As(access.Owner(), r.server))
	t.Cleanup(listener.Close)
	r.url = listener.URL
	return r, node
}

func (r *fixture) jobRequest(text string) string {
	file, err := jobspec.Parse("job.hcl", []byte(text), jobspec.Options{})
	r.ok(err)
	return encode(nomad.JobRegisterRequest{Job: file.Job})
}

// inDocker is the script's job with an isolated task.
func (s script) inDocker() string {
	return strings.NewReplacer(`driver      = "raw_exec"`, `driver = "docker"`, `command = "/bin/sh"`, `image = "app"`).Replace(s.text())
}

func TestRawExecNeedsItsGrant(t *testing.T) {
	r, node := simulated(t)
	ci := r.withToken(TokenRequest{Name: "ci", Role: access.RoleDeploy})
	granted := r.withToken(TokenRequest{Name: "granted", Role: access.RoleDeploy, RawExec: true})
	const refusal = `"ci" has not been allowed raw_exec`
	raw := script{id: "raw", run: idle, task: `action "a" { command = "id" }`}
	sidecar := script{id: "raw", run: idle, group: `network { mode = "bridge" }
service {
  port = "80"
  connect {
    sidecar_service {}
    sidecar_task {
      driver = "raw_exec"
      config { command = "sh" }
    }
  }
}`}
	for _, path := range []string{"/v1/jobs", "/v1/job/raw", "/v1/job/raw/plan", "/v1/validate/job"} {
		ci.want("PUT", path, raw.request(), 403, refusal)
		ci.want("PUT", path, r.jobRequest(sidecar.inDocker()), 403, refusal)
	}

	deployment := granted.submit(raw).DeploymentID
	granted.submit(script{id: "asked", job: "type = \"batch\"\nparameterized {}", run: idle})
	granted.submit(script{id: "timed", job: "type = \"batch\"\nperiodic { crons = [\"@yearly\"] }", run: idle})
	node.Advance(time.Second)
	alloc := string(get[[]Alloc](r, PathAllocs)[0].ID)
	for request, body := range map[string]string{
		"PUT /v1/jobs":                                                  r.jobRequest(raw.inDocker()),
		"PUT /v1/job/raw/scale":                                         `{"Count": 2, "Target": {"Group": "g"}}`,
		"PUT /v1/job/raw/evaluate":                                      `{"EvalOptions": {"ForceReschedule": true}}`,
		"PUT /v1/job/asked/dispatch":                                    "",
		"PUT /v1/job/timed/periodic/force":                              "",
		"PUT /v1/deployment/fail/" + deployment:                         "",
		"PUT /v1/allocation/" + alloc + "/stop":                         "",
		"PUT /v1/client/allocation/" + alloc + "/restart":               "",
		"PUT /v1/client/allocation/" + alloc + "/signal":                `{"Signal": "HUP"}`,
		"GET /v1/client/allocation/" + alloc + `/exec?command=["true"]`: "",
		"GET /v1/job/raw/action?action=a&allocID=" + alloc:              "",
		"PUT /v1/var/nomad/jobs":                                        `{"Items": {"a": "b"}}`,
		"PUT /v1/var/nomad/jobs/asked/g/t":                              `{"Items": {"a": "b"}}`,
		"DELETE /v1/var/nomad/jobs/raw":                                 "",
		"DELETE /v1/job/raw?purge=true":                                 "",
	} {
		method, path, _ := strings.Cut(request, " ")
		ci.want(method, path, body, 403, refusal)
	}
	ci.want("PUT", "/v1/var/nomad/jobs/other", `{"Items": {"a": "b"}}`, 200)
	ci.want("PUT", "/v1/var/nomad/jobs?namespace=other", `{"Items": {"a": "b"}}`, 200)

	// A purge takes a job's children with it.
	granted.want("PUT", "/v1/job/asked/dispatch", "", 200)
	granted.want("PUT", "/v1/jobs", r.jobRequest(script{id: "asked", job: "type = \"batch\"\nparameterized {}"}.inDocker()), 200)
	ci.want("DELETE", "/v1/job/asked?purge=true", "", 403, "asked/dispatch-", refusal)

	ci.want("DELETE", "/v1/job/raw", "", 200)
	node.Advance(time.Minute)
	ci.want("PUT", "/v1/job/raw/revert", `{"JobVersion": 0}`, 403, refusal)
	granted.want("PUT", "/v1/jobs", r.jobRequest(raw.inDocker()), 200)
	node.Advance(time.Minute)
	ci.want("PUT", "/v1/job/raw/scale", `{"Count": 2, "Target": {"Group": "g"}}`, 200)
	ci.want("PUT", "/v1/job/raw/revert", `{"JobVersion": 0}`, 403, "in version 0", refusal)
	granted.want("PUT", "/v1/job/raw/revert", `{"JobVersion": 0}`, 200)
}

func TestEachCommandLeavesAnEventThatNamesItsToken(t *testing.T) {
	r, node := simulated(t)
	count := 0
	as := func(method, path, body string) {
		t.Helper()
		count++
		name := fmt.Sprint("token-", count)
		r.withToken(TokenRequest{Name: name, Role: access.RoleDeploy}).want(method, path, body, 200)
		node.Advance(time.Minute)
		if !strings.Contains(r.want("GET", PathEvents+"?follow=false&backlog=999", "", 200), `"By":"`+name+`"`) {
			t.Errorf("no event names the token of %s %s", method, path)
		}
	}
	web := func(version int) string {
		return r.jobRequest(script{id: "web", job: "update { canary = 1 }", run: fmt.Sprint(version)}.inDocker())
	}
	deployment := func() string { return get[nomad.Deployment](r, "/v1/job/web/deployment").ID }
	as("PUT", "/v1/jobs", web(0))
	equal(t, "the version's By", get[Job](r, PathJob+"web").Versions[0].By, "token-1")
	alloc := string(get[[]Alloc](r, PathAllocs)[0].ID)
	as("PUT", "/v1/client/allocation/"+alloc+"/signal", `{"Signal": "WINCH"}`)
	r.want("GET", "/v1/allocation/"+alloc, "", 200, "it was asked for (by token-2)")
	as("PUT", "/v1/client/allocation/"+alloc+"/restart", "")
	as("PUT", "/v1/client/allocation/"+alloc+"/restart", `{"TaskName": "t"}`)
	as("PUT", "/v1/allocation/"+alloc+"/stop", "")
	as("PUT", "/v1/job/web/scale", `{"Count": 2, "Target": {"Group": "g"}}`)
	as("PUT", "/v1/jobs", web(1))
	as("PUT", "/v1/deployment/promote/"+deployment(), `{"All": true}`)
	as("PUT", "/v1/job/web/revert", `{"JobVersion": 0}`)
	as("PUT", "/v1/deployment/fail/"+deployment(), "")
	as("DELETE", "/v1/job/web", "")
	as("PUT", "/v1/job/web/revert", `{"JobVersion": 0}`)
	as("DELETE", "/v1/job/web", "")
	as("DELETE", "/v1/job/web?purge=true", "")
	as("PUT", "/v1/jobs", r.jobRequest(script{id: "batch", job: "type = \"batch\"\nparameterized {}"}.inDocker()))
	as("PUT", "/v1/job/batch/dispatch", "")
}

func TestARefusedCycleNamesNoJobOfAnotherNamespace(t *testing.T) {
	r, _ := simulated(t)
	waiting := func(id, offers, waits string) string {
		return r.jobRequest(script{id: id, group: fmt.Sprintf("service { name = %q }\nmeta { troupe_wait_for = %q }", offers, waits)}.inDocker())
	}
	r.want("PUT", "/v1/jobs", waiting("their-first", "a", "their-service"), 200)
	r.want("PUT", "/v1/jobs", waiting("their-second", "their-service", "b"), 200)
	limited := r.withToken(TokenRequest{Name: "limited", Role: access.RoleDeploy, Namespace: "team"})
	for _, path := range []string{"/v1/jobs", "/v1/job/ours/plan"} {
		refusal := limited.want("PUT", path, waiting("ours", "b", "a"), 400, `job "ours@team" waits for "a"`, "another namespace")
		expectNone(t, map[string]string{path: refusal}, "their-")
	}
}

func TestTheEndOfATokenEndsItsRequests(t *testing.T) {
	r := newFixture(t, newTokens(t))
	alloc := r.start(script{id: "web", run: idle})
	client := r.withToken(TokenRequest{Name: "ci", Role: access.RoleDeploy, RawExec: true})
	var open []*http.Response
	for _, path := range []string{PathEvents, "/v1/event/stream", "/v1/client/fs/logs/" + alloc + "?follow=true", "/v1/client/fs/stream/" + alloc + "?path=alloc/logs/t.stdout.0"} {
		open = append(open, client.open("GET", path, ""))
	}
	blocked, executed := make(chan error, 1), make(chan error, 1)
	go func() {
		_, _, err := client.Jobs().List(&nomad.QueryOptions{WaitIndex: r.node.Index() + 1e6})
		blocked <- err
	}()
	go func() {
		stdin, _ := io.Pipe()
		defer stdin.Close()
		target := &nomad.Allocation{ID: alloc, NodeID: r.node.Info().ID}
		_, err := client.Allocations().Exec(r.ctx, target, "t", false, []string{"sleep", "600"}, stdin, io.Discard, io.Discard, nil, nil)
		executed <- err
	}()
	r.streamsOpen(len(open) + 2)
	r.want("DELETE", PathToken+"ci", "", 200)
	r.streamsOpen(0)
	wantText(t, "the blocking query's error", fmt.Sprint(<-blocked), "403", `the token "ci" has been revoked`)
	<-executed
	client.want("GET", "/v1/jobs", "", 403, "not known")
	r.withToken(TokenRequest{Name: "ci", Role: access.RoleRead})
	client.want("GET", "/v1/jobs", "", 403, "not known")

	brief := r.withToken(TokenRequest{Name: "brief", Role: access.RoleRead, TTL: 300 * time.Millisecond})
	brief.want("GET", fmt.Sprint("/v1/jobs?index=", r.node.Index()+1e6), "", 403, `the token "brief" expired at`)
	brief.want("GET", "/v1/jobs", "", 403, "expired at")
	r.withToken(TokenRequest{Name: "brief", Role: access.RoleRead}).want("GET", "/v1/jobs", "", 200)
}

func TestATokenThatMakesNoSenseIsRefused(t *testing.T) {
	r, _ := simulated(t)
	r.withToken(TokenRequest{Name: "taken", Role: access.RoleRead})
	r.want("PUT", PathTokens, `{"Name": "taken", "Role": "admin"}`, 409, "already")
	for body, text := range map[string]string{
		``:                                  "a token's name has",
		`{"Name": "a\nb", "Role": "read"}`:  "a token's name has",
		`{"Name": "admin", "Role": "read"}`: "agent's own",
		`{"Name": "a", "Role": "workload"}`: "must be metrics, read, deploy or admin",
		`{"Name": "a", "Role": "admin", "Namespace": "team"}`: "cannot be limited",
		`{"Name": "a", "Role": "read", "Namespace": "*"}`:     "not the name of a namespace",
		`{"Name": "a", "Role": "read", "Namespaces": ["a"]}`:  "unknown field",
		`{"Name": "a", "Role": "read", "RawExec": true}`:      "only the role deploy",
		`{"Name": "a", "Role": "read", "TTL": -1}`:            "not negative",
	} {
		r.want("PUT", PathTokens, body, 400, text)
	}
	r.want("DELETE", PathToken+"a", "", 404)
	r.want("DELETE", PathToken+"admin", "", 400, "delete the file")
	equal(t, "tokens", len(get[[]access.Token](r, PathTokens)), 1)
}

func TestADiskThatTakesNoWritesMakesNoTokenAndStillRevokesOne(t *testing.T) {
	file := filepath.Join(t.TempDir(), "tokens")
	tokens, err := access.OpenTokens(file, "")
	testenv.Check(t, err)
	old, _, err := tokens.Create(context.Background(), access.Caller{Name: "old", Role: access.RoleRead}, 0)
	testenv.Check(t, err)
	testenv.Check(t, os.MkdirAll(filepath.Join(file+".new", "in-the-way"), 0o700))
	_, secret, err := tokens.Create(context.Background(), access.Caller{Name: "new", Role: access.RoleRead}, 0)
	wantText(t, "the error of a creation", fmt.Sprint(err), "cannot save")
	equal(t, "its secret", secret, "")
	_, err = tokens.Revoke("old")
	wantText(t, "the error of a revocation", fmt.Sprint(err), "revoke it again")
	_, err = tokens.ByID(old.ID)
	wantText(t, "the error of the token", fmt.Sprint(err), "has been revoked")

	testenv.Check(t, os.RemoveAll(file+".new"))
	_, err = tokens.Revoke("old")
	testenv.Check(t, err)
	tokens, err = access.OpenTokens(file, "")
	testenv.Check(t, err)
	equal(t, "tokens", len(tokens.List()), 0)

	testenv.Check(t, os.WriteFile(file, []byte(`[{"Name": "a", "Role": "admin"}]`), 0o600))
	_, err = access.OpenTokens(file, "")
	wantText(t, "the error of a damaged file", fmt.Sprint(err), file, "lacks its id")
}
