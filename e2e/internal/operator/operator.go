// Package operator works a built agent for the end-to-end tests, through its API.
package operator

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/agent"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/sys/sock"
	"github.com/troupe/troupe/internal/test/e2e"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/jobspec"
)

// Main runs more tests at once than there are cores, since they mostly wait.
func Main(m *testing.M) {
	_ = flag.Set("test.parallel", "6") // the command line is read later, and wins
	m.Run()
}

// Node is an agent and its data directory.
type Node struct {
	*e2e.Harness
	// Agent is the latest one.
	Agent *e2e.Process
	// API is Nomad's client, on the agent's socket.
	API *nomad.Client
	// App is the path of the program in e2e/internal/app. Jobs have it as ${APP}.
	App string

	t    testing.TB
	http *http.Client
}

// New prepares a node, and starts no agent.
func New(t testing.TB) *Node {
	t.Helper()
	n := &Node{Harness: e2e.New(t), App: testenv.BuildStatic(t, "./e2e/internal/app"), t: t}
	n.http = &http.Client{Timeout: testenv.Timeout, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return sock.Dial(ctx, filepath.Join(n.DataDir, agent.SocketName))
		},
	}}
	var err error
	n.API, err = nomad.NewClient(&nomad.Config{Address: "http://127.0.0.1", HttpClient: n.http})
	Check(t, err)
	return n
}

// Boot starts an agent with a config file of this text.
func (n *Node) Boot(config string) *Node {
	n.t.Helper()
	n.Agent = n.Harness.Agent("--config", n.File("agent.hcl", config))
	return n
}

// Again starts the next agent, once the last has ended.
func (n *Node) Again() {
	n.t.Helper()
	n.Agent = n.Agent.Again()
}

// UseConsul starts a Consul for the agents to come.
func (n *Node) UseConsul() *testenv.Consul {
	n.t.Helper()
	consul := testenv.StartConsul(n.t, testenv.ConsulOptions{})
	n.Setenv("CONSUL_HTTP_ADDR", consul.Addr)
	return consul
}

// Offer submits a job file, in which ${APP} and ${DIR} stand for App and Dir.
func (n *Node) Offer(job string) error {
	job = strings.NewReplacer("${APP}", n.App, "${DIR}", n.Dir).Replace(job)
	file, err := jobspec.Parse("job.hcl", []byte(job), jobspec.Options{})
	if err == nil {
		_, _, err = n.API.Jobs().Register(file.Job, nil)
	}
	return err
}

// Submit is Offer for a job that must be taken.
func (n *Node) Submit(job string) {
	n.t.Helper()
	Check(n.t, n.Offer(job))
}

// Stop stops a job, and waits until it is dead.
func (n *Node) Stop(id string) {
	n.t.Helper()
	_, _, err := n.API.Jobs().Deregister(id, false, nil)
	Check(n.t, err)
	n.Dead(id)
}

// ErrNotFound is the API's status 404.
var ErrNotFound = errors.New("not found")

// Get returns the body that the API has at a path.
func (n *Node) Get(path string) ([]byte, error) {
	response, err := n.http.Get("http://127.0.0.1" + path)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNotFound {
		return nil, fmt.Errorf("%s: %w", path, ErrNotFound)
	}
	return io.ReadAll(response.Body)
}

func read[T any](n *Node, path string) (value T, err error) {
	body, err := n.Get(path)
	if err == nil && json.Unmarshal(body, &value) != nil {
		err = fmt.Errorf("%s: %s", path, body)
	}
	return value, err
}

// Job reads a job, whose id may end in @NAMESPACE.
func (n *Node) Job(id string) (Job, error) {
	id, namespace, _ := strings.Cut(id, "@")
	job, err := read[api.Job](n, api.PathJob+url.PathEscape(id)+"?namespace="+namespace)
	return Job{job}, err
}

// Children lists the ids of the jobs that a job has launched.
func (n *Node) Children(id string) (ids []string) {
	n.t.Helper()
	jobs, err := read[[]api.Job](n, api.PathJobs+"?prefix="+url.QueryEscape(id+"/"))
	Check(n.t, err)
	for _, job := range jobs {
		ids = append(ids, job.Key.ID)
	}
	return ids
}

// Health reads the agent's health.
func (n *Node) Health() api.Health {
	n.t.Helper()
	health, err := read[api.Health](n, api.PathHealth)
	Check(n.t, err)
	return health
}

// Path returns the path of a file in an allocation's directory.
func (n *Node) Path(alloc api.Alloc, name string) string {
	return filepath.Join(n.DataDir, "alloc", string(alloc.ID), name)
}

// Read returns a file of an allocation, or nothing if there is none.
func (n *Node) Read(alloc api.Alloc, name string) string {
	text, _ := os.ReadFile(n.Path(alloc, name))
	return string(text)
}

// Stdout returns what an allocation's task "main" has printed.
func (n *Node) Stdout(alloc api.Alloc) string { return n.Read(alloc, "alloc/logs/main.stdout.0") }

// Check ends the test if there is an error.
var Check = testenv.Check

// Eventually waits until there is no error, and ends the test with the last one.
func Eventually(t testing.TB, attempt func() error) {
	t.Helper()
	var err error
	if !testenv.Poll(func() bool {
		err = attempt()
		return err == nil
	}) {
		t.Fatalf("gave up waiting: %v", err)
	}
}

// Want is an error with this text unless ok.
func Want(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}
