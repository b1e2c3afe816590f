package troupe_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/test/testenv"
)

func TestADataDirectoryThatOthersCanWriteToIsTightened(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{})
	r.ok(r.Close(r.ctx, troupe.LeaveTasks))
	dir := r.config.DataDir
	r.ok(os.MkdirAll(dir+"/alloc", 0o700))
	want := map[string]fs.FileMode{"": 0o755, "alloc": 0o711, "journal": 0o700, "state.db": 0o600}
	for name := range want {
		r.ok(os.Chmod(filepath.Join(dir, name), 0o777))
	}
	r.ok(must(troupe.Open(r.ctx, r.config)).Close(r.ctx, troupe.StopTasks))
	for name, mode := range want {
		if got := must(os.Stat(filepath.Join(dir, name))).Mode().Perm(); got != mode {
			t.Errorf("%q has mode %04o, want %04o", name, got, mode)
		}
	}
}

func TestADataDirectoryThatOthersControlIsRefused(t *testing.T) {
	t.Parallel()
	testenv.Require(t, os.Geteuid() == 0, "root, to give files to another user")
	const other = 4242
	for reason, spoil := range map[string]func(dir string) error{
		"it belongs to user 4242":          func(dir string) error { return os.Chown(dir, other, other) },
		"name a directory of its own":      func(dir string) error { return os.Chmod(dir, 0o777|fs.ModeSticky) },
		"every user can replace":           func(dir string) error { return os.Chmod(filepath.Dir(dir), 0o777) },
		"every user could have made it":    func(dir string) error { return os.Chown(filepath.Dir(dir), other, other) },
		"data/keeper belongs to user 4242": func(dir string) error { return os.Lchown(dir+"/keeper", other, other) },
	} {
		shared := t.TempDir()
		dir := filepath.Join(shared, "parent", "data")
		testenv.Check(t, os.MkdirAll(dir+"/keeper", 0o700))
		testenv.Check(t, os.Chmod(shared, 0o777|fs.ModeSticky))
		testenv.Check(t, spoil(dir))
		before := must(os.Stat(dir)).Mode()
		node, err := troupe.Open(t.Context(), troupe.Config{DataDir: dir, Address: "127.0.0.1"})
		switch {
		case err == nil:
			t.Errorf("it was opened, want %q", reason)
			testenv.Check(t, node.Close(t.Context(), troupe.StopTasks))
		case !strings.Contains(err.Error(), reason):
			t.Errorf("got %v, want %q", err, reason)
		case must(os.Stat(dir)).Mode() != before || len(must(os.ReadDir(dir))) != 1:
			t.Errorf("%s: the directory has been changed", reason)
		}
	}
}
