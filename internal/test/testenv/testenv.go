// Package testenv gives tests real servers, and namespaces to run them in.
// What a function starts ends with the test that called it.
package testenv

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/sys/subprocess"
)

// Timeout bounds every wait. It is long, because only a failing test waits that long.
const Timeout = time.Minute

// Require skips the test unless ok, saying that it needs what. With CI=true it
// fails instead, so that a green run has skipped nothing.
func Require(t testing.TB, ok bool, what string) {
	t.Helper()
	switch {
	case ok:
	case os.Getenv("CI") == "true":
		t.Fatalf("this test needs %s, and CI=true forbids skipping it", what)
	default:
		t.Skipf("this test needs %s", what)
	}
}

// netnsEnv marks a test process that InNetns has started.
const netnsEnv = "TROUPE_TESTENV_NETNS"

func requireNetns(t testing.TB, why string) {
	t.Helper()
	if os.Getenv(netnsEnv) == "" {
		t.Fatal(why + ": call testenv.InNetns first")
	}
}

// startDir is read before any test can change directory.
var startDir, _ = os.Getwd()

// Root returns the directory that holds the project's go.mod.
func Root(t testing.TB) string {
	t.Helper()
	for dir := startDir; ; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
		if dir == filepath.Dir(dir) {
			t.Fatalf("no go.mod in or above %s", startDir)
		}
	}
}

// Binary returns the path of a program such as consul, vault, nomad-1.6.3,
// nomad-1.11.3 or dockerd, from the project's .tools/bin or else from PATH.
// Without it, the test skips or fails as with [Require].
func Binary(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(filepath.Join(Root(t), ".tools", "bin", name))
	if err != nil {
		path, err = exec.LookPath(name)
	}
	Require(t, err == nil, name+" on PATH (`make tools` fetches Consul, Vault, Nomad and Traefik)")
	return path
}

// Poll calls done at growing intervals until it is true. It returns false after [Timeout].
func Poll(done func() bool) bool {
	deadline := time.Now().Add(Timeout)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

// Eventually is [Poll] that fails the test if done never becomes true.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	if !Poll(done) {
		t.Fatalf("gave up waiting for %s", what)
	}
}

// FreePort returns a loopback port that stays free for this test. It is below the
// dynamic ranges of the kernel and of allocations. Other test processes skip it,
// because this one listens on a second port that is paired with it.
func FreePort(t testing.TB) int {
	t.Helper()
	const first, count = 10000, 4000
	for range count {
		port := first + rand.IntN(count)
		claim, err := net.Listen("tcp", loopback(port+count))
		if err != nil {
			continue
		}
		probe, err := net.Listen("tcp", loopback(port))
		if err != nil {
			claim.Close()
			continue
		}
		probe.Close()
		t.Cleanup(func() { claim.Close() })
		return port
	}
	t.Fatal("found no free port on loopback")
	return 0
}

func loopback(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }

// serve starts a server, waits until it is ready and stops it with the test.
func serve(t testing.TB, cmd *exec.Cmd, grace time.Duration, ready func(context.Context) error) *subprocess.Process {
	t.Helper()
	process, err := subprocess.Start(cmd)
	Check(t, err)
	t.Cleanup(func() { process.Stop(grace) })
	Check(t, process.Await(context.Background(), ready))
	return process
}

// Check ends the test if there is an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
