package artifact

import (
	"archive/zip"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/troupe/troupe/messages"
)

func TestModesDoNotDependOnTheUmask(t *testing.T) {
	r := newGitRig(t)
	r.sh("cd lib; echo true >run; chmod +x run; commit")
	r.mux.Handle("/", r.backend)
	var zipped strings.Builder
	archive := zip.NewWriter(&zipped)
	_, err := archive.Create("zipped")
	r.must(err)
	r.must(archive.Close())
	defer syscall.Umask(syscall.Umask(0o077))
	for _, source := range []string{r.serve("/plain", "text"), r.serve("/a.zip", zipped.String()), r.serve("/a.tar.gz", tarball("packed", "text")), "git::" + r.url + "/lib"} {
		r.expect(messages.Artifact{Source: source}, "", "")
	}
	for name, want := range map[string]fs.FileMode{"plain": 0o644, "zipped": 0o644, "packed": 0o755, "v": 0o644, "run": 0o755} {
		info, err := os.Stat(r.path("local/" + name))
		if r.must(err); info.Mode() != want {
			t.Errorf("%s has mode %v, want %v", name, info.Mode(), want)
		}
	}
}
