package allocdir

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/troupe/troupe/internal/test/testenv"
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

func TestStickyDataFollowsItsTasksUser(t *testing.T) {
	testenv.Require(t, self.UID == 0, "root")
	ann, bob, cy, image := Owner{UID: 4001, GID: 4001}, Owner{UID: 4002, GID: 4003}, Owner{UID: 4004, GID: 4004}, ImageOwner("")
	for name, c := range map[string]struct {
		web, db     [2]Owner // before and after
		writer      Owner    // of web's files
		local, data Owner    // who has them in the end
	}{
		"another user":        {[2]Owner{ann, bob}, [2]Owner{cy, cy}, ann, bob, bob},
		"from root":           {[2]Owner{self, bob}, [2]Owner{image, image}, self, bob, bob},
		"to root":             {[2]Owner{ann, self}, [2]Owner{cy, cy}, ann, self, self},
		"from an image":       {[2]Owner{image, bob}, [2]Owner{cy, cy}, ann, bob, bob},
		"to an image":         {[2]Owner{ann, image}, [2]Owner{cy, cy}, ann, ann, ann},
		"the same image":      {[2]Owner{image, image}, [2]Owner{cy, cy}, ann, ann, ann},
		"both tasks change":   {[2]Owner{ann, bob}, [2]Owner{ann, bob}, ann, bob, bob},
		"the other one stays": {[2]Owner{ann, bob}, [2]Owner{ann, ann}, ann, bob, ann},
	} {
		t.Run(name, func(t *testing.T) {
			dir := Dir(t.TempDir())
			old, next, outside := dir.Alloc("a1"), dir.Alloc("a2"), filepath.Join(string(dir), "outside")
			t.Cleanup(func() { must(t, errors.Join(old.Remove(), next.Remove())) })
			web := old.Task("web")
			must(t, errors.Join(old.Prepare(), web.Prepare(c.web[0], 0), old.Task("db").Prepare(c.db[0], 0)))
			for path, owner := range map[string]Owner{"local/d/f": c.writer, "local/shared": c.writer, "alloc/data/d/f": c.writer, "alloc/data/db": cy} {
				must(t, web.WriteFile(path, nil, 0o600, owner))
			}
			local := web.Path() + "/local/"
			must(t, errors.Join(os.Link(local+"d/f", local+"twin"), os.Link(local+"shared", outside), os.Symlink(outside, local+"link")))

			must(t, errors.Join(next.Prepare(), next.Inherit(old), next.Task("web").Prepare(c.web[1], 0), next.Task("db").Prepare(c.db[1], 0)))
			for path, want := range map[string]Owner{
				"web": c.web[1], "web/local": c.web[1], "web/local/d": c.local, "web/local/d/f": c.local,
				"alloc/data": self, "alloc/data/d": c.data, "alloc/data/d/f": c.data, "alloc/data/db": cy, "../outside": c.writer,
			} {
				info, err := os.Stat(filepath.Join(next.Path(), path))
				must(t, err)
				if stat := info.Sys().(*syscall.Stat_t); int(stat.Uid) != want.UID || int(stat.Gid) != want.GID {
					t.Errorf("%s belongs to %d:%d, want %+v", path, stat.Uid, stat.Gid, want)
				}
			}
		})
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
