package docker

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
)

func TestMain(m *testing.M) {
	RunIfHelper()
	os.Exit(m.Run())
}

// fixture is a driver on a real engine that has the image probe:1.
type fixture struct {
	*testing.T
	*Driver
	docker *testenv.Docker
	dir    allocdir.Dir
	probe  string
}

func newFixture(t *testing.T, flags ...string) *fixture {
	r := &fixture{T: t, docker: testenv.StartDocker(t, flags...), dir: allocdir.Dir(t.TempDir()), probe: testenv.BuildStatic(t, "./testdata/probe")}
	r.docker.ImportImage("probe:1", map[string]string{"/probe": r.probe}, `ENTRYPOINT ["/probe"]`)
	var err error
	r.Driver, err = New(Config{Host: r.docker.Host, NodeID: "node-1", StateDir: filepath.Join(t.TempDir(), "docker")})
	r.must(err)
	return r
}

func (r *fixture) run(name string, test func(r *fixture)) {
	r.Run(name, func(t *testing.T) { test(&fixture{t, r.Driver, r.docker, r.dir, r.probe}) })
}

func (r *fixture) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// task prepares a task in an allocation of its own. Config holds JSON members.
func (r *fixture) task(name, config string, steps ...string) *driver.Task {
	alloc := r.dir.Alloc(messages.AllocID("alloc-" + name))
	r.must(alloc.Prepare())
	r.must(alloc.Task(name).Prepare(allocdir.ImageOwner(""), 0))
	r.Cleanup(func() { r.must(alloc.Remove()) })
	members := map[string]any{"image": "probe:1", "args": steps}
	r.must(json.Unmarshal([]byte("{"+config+"}"), &members))
	text, _ := json.Marshal(members)
	task := &driver.Task{
		Progress: func(string) {},
		ID:       driver.ID{Alloc: "alloc-" + name, Task: name, Run: 1}, Config: text,
		Dir: alloc.Task(name).Path(), SharedDir: alloc.SharedPath(),
		Stdout: filepath.Join(alloc.Path(), "out"), Stderr: filepath.Join(alloc.Path(), "err"),
		Resources: driver.Resources{CPU: 100, MemoryMB: 64},
	}
	r.must(os.WriteFile(task.Stdout, nil, 0o600))
	r.must(os.WriteFile(task.Stderr, nil, 0o600))
	return task
}

func (r *fixture) start(task *driver.Task) driver.Handle {
	r.Helper()
	handle, err := r.Start(r.Context(), task)
	r.must(err)
	return handle
}

// finish waits for a run, removes it and returns how it ended and its standard output.
func (r *fixture) finish(task *driver.Task) (driver.Exit, string) {
	r.Helper()
	exit, err := r.Wait(r.Context(), task.ID)
	r.must(err)
	r.must(r.Remove(r.Context(), task.ID))
	return exit, read(task.Stdout)
}

func (r *fixture) exec(task *driver.Task, cmd driver.Command, steps ...string) string {
	r.Helper()
	var out bytes.Buffer
	cmd.Args, cmd.Stdout, cmd.Stderr = append([]string{"/probe"}, steps...), &out, &out
	code, err := r.Exec(r.Context(), task.ID, cmd)
	r.must(err)
	return fmt.Sprint(out.String(), "exit ", code)
}

func (r *fixture) equal(got, want any) {
	r.Helper()
	if got != want {
		r.Errorf("got %.300q, want %.300q", fmt.Sprint(got), fmt.Sprint(want))
	}
}

func (r *fixture) contains(text string, parts ...string) {
	r.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			r.Errorf("%q is not in %q", part, text)
		}
	}
}

func (r *fixture) awaitServer(address string) {
	testenv.Eventually(r.T, "an answer from "+address, func() bool {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			return false
		}
		defer conn.Close()
		answer, _ := io.ReadAll(conn)
		return string(answer) == "served"
	})
}

func read(path string) string {
	content, _ := os.ReadFile(path)
	return string(content)
}
