package api

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/access"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
)

func TestMain(m *testing.M) {
	troupe.RunHelper()
	os.Exit(m.Run())
}

// fixture is the API of a node on real processes, with Nomad's Go client.
type fixture struct {
	*nomad.Client
	t      *testing.T
	ctx    context.Context
	node   *troupe.Node
	server *server
	url    string
}

func newFixture(t *testing.T, options Options, prepare ...func(troupe.Config)) *fixture {
	t.Parallel()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	r := &fixture{t: t, ctx: ctx}
	config := troupe.Config{DataDir: t.TempDir(), Address: "127.0.0.1"}
	config.Consul.Address = fmt.Sprintf("127.0.0.1:%d", testenv.FreePort(t)) // Nothing listens there.
	for _, do := range prepare {
		do(config)
	}
	var err error
	r.node, err = troupe.Open(ctx, config)
	r.ok(err)
	r.server = New(r.node, options).(*server)
	listener := httptest.NewServer(access.As(access.Owner(), r.server))
	t.Cleanup(func() {
		defer cancel()
		listener.CloseClientConnections()
		listener.Close()
		if err := r.node.Close(ctx, troupe.StopTasks); err != nil {
			t.Errorf("closing the node: %v", err)
		}
		if count := r.server.panics.Load(); count > 0 {
			t.Errorf("%d requests panicked", count)
		}
	})
	r.url = listener.URL
	r.Client, err = nomad.NewClient(&nomad.Config{Address: r.url})
	r.ok(err)
	return r
}

func (r *fixture) ok(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// open sends a request, and leaves the answer's body to be read.
func (r *fixture) open(method, path, body string) *http.Response {
	r.t.Helper()
	request, err := http.NewRequestWithContext(r.ctx, method, r.url+path, strings.NewReader(body))
	r.ok(err)
	response, err := http.DefaultClient.Do(request)
	r.ok(err)
	r.t.Cleanup(func() { response.Body.Close() })
	return response
}

func (r *fixture) do(method, path, body string) (int, string) {
	r.t.Helper()
	response := r.open(method, path, body)
	text, err := io.ReadAll(response.Body)
	r.ok(err)
	return response.StatusCode, string(text)
}

// want checks an answer's status and some of its text, and returns all of that.
func (r *fixture) want(method, path, body string, status int, parts ...string) string {
	r.t.Helper()
	got, text := r.do(method, path, body)
	if got != status {
		r.t.Errorf("%s %s: status %d, want %d: %.500s", method, path, got, status, text)
	}
	wantText(r.t, method+" "+path, text, parts...)
	return text
}

func wantText(t *testing.T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%s lacks %q:\n%.4000s", what, part, text)
		}
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func get[T any](r *fixture, path string) (value T) {
	r.t.Helper()
	r.ok(json.Unmarshal([]byte(r.want("GET", path, "", http.StatusOK)), &value))
	return value
}

// script is a job with one group g, whose one task t runs a shell script.
type script struct{ id, job, group, task, run string }

const (
	idle = "exec sleep 600"
	// quick lets a deployment succeed as soon as its tasks run.
	quick = `update { min_healthy_time = "10ms" }`
)

func (s script) text() string { return testenv.ShellJob(s.id, s.job, s.group, s.task, s.run) }

func (s script) parse() *nomad.Job {
	file, err := jobspec.Parse("test.hcl", []byte(s.text()), jobspec.Options{})
	if err != nil {
		panic(err)
	}
	return file.Job
}

func (s script) request() string {
	return encode(nomad.JobRegisterRequest{Job: s.parse(), Submission: &nomad.JobSubmission{Source: s.text(), Format: "hcl2"}})
}

func encode(value any) string {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(data)
}

func (r *fixture) submit(s script) (answer Registered) {
	r.t.Helper()
	r.ok(json.Unmarshal([]byte(r.want("PUT", "/v1/jobs", s.request(), http.StatusOK)), &answer))
	return answer
}

// start submits a job, and returns its newest allocation once the task runs.
func (r *fixture) start(s script) string {
	r.t.Helper()
	allocs, err := r.node.Allocs(r.ctx, troupe.AllocFilter{Job: r.submit(s).Job})
	r.ok(err)
	alloc, err := r.node.WaitAlloc(r.ctx, allocs[len(allocs)-1].ID, func(a troupe.Alloc) bool {
		return a.Tasks[0].Phase == messages.TaskRunning || a.State.Final()
	})
	r.ok(err)
	return string(alloc.ID)
}

// shows waits until an answer has some text.
func (r *fixture) shows(path, part string) {
	r.t.Helper()
	testenv.Eventually(r.t, fmt.Sprintf("%q in %s", part, path), func() bool {
		_, text := r.do("GET", path, "")
		return strings.Contains(text, part)
	})
}

func (r *fixture) streamsOpen(count int) {
	r.t.Helper()
	testenv.Eventually(r.t, fmt.Sprint(count, " open streams"), func() bool { return len(r.server.streams) == count })
}
