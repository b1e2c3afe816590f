package allocdir

import (
	"errors"
	"io/fs"
	"os"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/test/testenv"
)

// nest makes d/d/d/… in a directory, with the file "end" at the bottom.
func nest(t *testing.T, path string, depth int) {
	dir, err := unix.Open(path, unix.O_DIRECTORY, 0)
	must(t, err)
	for range depth {
		must(t, unix.Mkdirat(dir, "d", 0o755))
		inner, err := unix.Openat(dir, "d", unix.O_DIRECTORY, 0)
		must(t, errors.Join(err, unix.Close(dir)))
		dir = inner
	}
	must(t, errors.Join(unix.Mknodat(dir, "end", unix.S_IFREG|0o644, 0), unix.Close(dir)))
}

func TestADeepTreeTakesFewDescriptorsAndLinearWork(t *testing.T) {
	if !testenv.InNetns(t) {
		return
	}
	const depth = 5000
	all := Dir(t.TempDir())
	must(t, unix.Mount("tmpfs", string(all), "tmpfs", 0, "")) // A disk takes long over so many.
	defer func() { must(t, unix.Unmount(string(all), unix.MNT_DETACH)) }()
	old, a := all.Alloc("old"), all.Alloc("new")
	must(t, errors.Join(old.Prepare(), old.Task("web").Prepare(self, 0), a.Prepare()))
	defer func() { must(t, errors.Join(old.Remove(), a.Remove())) }()
	nest(t, old.Task("web").Path()+"/local", depth)
	must(t, a.Inherit(old))

	var usual unix.Rlimit
	must(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &usual))
	must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 32, Max: usual.Max}))
	defer func() { must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &usual)) }()
	// Memory stands for work, as it does not depend on how busy the machine is.
	linear := func(what string, work func() error) {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		if err := work(); err != nil {
			t.Errorf("%s: %.200s", what, strings.ReplaceAll(err.Error(), "d/", ""))
		}
		runtime.ReadMemStats(&after)
		if each := (after.TotalAlloc - before.TotalAlloc) / depth; each > 10<<10 {
			t.Errorf("%s allocates %d bytes for each level", what, each)
		}
	}
	linear("handing over", func() error { return a.Task("web").Prepare(Owner{UID: 1234, GID: 1234}, 0) })
	linear("browsing", func() error {
		info, err := a.Stat("web/local/" + strings.Repeat("d/", depth) + "../d/end")
		if err == nil && ownerOfDir(info).UID != 1234 {
			t.Error("the deepest file was not handed over")
		}
		return err
	})
	must(t, os.Mkdir(a.Task("web").Path()+"/private", 0o700))
	nest(t, a.Task("web").Path()+"/private", depth)
	must(t, errors.Join(os.WriteFile(a.SharedPath()+"/x", nil, 0o644), os.Link(a.SharedPath()+"/x", a.SharedPath()+"/y")))
	linear("looking for a secret's other name", func() error {
		f, err := a.Open("alloc/y")
		if err == nil {
			f.Close()
		}
		return err
	})
	linear("removing", a.Remove)
	if _, err := os.Stat(a.Path()); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the directory is left: %v", err)
	}
}

func TestAWalkDoesNotFollowADirectoryThatIsMovedAway(t *testing.T) {
	a, web := prepared(t)
	outside := t.TempDir()
	must(t, os.MkdirAll(web.Path()+"/local/a/b", 0o755))
	must(t, os.WriteFile(web.Path()+"/local/a/b/x", nil, 0o644))
	top, err := a.open()
	must(t, err)
	defer top.Close()
	err = treeWalk{visit: func(_ *os.Root, info fs.FileInfo) (bool, error) {
		if info.Name() == "x" {
			must(t, os.Rename(web.Path()+"/local/a/b", outside+"/b"))
		}
		return true, nil
	}}.walk(top, "web")
	if !errors.Is(err, errSwapped) {
		t.Errorf("the walk went on in %s: %v", outside, err)
	}
}

func TestRemovalLeavesWhatIsMountedInAnAllocation(t *testing.T) {
	if !testenv.InNetns(t) {
		return
	}
	a, web := prepared(t)
	volume := t.TempDir()
	must(t, os.WriteFile(volume+"/data", nil, 0o644))
	must(t, unix.Mount(volume, web.Path()+"/local", "", unix.MS_BIND, ""))
	defer func() { must(t, unix.Unmount(web.Path()+"/local", unix.MNT_DETACH)) }()
	if err := a.Remove(); !errors.Is(err, unix.EBUSY) || !strings.Contains(err.Error(), web.Path()+"/local") {
		t.Errorf("got %v, want the mount point named as busy", err)
	}
	_, err := os.Stat(volume + "/data")
	must(t, err)
}

func TestACopyOfTheSecretsMountHoldsNoReleaseUp(t *testing.T) {
	if !testenv.InNetns(t) {
		return
	}
	a, web := prepared(t)
	must(t, os.WriteFile(web.Path()+"/secrets/token", nil, 0o600))
	view := t.TempDir()
	must(t, unix.Mount(a.Path(), view, "", unix.MS_BIND|unix.MS_REC, ""))
	must(t, a.Release())
	if _, err := os.Stat(web.Path() + "/secrets/token"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the secret is still in the allocation: %v", err)
	}
	must(t, unix.Unmount(view, unix.MNT_DETACH))
	must(t, a.Remove())
}
