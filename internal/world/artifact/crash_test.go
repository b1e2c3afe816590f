package artifact

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// What is in TMPDIR while a server answers is what a crash would leave there.
func TestNoDownloadGoesToTheTemporaryDirectory(t *testing.T) {
	r := newRig(t)
	temporary := t.TempDir()
	t.Setenv("TMPDIR", temporary)
	archive := tarball("run", "program")
	for path, content := range map[string]string{"/app.tgz": archive, "/SUMS": fmt.Sprintf("%x  app.tgz\n", sha256.Sum256([]byte(archive)))} {
		r.mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) {
			if left, _ := os.ReadDir(temporary); len(left) > 0 {
				t.Errorf("while %s is fetched, TMPDIR holds %v", path, left)
			}
			fmt.Fprint(w, content)
		})
	}
	r.expect(messages.Artifact{Source: r.url + "/app.tgz?checksum=file:" + r.url + "/SUMS"}, "", "")
	r.holds("local/run", "program")
}

func TestTheNextAttemptRemovesAHalfCopiedFile(t *testing.T) {
	r := newRig(t)
	r.must(os.WriteFile(r.path("local/"+tempName(ref)), []byte("hel"), 0o600))
	r.expect(messages.Artifact{Source: r.serve("/app.conf", "hello")}, "", "")
	if got, _ := filepath.Glob(r.path("local/*")); len(got) != 1 {
		t.Errorf("local/ holds %v", got)
	}
	r.holds("local/app.conf", "hello")
}

func TestFormsOfChecksumFiles(t *testing.T) {
	r := newRig(t)
	source := r.serve("/v1/linux/app", "hello")
	spell := strings.NewReplacer("GOOD", fmt.Sprintf("%x", sha256.Sum256([]byte("hello"))), "BAD", strings.Repeat("0", 64))
	for i, c := range []struct{ list, fault string }{
		{"# a note\n\nBAD  other\nGOOD  app\n", ""},
		{"BAD *other\r\nGOOD *app", ""},
		{"BAD  ./darwin/app\nGOOD  ./linux/app\n", ""},
		{"BAD  pp\nBAD  linux\nGOOD  app\n", ""},
		{"-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\nSHA256 (other) = BAD\nSHA256 (app) = GOOD\n", ""},
		{"GOOD\n", ""},
		{"BAD  app\n", "did not match"},
		{"GOOD  other\n", "has no checksum for app"},
		{"", "has no checksum for app"},
	} {
		kind := map[bool]effect.FaultKind{true: effect.Failed}[c.fault != ""]
		r.expect(messages.Artifact{Source: source + "?checksum=file:" + r.serve(fmt.Sprint("/SUMS", i), spell.Replace(c.list))}, kind, c.fault)
	}
}
