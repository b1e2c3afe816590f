package allocdir

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func prepared(t *testing.T) (Alloc, Task) {
	a := Dir(t.TempDir()).Alloc("a1")
	must(t, a.Prepare())
	t.Cleanup(func() { must(t, a.Remove()) })
	must(t, a.Task("web").Prepare(self, 0))
	must(t, a.Task("db").Prepare(self, 0))
	must(t, a.Task("db").WriteFile("local/x", []byte("sibling"), 0o644, self))
	return a, a.Task("web")
}

func TestEverySpellingOfAPathReachesTheSameFile(t *testing.T) {
	a, web := prepared(t)
	must(t, os.Symlink("../../alloc/data", web.Path()+"/local/rel"))
	must(t, os.Symlink(a.SharedPath(), web.Path()+"/local/abs"))
	for host, spellings := range map[string][]string{
		web.Path() + "/local/d/x":  {"local/d/x", "/local/d/x", "./local//d/x", web.Path() + "/local/d/x"},
		a.SharedPath() + "/data/x": {"alloc/data/x", "/alloc/data/x", "../alloc/data/x", a.SharedPath() + "/data/x", "local/rel/x", "local/abs/data/x"},
	} {
		for _, path := range spellings {
			must(t, web.WriteFile(path, []byte(path), 0o640, self))
			onHost, _ := os.ReadFile(host)
			read, err := web.ReadFile(path, 1000)
			if string(onHost) != path || string(read) != path {
				t.Errorf("%s: the host has %q, and reading gives %q, %v", path, onHost, read, err)
			}
		}
	}
}

func TestPathsStayInTheTaskAndTheSharedDirectory(t *testing.T) {
	a, web := prepared(t)
	outside := t.TempDir()
	must(t, os.WriteFile(outside+"/x", nil, 0o644))
	must(t, os.Symlink(outside, web.Path()+"/local/out"))
	must(t, os.Symlink("../db/local", a.SharedPath()+"/sibling"))
	for _, path := range []string{"../db/local/x", "../../a1/db/local/x", "..", "alloc/../db/local/x", a.Path() + "/db/local/x", string(a.dir) + "/a2/x", "local/out/x", "alloc/sibling/x"} {
		if _, err := web.ReadFile(path, 100); !errors.Is(err, ErrEscapes) {
			t.Errorf("read %s: %v", path, err)
		}
		if err := web.WriteFile(path, nil, 0o644, self); !errors.Is(err, ErrEscapes) {
			t.Errorf("write %s: %v", path, err)
		}
	}
	for _, name := range []string{"", "..", "a/b", "alloc"} {
		if err := a.Task(name).Prepare(self, 0); !errors.Is(err, ErrName) {
			t.Errorf("task %q: %v", name, err)
		}
	}
}

func TestWritingReplacesALinkAndLeavesItsTarget(t *testing.T) {
	_, web := prepared(t)
	target := filepath.Join(t.TempDir(), "x")
	must(t, os.WriteFile(target, []byte("host"), 0o644))
	must(t, os.Symlink(target, web.Path()+"/local/x"))
	must(t, web.WriteFile("local/x", []byte("new"), 0o644, self))
	if data, _ := os.ReadFile(target); string(data) != "host" {
		t.Fatalf("the target holds %q", data)
	}
}

func TestOddFilesAreRefusedWithoutBlocking(t *testing.T) {
	a, web := prepared(t)
	must(t, syscall.Mkfifo(web.Path()+"/local/pipe", 0o644))
	must(t, os.Symlink("loop", web.Path()+"/local/loop"))
	for _, path := range []string{"local/pipe", "local/pipe/x", "local/loop", "local"} {
		if _, err := web.ReadFile(path, 100); !errors.Is(err, ErrFileType) {
			t.Errorf("read %s: %v", path, err)
		}
		if _, err := a.Open("web/" + path); !errors.Is(err, ErrFileType) {
			t.Errorf("browse %s: %v", path, err)
		}
	}
	if _, err := a.Task("db").ReadFile("local/x", 3); !errors.Is(err, ErrTooLarge) {
		t.Errorf("past the limit: %v", err)
	}
}

func TestBrowsingNeverServesSecrets(t *testing.T) {
	a, web := prepared(t)
	must(t, web.WriteSecret("token", []byte("s")))
	must(t, web.WriteFile("private/key", []byte("s"), 0o600, self))
	must(t, os.Symlink("../web/secrets", a.SharedPath()+"/soft"))
	must(t, os.Link(web.Path()+"/private/key", a.SharedPath()+"/hard"))
	for _, path := range []string{"web/secrets/token", "/db/../web/secrets/token", "web/private/key", "alloc/soft/token", "alloc/hard"} {
		if _, err := a.Open(path); !errors.Is(err, ErrSecret) {
			t.Errorf("open %s: %v", path, err)
		}
	}
	if _, err := a.List("alloc/soft"); !errors.Is(err, ErrSecret) {
		t.Errorf("list: %v", err)
	}
	if _, err := a.Stat("../a1"); !errors.Is(err, ErrEscapes) {
		t.Errorf("stat: %v", err)
	}

	must(t, os.Link(a.Path()+"/db/local/x", a.SharedPath()+"/plain"))
	f, err := a.Open("/alloc/plain")
	must(t, err)
	defer f.Close()
	top, err := a.List("/")
	if data, _ := io.ReadAll(f); string(data) != "sibling" || len(top) != 3 {
		t.Errorf("read %q, and listed %d entries, %v", data, len(top), err)
	}
}

func TestOnlyTheTasksUserCanReadSecrets(t *testing.T) {
	a, _ := prepared(t)
	owner := self
	if self.UID == 0 {
		owner = Owner{UID: 4321, GID: 4322}
	}
	task := a.Task("own")
	must(t, task.Prepare(owner, 0))
	must(t, task.WriteSecret("token", []byte("s")))
	must(t, task.Prepare(owner, 0))
	for path, mode := range map[string]fs.FileMode{"secrets": 0o700, "secrets/token": 0o600} {
		info, err := task.Stat(path)
		must(t, err)
		if uid := info.Sys().(*syscall.Stat_t).Uid; info.Mode().Perm() != mode || int(uid) != owner.UID {
			t.Errorf("%s has mode %v and owner %d", path, info.Mode(), uid)
		}
	}
	must(t, a.Task("image").Prepare(ImageOwner("postgres"), 0))
	if got, err := a.Task("image").Owner(); !got.Foreign {
		t.Errorf("an image's owner is %+v, %v", got, err)
	}
	must(t, a.Release())
	if _, err := task.Stat("secrets"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("after the release: %v", err)
	}
}

// A task's program is looked for in local/ first, so whoever can write there runs as the task.
func TestOtherUsersCannotWriteToLocal(t *testing.T) {
	_, web := prepared(t)
	info, err := web.Stat("local")
	must(t, err)
	if info.Mode().Perm()&0o022 != 0 {
		t.Errorf("local/ has mode %v", info.Mode())
	}
}

func TestOnlyRootLetsOtherUsersReachAllocations(t *testing.T) {
	defer func(was Owner) { self = was }(self)
	for uid, want := range map[int]fs.FileMode{0: 0o711, 1000: 0o700} {
		self.UID = uid
		dir := filepath.Join(t.TempDir(), "alloc")
		must(t, Dir(dir).Alloc("a1").Prepare())
		info, err := os.Stat(dir)
		must(t, err)
		if info.Mode().Perm() != want {
			t.Errorf("for user %d the mode is %v, want %v", uid, info.Mode(), want)
		}
	}
}

func TestNoTaskOwnsAStagingDirectory(t *testing.T) {
	a, web := prepared(t)
	if err := a.Task(filepath.Base(web.StagingPath())).Prepare(self, 0); !errors.Is(err, ErrName) {
		t.Errorf("got %v", err)
	}
}

func TestStickyDataMovesOnce(t *testing.T) {
	old, web := prepared(t)
	must(t, web.WriteFile("alloc/data/x", []byte("data"), 0o644, self))
	next := old.dir.Alloc("a2")
	t.Cleanup(func() { must(t, next.Remove()) })
	for range 2 {
		must(t, next.Prepare())
		must(t, next.Inherit(old))
		must(t, next.Task("db").Prepare(self, 0))
	}
	for path, want := range map[string]string{"alloc/data/x": "data", "local/x": "sibling"} {
		if got, err := next.Task("db").ReadFile(path, 100); string(got) != want {
			t.Errorf("%s: %q, %v", path, got, err)
		}
	}
}
