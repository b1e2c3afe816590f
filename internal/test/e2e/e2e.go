// Package e2e runs the built runtime program for tests, with real processes.
//
//	r := e2e.New(t)
//	agent := r.Agent("--consul-addr", consul.Addr)
//	r.Must("run", r.File("web.hcl", job))
//	agent.Kill() // kill -9
//	agent = agent.Again()
//
// When the test ends, every process that it started is killed, and its journal is replayed.
package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/troupe/troupe/internal/engine/journal"
	"github.com/troupe/troupe/internal/test/journaltest"
	"github.com/troupe/troupe/internal/test/testenv"
)

// Harness runs the program for one test, in a directory of its own. Its fields may be changed before a command.
type Harness struct {
	// Binary is the program, and Dir the working directory. Any user can reach both.
	Binary, Dir string
	// DataDir is below Dir, and is made by the first agent.
	DataDir string
	// Env is the whole environment of commands, in which a later entry wins. It makes
	// 127.0.0.1 the node's address, and points Consul and Docker at nothing.
	Env []string
	// NoReplay is for a test that damages its journal, or lets none be written.
	NoReplay bool

	t       testing.TB
	user    *syscall.Credential
	mu      sync.Mutex
	started []*Process
}

// New builds the program, once for each test process, and creates the test's directory.
func New(t testing.TB) *Harness {
	t.Helper()
	r := &Harness{t: t, Binary: testenv.BuildStatic(t, "./cmd/runtime")}
	dir, err := os.MkdirTemp("", "troupe-e2e-")
	testenv.Check(r.t, err)
	r.Dir, err = filepath.EvalSymlinks(dir)
	testenv.Check(r.t, err)
	r.DataDir = filepath.Join(r.Dir, "data")
	r.Env = []string{
		r.mark(), "PATH=" + filepath.Join(testenv.Root(t), ".tools", "bin") + ":" + os.Getenv("PATH"), "HOME=" + r.Dir, "TMPDIR=" + r.TempDir(),
		"TROUPE_ADDRESS=127.0.0.1", fmt.Sprintf("CONSUL_HTTP_ADDR=127.0.0.1:%d", testenv.FreePort(t)),
		"TROUPE_DOCKER_HOST=unix://" + filepath.Join(r.Dir, "no-docker.sock"),
	}
	t.Cleanup(r.cleanUp)
	testenv.Check(r.t, os.Chmod(r.Dir, 0o755))
	testenv.Check(r.t, os.Mkdir(r.TempDir(), 0o755))
	return r
}

// TempDir is the commands' TMPDIR.
func (r *Harness) TempDir() string { return filepath.Join(r.Dir, "tmp") }

// mark is a variable that every process of the test inherits, by which it can be found.
// It is one of the few that tasks inherit, and a path in it matches no host.
func (r *Harness) mark() string { return "no_proxy=" + r.Dir }

// Setenv sets a variable for later commands. An empty value acts as unset.
func (r *Harness) Setenv(name, value string) { r.Env = append(r.Env, name+"="+value) }

// Unprivileged runs later commands as nobody, if the test runs as root.
func (r *Harness) Unprivileged() {
	r.t.Helper()
	const nobody = 65534
	if os.Geteuid() == 0 {
		r.user = &syscall.Credential{Uid: nobody, Gid: nobody}
		testenv.Check(r.t, os.Chown(r.Dir, nobody, nobody))
		testenv.Check(r.t, os.Chown(r.TempDir(), nobody, nobody))
	}
}

// File writes a file below Dir, and returns its whole path.
func (r *Harness) File(name, content string) string {
	r.t.Helper()
	path := filepath.Join(r.Dir, name)
	testenv.Check(r.t, os.MkdirAll(filepath.Dir(path), 0o755))
	testenv.Check(r.t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

// Command prepares the program with exactly these arguments, and without DataDir.
func (r *Harness) Command(args ...string) *exec.Cmd {
	cmd := exec.Command(r.Binary, args...)
	cmd.Dir, cmd.Env = r.Dir, append([]string(nil), r.Env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Credential: r.user}
	return cmd
}

// Start starts the program on DataDir, which it gives as TROUPE_DATA_DIR.
func (r *Harness) Start(args ...string) *Process {
	r.t.Helper()
	return r.Launch(r.onDataDir(args))
}

func (r *Harness) onDataDir(args []string) *exec.Cmd {
	cmd := r.Command(args...)
	cmd.Env = append(cmd.Env, "TROUPE_DATA_DIR="+r.DataDir)
	return cmd
}

// Run starts the program, as Start does, and waits for it to end.
func (r *Harness) Run(args ...string) Result {
	r.t.Helper()
	return r.Start(args...).Wait()
}

// RunWithInput is Run with standard input.
func (r *Harness) RunWithInput(stdin string, args ...string) Result {
	r.t.Helper()
	cmd := r.onDataDir(args)
	cmd.Stdin = strings.NewReader(stdin)
	return r.Launch(cmd).Wait()
}

// Must is Run for a command that must succeed. It returns the stdout.
func (r *Harness) Must(args ...string) string {
	r.t.Helper()
	return r.Run(args...).Expect(0).Stdout
}

// Until repeats a command until its stdout matches, and returns the submatches.
func (r *Harness) Until(pattern string, args ...string) (match []string) {
	r.t.Helper()
	var last Result
	if !testenv.Poll(func() bool {
		last = r.Run(args...)
		match = compile(pattern).FindStringSubmatch(last.Stdout)
		return match != nil
	}) {
		r.t.Fatalf("the output never matched %q; the last was %s", pattern, last)
	}
	return match
}

// Agent starts an agent on DataDir, and waits until it is ready.
func (r *Harness) Agent(flags ...string) *Process {
	r.t.Helper()
	p := r.Start(append([]string{"agent"}, flags...)...)
	p.ready = "the agent is ready"
	p.Await(p.ready)
	return p
}

// Up starts runtime up on DataDir.
func (r *Harness) Up(args ...string) *Process {
	r.t.Helper()
	return r.Start(append([]string{"up"}, args...)...)
}

func (r *Harness) cleanUp() {
	for _, p := range r.started {
		running := p.Running()
		if p.Kill(); r.t.Failed() && (running || p.ready != "") {
			r.t.Log(p.result())
		}
	}
	r.killAll()
	if _, err := os.Stat(filepath.Join(r.DataDir, journal.DirName)); err == nil && !r.NoReplay {
		journaltest.Replay(r.t, r.DataDir)
	}
	if err := os.RemoveAll(r.Dir); err != nil {
		r.t.Errorf("cleaning up: %v", err)
	}
}
