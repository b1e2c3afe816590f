package testenv

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// buildsEnv names the folder of the test process that has started this one.
const buildsEnv = "TROUPE_TESTENV_BUILDS"

var builds struct {
	sync.Mutex
	dir string
}

// buildDir returns the folder of the programs that this process shares with those that [InNetns] starts.
func buildDir(t testing.TB) string {
	builds.Lock()
	defer builds.Unlock()
	if builds.dir = cmp.Or(builds.dir, os.Getenv(buildsEnv)); builds.dir == "" {
		removeOldBuilds()
		dependOnSources(t)
		dir, err := os.MkdirTemp("", fmt.Sprintf("%s%d-", buildPrefix, os.Getpid()))
		Check(t, err)
		Check(t, os.Chmod(dir, 0o755))
		builds.dir = dir
	}
	return builds.dir
}

// BuildStatic compiles a main package without cgo, once for each package of tests,
// and returns the path of a program that any user may run. The package is an
// import path, or a path such as ./cmd/runtime from the project's root or, if
// there is none there, from the test's own directory.
func BuildStatic(t testing.TB, pkg string) string {
	t.Helper()
	dir := filepath.Join(buildDir(t), strings.ReplaceAll(pkg, "/", "_"))
	Check(t, os.MkdirAll(dir, 0o755))
	Check(t, os.Chmod(dir, 0o755))
	lock, err := os.Open(dir)
	Check(t, err)
	defer lock.Close()
	Check(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))
	path := filepath.Join(dir, filepath.Base(pkg))
	if _, err := os.Stat(path); err == nil {
		return path
	}
	cmd := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", path+".new", pkg)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	cmd.Dir = Root(t)
	if _, err := os.Stat(filepath.Join(cmd.Dir, pkg)); err != nil {
		cmd.Dir = startDir
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("build %s: %v\n%s", pkg, err, out)
	}
	Check(t, os.Rename(path+".new", path))
	return path
}

// dependOnSources keeps go test from reusing a cached result after the program has changed.
// The cache tracks only what the test process reads, and a directory listing covers its files.
func dependOnSources(t testing.TB) {
	root := Root(t)
	Check(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != root && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		return nil
	}))
}

const buildPrefix = "troupe-testenv-build-"

// removeOldBuilds removes the programs that ended test processes have built. A process
// cannot remove its own, as it does not know which test is its last.
func removeOldBuilds() {
	dirs, _ := filepath.Glob(filepath.Join(os.TempDir(), buildPrefix+"*"))
	for _, dir := range dirs {
		owner, _, _ := strings.Cut(strings.TrimPrefix(filepath.Base(dir), buildPrefix), "-")
		if pid, err := strconv.Atoi(owner); err == nil && errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) {
			_ = os.RemoveAll(dir) // It may be another user's.
		}
	}
}

// WriteProgram writes an executable file. No process is forked meanwhile: a child of another
// test would hold the file open for writing, and executing it would fail with ETXTBSY.
func WriteProgram(path string, content []byte) error {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	return os.WriteFile(path, content, 0o755)
}
