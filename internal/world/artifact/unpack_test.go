package artifact

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"fmt"
	"io/fs"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

var (
	packedAt = time.Date(2020, 2, 2, 2, 2, 2, 0, time.UTC)
	// packed is an archive's content. The link leads to bin/run.
	packed = []struct {
		name       string
		mode, want fs.FileMode
	}{
		{"./", fs.ModeDir | 0o700, 0},
		{"bin/", fs.ModeDir | 0o755, fs.ModeDir | 0o755},
		{"bin/run", fs.ModeSetuid | 0o755, 0o755},
		{"link", fs.ModeSymlink | 0o777, fs.ModeSymlink | 0o777},
		{"private/", fs.ModeDir | 0o700, fs.ModeDir | 0o700},
		{"private/key", 0o600, 0o600},
		{"spool/", fs.ModeDir | fs.ModeSticky | 0o777, fs.ModeDir | fs.ModeSticky | 0o777},
		{"fixed/", fs.ModeDir | 0o555, fs.ModeDir | 0o755},
		{"fixed/implied/shared", 0o664, 0o664},
	}
)

func (r *rig) packBoth() (tarred, zipped string) {
	var tarOut, zipOut bytes.Buffer
	tw, zw := tar.NewWriter(&tarOut), zip.NewWriter(&zipOut)
	for _, entry := range packed {
		zh := &zip.FileHeader{Name: entry.name, Modified: packedAt}
		zh.SetMode(entry.mode)
		th, err := tar.FileInfoHeader(zh.FileInfo(), "bin/run")
		r.must(err)
		th.Name, th.Uid = entry.name, 4321
		r.must(tw.WriteHeader(th))
		content, err := zw.CreateHeader(zh)
		r.must(err)
		fmt.Fprint(content, th.Linkname)
	}
	r.must(tw.Close())
	r.must(zw.Close())
	return r.serve("/a.tar", tarOut.String()), r.serve("/a.zip", zipOut.String())
}

func (r *rig) hasMode(name string, want fs.FileMode) fs.FileInfo {
	r.Helper()
	info, err := os.Lstat(r.path(name))
	r.must(err)
	if info.Mode() != want {
		r.Errorf("%s has the mode %v, want %v", name, info.Mode(), want)
	}
	return info
}

func TestAnArchiveKeepsItsModesTimesAndLinks(t *testing.T) {
	testenv.Require(t, os.Geteuid() == 0, "root")
	r := newRig(t)
	r.must(os.Chown(r.path("."), 1234, 1234))
	defer syscall.Umask(syscall.Umask(0o077))
	tarred, zipped := r.packBoth()
	for dir, source := range map[string]string{"local/tar/": tarred, "local/zip/": zipped} {
		r.expect(messages.Artifact{Source: source, Destination: dir, Chown: true}, "", "")
		r.hasMode(dir, fs.ModeDir|0o755)
		r.hasMode(dir+"fixed/implied", fs.ModeDir|0o755)
		for _, entry := range packed[1:] {
			info := r.hasMode(dir+entry.name, entry.want)
			if uid := info.Sys().(*syscall.Stat_t).Uid; uid != 1234 || entry.name != "link" && !info.ModTime().Equal(packedAt) {
				t.Errorf("%s belongs to %d, and dates from %v", dir+entry.name, uid, info.ModTime())
			}
		}
	}

	// A directory that is there already stays as it is.
	r.must(os.Chmod(r.path("local/tar/spool"), 0o700))
	r.expect(messages.Artifact{Source: tarred, Destination: "local/tar"}, "", "")
	r.hasMode("local/tar/spool", fs.ModeDir|0o700)
	r.expect(messages.Artifact{Source: r.serve("/empty.tar", "")}, effect.Failed, "empty")
}

func TestFilesWithoutAModeIgnoreTheUmask(t *testing.T) {
	r := newGitRig(t)
	r.sh("cd lib; mkdir bin; echo >bin/run; chmod +x bin/run; commit")
	r.mux.Handle("/", r.backend)
	var compressed bytes.Buffer
	r.must(gzip.NewWriter(&compressed).Close())
	defer syscall.Umask(syscall.Umask(0o077))
	r.expect(messages.Artifact{Source: r.serve("/plain", "x")}, "", "")
	r.expect(messages.Artifact{Source: r.serve("/one.gz", compressed.String()), Mode: "file", Destination: "local/one"}, "", "")
	r.expect(messages.Artifact{Source: "git::" + r.url + "/lib"}, "", "")
	for name, want := range map[string]fs.FileMode{"plain": 0o644, "one": 0o644, "v": 0o644, "bin": fs.ModeDir | 0o755, "bin/run": 0o755} {
		r.hasMode("local/"+name, want)
	}
}
