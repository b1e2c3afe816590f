package testenv

import (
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

var builds struct {
	sync.Mutex
	paths map[string]string
}

// BuildStatic compiles a main package without cgo, once for each test process,
// and returns the path of a program that any user may run. The package is an
// import path, or a path such as ./cmd/runtime from the project's root or, if
// there is none there, from the test's own directory.
func BuildStatic(t testing.TB, pkg string) string {
	t.Helper()
	builds.Lock()
	defer builds.Unlock()
	if path, ok := builds.paths[pkg]; ok {
		return path
	}
	if builds.paths == nil {
		builds.paths = map[string]string{}
		removeOldBuilds()
		dependOnSources(t)
	}

	dir, err := os.MkdirTemp("", fmt.Sprintf("%s%d-", buildPrefix, os.Getpid()))
	Check(t, err)
	Check(t, os.Chmod(dir, 0o755))
	path := filepath.Join(dir, filepath.Base(pkg))
	cmd := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", path, pkg)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	cmd.Dir = Root(t)
	if _, err := os.Stat(filepath.Join(cmd.Dir, pkg)); err != nil {
		cmd.Dir = startDir
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("build %s: %v\n%s", pkg, err, out)
	}
	builds.paths[pkg] = path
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
