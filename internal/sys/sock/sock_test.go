package sock

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// reaches checks that path leads to l and has the given mode.
func reaches(t *testing.T, path string, l *Listener, mode fs.FileMode) {
	t.Helper()
	info, err := os.Lstat(path)
	must(t, err)
	if info.Mode() != fs.ModeSocket|mode {
		t.Errorf("mode is %v, want a socket with %v", info.Mode(), mode)
	}
	client, err := Dial(t.Context(), path)
	must(t, err)
	_, err = io.WriteString(client, "hello")
	must(t, err)
	client.Close()
	server, err := l.Accept()
	must(t, err)
	defer server.Close()
	if got, _ := io.ReadAll(server); string(got) != "hello" {
		t.Errorf("read %q", got)
	}
}

func openRoot(t *testing.T, dir string) *os.Root {
	t.Helper()
	root, err := os.OpenRoot(dir)
	must(t, err)
	t.Cleanup(func() { root.Close() })
	return root
}

func TestAnyLengthOfPathWorks(t *testing.T) {
	t.Chdir(t.TempDir())
	long := strings.Repeat("x", 200)
	for _, path := range []string{"s", "@s", long, filepath.Join(t.TempDir(), "s"), filepath.Join(t.TempDir(), long, long, long)} {
		must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		l, err := Listen(path)
		must(t, err)
		reaches(t, path, l, 0o600)
		if l.Addr().String() != path {
			t.Errorf("Addr is %s, want %s", l.Addr(), path)
		}
		must(t, l.Close())
		if left, _ := os.ReadDir(filepath.Dir(path)); len(left) > 0 {
			t.Errorf("Close left %v", left)
		}
		if _, err := Dial(t.Context(), path); !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), path) {
			t.Errorf("dialling a closed socket: %v", err)
		}
	}
}

func TestListenReplacesOnlyAStaleSocket(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	old, err := Listen(path)
	must(t, err)
	if _, err := Listen(path); !errors.Is(err, syscall.EADDRINUSE) {
		t.Errorf("listening over a live socket: %v", err)
	}
	must(t, old.UnixListener.Close()) // As a crash would, this leaves the file.
	l, err := Listen(path)
	must(t, err)
	old.Close()
	reaches(t, path, l, 0o600)
	l.Close()

	must(t, os.WriteFile(path, []byte("precious"), 0o600))
	if _, err := Listen(path); err == nil {
		t.Error("Listen replaced a regular file")
	}
}

func TestListenInReplacesWhatATaskLeft(t *testing.T) {
	outside := filepath.Join(t.TempDir(), "private")
	must(t, os.WriteFile(outside, nil, 0o600))
	for name, plant := range map[string]func(string) error{
		"file":    func(path string) error { return os.WriteFile(path, nil, 0o600) },
		"fifo":    func(path string) error { return syscall.Mkfifo(path, 0o600) },
		"symlink": func(path string) error { return os.Symlink(outside, path) },
	} {
		t.Run(name, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), strings.Repeat("x", 200))
			must(t, os.MkdirAll(filepath.Join(dir, "tmp"), 0o700))
			path := filepath.Join(dir, "tmp", "s")
			must(t, plant(path))
			l, err := ListenIn(openRoot(t, dir), "tmp/s", 0o666)
			must(t, err)
			defer l.Close()
			reaches(t, path, l, 0o666)
			if info, err := os.Lstat(outside); err != nil || info.Mode() != 0o600 {
				t.Errorf("the file outside is now %v, %v", info, err)
			}
		})
	}
}

func TestListenInStaysInsideItsRoot(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	must(t, os.Symlink(outside, filepath.Join(dir, "link")))
	must(t, syscall.Mkfifo(filepath.Join(dir, "fifo"), 0o600))
	must(t, os.Mkdir(filepath.Join(dir, "dir"), 0o700))
	for _, name := range []string{"link/s", "fifo/s", "dir", "../s", "..", ".", "", filepath.Join(outside, "s")} {
		if _, err := ListenIn(openRoot(t, dir), name, 0o666); err == nil {
			t.Errorf("listened at %q", name)
		}
	}
	inside, _ := os.ReadDir(dir)
	if escaped, _ := os.ReadDir(outside); len(escaped) > 0 || len(inside) != 3 {
		t.Errorf("failures left %v outside and %v inside", escaped, inside)
	}
}
