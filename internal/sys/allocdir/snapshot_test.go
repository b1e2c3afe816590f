package allocdir_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
)

func prepared(t *testing.T, id messages.AllocID) allocdir.Alloc {
	t.Helper()
	a := allocdir.Dir(t.TempDir()).Alloc(id)
	testenv.Check(t, a.Prepare())
	return a
}

func receive(a allocdir.Alloc, snapshot []byte) error {
	err := a.Receive("old", []string{"web"}, func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(snapshot)), nil })
	if err != nil {
		return err
	}
	return a.InheritReceived()
}

// leaves lists all below a directory but its directories.
func leaves(t *testing.T, dir string) (names []string) {
	t.Helper()
	testenv.Check(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, name)
		}
		return err
	}))
	return names
}

func archiveOf(t *testing.T, headers ...tar.Header) []byte {
	t.Helper()
	var buffer bytes.Buffer
	w := tar.NewWriter(&buffer)
	for _, header := range headers {
		testenv.Check(t, w.WriteHeader(&header))
		if header.Size > 1<<20 {
			return buffer.Bytes()
		}
		_, err := w.Write(bytes.Repeat([]byte("x"), int(header.Size)))
		testenv.Check(t, err)
	}
	testenv.Check(t, w.Close())
	return buffer.Bytes()
}

func TestASnapshotCarriesStickyDataAndNoSecret(t *testing.T) {
	old, next := prepared(t, "old"), prepared(t, "next")
	in := func(name string) string { return filepath.Join(old.Path(), name) }
	for _, name := range []string{"web/secrets/key", "web/tmp/t", "web/local/a/b/c", "web/local/a/d", "web/local/e", "gone/local/f", "alloc/data/g", "alloc/logs/h"} {
		testenv.Check(t, errors.Join(os.MkdirAll(filepath.Dir(in(name)), 0o755), os.WriteFile(in(name), []byte("in "+name), 0o640)))
	}
	testenv.Check(t, errors.Join(
		os.Link(in("web/secrets/key"), in("web/local/hard")), os.Symlink("../secrets", in("web/local/soft")), syscall.Mkfifo(in("alloc/data/fifo"), 0o600)))
	var snapshot bytes.Buffer
	testenv.Check(t, old.WriteSnapshot(&snapshot))
	if bytes.Contains(snapshot.Bytes(), []byte("in web/secrets")) {
		t.Error("the snapshot has a secret")
	}

	// What a crash has left does not count.
	testenv.Check(t, os.MkdirAll(filepath.Join(next.Path(), ".troupe-receiving/alloc/data/half"), 0o700))
	testenv.Check(t, os.WriteFile(filepath.Join(next.Path(), ".troupe-receiving/alloc/data/half/file"), nil, 0o600))
	testenv.Check(t, receive(next, snapshot.Bytes()))
	testenv.Check(t, receive(next, []byte("it is not read a second time")))
	if got, want := leaves(t, next.Path()), []string{"alloc/data/g", "web/local/a/b/c", "web/local/a/d", "web/local/e", "web/local/soft"}; !slices.Equal(got, want) {
		t.Errorf("it has %q, and should have %q", got, want)
	}
	if text, err := os.ReadFile(filepath.Join(next.Path(), "web/local/a/d")); string(text) != "in web/local/a/d" {
		t.Errorf("a file holds %q (%v)", text, err)
	}
}

func TestABadSnapshotLeavesNothing(t *testing.T) {
	outside, good := t.TempDir(), tar.Header{Name: "alloc/data/good", Size: 600}
	link := func(name, target string) tar.Header {
		return tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}
	}
	for name, c := range map[string]struct {
		snapshot []byte
		want     string
		final    bool
	}{
		"dots":            {archiveOf(t, good, tar.Header{Name: "alloc/data/../../../x"}), "leads outside", true},
		"absolute":        {archiveOf(t, good, tar.Header{Name: outside + "/x"}), "leads outside", true},
		"through a link":  {archiveOf(t, good, link("web/local/l", outside), tar.Header{Name: "web/local/l/x"}), "web/local/l/x", true},
		"over a link":     {archiveOf(t, good, link("web/local/l", outside+"/x"), tar.Header{Name: "web/local/l"}), "web/local/l", true},
		"into secrets":    {archiveOf(t, good, link("web/local/l", ".."), tar.Header{Name: "web/local/l/secrets/x"}), "secrets/x", true},
		"a link as local": {archiveOf(t, good, link("web/local", outside), tar.Header{Name: "web/local/x"}), "web/local", true},
		"too large":       {archiveOf(t, good, tar.Header{Name: "alloc/data/huge", Size: 1 << 60}), "free disk space", true},
		"not a tar":       {bytes.Repeat([]byte("<html>"), 200), "not a tar", true},
		"cut short":       {archiveOf(t, good)[:800], "unexpected EOF", false},
		"error marker":    {archiveOf(t, good, tar.Header{Name: "NOMAD-old-ERROR.log", Size: 3}), `the sender has failed: "xxx"`, false},
	} {
		a := prepared(t, "next")
		if err := receive(a, c.snapshot); err == nil || !strings.Contains(err.Error(), c.want) || errors.Is(err, allocdir.ErrSnapshot) != c.final {
			t.Errorf("%s: %v", name, err)
		}
		if left := append(leaves(t, filepath.Dir(a.Path())), leaves(t, outside)...); len(left) > 0 {
			t.Errorf("%s leaves %q", name, left)
		}
	}
}

func TestReceivedFilesGoToTheTasksUser(t *testing.T) {
	testenv.Require(t, os.Geteuid() == 0, "root")
	const former, user = 1234, 4321
	for name, c := range map[string]struct {
		local tar.Header
		owner allocdir.Owner
		want  uint32
	}{
		"from Troupe":          {tar.Header{Mode: 0o755, Uid: former}, allocdir.Owner{UID: user}, user},
		"from Nomad":           {tar.Header{Mode: 0o777, Uid: 65534}, allocdir.Owner{UID: user}, user},
		"from Nomad, to root":  {tar.Header{Mode: 0o777, Uid: 65534}, allocdir.Self(), former},
		"from Nomad, to image": {tar.Header{Mode: 0o777, Uid: 65534}, allocdir.ImageOwner(""), former},
	} {
		a := prepared(t, "next")
		c.local.Typeflag, c.local.Name = tar.TypeDir, "web/local"
		files := []tar.Header{c.local, {Name: "web/local/f", Mode: 0o6750, Uid: former}, {Name: "alloc/data/f", Mode: 0o6750, Uid: former}}
		testenv.Check(t, receive(a, archiveOf(t, files...)))
		testenv.Check(t, a.Task("web").Prepare(c.owner, 1))
		for _, file := range files[1:] {
			info, err := a.Stat(file.Name)
			testenv.Check(t, err)
			if uid := info.Sys().(*syscall.Stat_t).Uid; uid != c.want || info.Mode() != 0o750 {
				t.Errorf("%s: %s has the owner %d and the mode %v", name, file.Name, uid, info.Mode())
			}
		}
		testenv.Check(t, a.Remove())
	}
}

func TestReceivedFilesKeepTheirHoles(t *testing.T) {
	content := make([]byte, 16<<20)
	copy(content[5<<20-2:], "data")
	var snapshot bytes.Buffer
	w := tar.NewWriter(&snapshot)
	testenv.Check(t, w.WriteHeader(&tar.Header{Name: "alloc/data/f", Mode: 0o600, Size: int64(len(content))}))
	_, err := w.Write(content)
	testenv.Check(t, errors.Join(err, w.Close()))

	a := prepared(t, "new")
	testenv.Check(t, receive(a, snapshot.Bytes()))
	path := filepath.Join(a.Path(), "alloc/data/f")
	got, err := os.ReadFile(path)
	var stat syscall.Stat_t
	testenv.Check(t, errors.Join(err, syscall.Stat(path, &stat)))
	if !bytes.Equal(got, content) || stat.Blocks*512 > 8<<20 {
		t.Errorf("the file has %d bytes, of which %d are on disk; is it as it was? %t", len(got), stat.Blocks*512, bytes.Equal(got, content))
	}
}

// spy calls a function before each write.
type spy struct {
	bytes.Buffer
	before func([]byte)
}

func (s *spy) Write(p []byte) (int, error) {
	s.before(p)
	return s.Buffer.Write(p)
}

func TestFilesKeepTheirPathsIfATaskReplacesTheirDirectoryMeanwhile(t *testing.T) {
	old, away := prepared(t, "old"), filepath.Join(t.TempDir(), "away")
	dir := filepath.Join(old.Path(), "alloc/data/db/current")
	testenv.Check(t, os.MkdirAll(dir, 0o755))
	snapshot := &spy{before: func(header []byte) {
		if bytes.HasPrefix(header, []byte("alloc/data/db/current\x00")) {
			testenv.Check(t, errors.Join(os.Rename(dir, away), os.Mkdir(dir, 0o755), os.WriteFile(dir+"/f", nil, 0o600)))
		}
	}}
	testenv.Check(t, old.WriteSnapshot(snapshot))
	a := prepared(t, "new")
	testenv.Check(t, receive(a, snapshot.Bytes()))
	if got := leaves(t, filepath.Join(a.Path(), "alloc/data")); !slices.Equal(got, []string{"db/current/f"}) {
		t.Errorf("the data is %q", got)
	}
}
