package artifact

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

var ref = messages.TaskRef{Alloc: "a1", Name: "web"}

type rig struct {
	*testing.T
	Config
	url string
	mux *http.ServeMux
}

func newRig(t *testing.T) *rig {
	r := &rig{T: t, Config: Config{Dir: allocdir.Dir(t.TempDir()), Secrets: secret.New([]byte("key"))}, mux: http.NewServeMux()}
	owner, err := allocdir.OwnerOf(messages.DriverTraits{}, "")
	r.must(err)
	r.must(r.Dir.Alloc(ref.Alloc).Prepare())
	r.must(r.Dir.Task(ref).Prepare(owner, 0))
	server := httptest.NewServer(r.mux)
	r.url = server.URL
	t.Cleanup(func() {
		server.Close()
		r.must(r.Dir.Alloc(ref.Alloc).Remove())
	})
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) serve(path, content string) string {
	r.mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, content) })
	return r.url + path
}

// expect fetches a, and wants a fault of this kind that holds the text.
func (r *rig) expect(a messages.Artifact, kind effect.FaultKind, text string) effect.Fault {
	r.Helper()
	fault := Fetch(r.Context(), r.Config, effect.FetchArtifact{Task: ref, Artifact: a})
	if fault.Kind != kind || !strings.Contains(fault.Text, text) {
		r.Errorf("%s: got %+v, want %q with %q", a.Source, fault, kind, text)
	}
	if left, _ := filepath.Glob(filepath.Join(r.Dir.Alloc(ref.Alloc).Path(), ".artifact*")); len(left) > 0 {
		r.Errorf("left behind: %v", left)
	}
	return fault
}

func (r *rig) path(name string) string { return filepath.Join(r.Dir.Task(ref).Path(), name) }

// holds wants a file's content, or with an empty one no file.
func (r *rig) holds(name, want string) {
	r.Helper()
	if got, err := os.ReadFile(r.path(name)); string(got) != want {
		r.Errorf("%s holds %q (%v), want %q", name, got, err, want)
	}
}

func tarball(namesAndContents ...string) string {
	var out bytes.Buffer
	zipped := gzip.NewWriter(&out)
	archive := tar.NewWriter(zipped)
	for i := 0; i < len(namesAndContents); i += 2 {
		header := &tar.Header{Name: namesAndContents[i], Mode: 0o4755}
		content := namesAndContents[i+1]
		if target, ok := strings.CutPrefix(content, "-> "); ok {
			header.Typeflag, header.Linkname, content = tar.TypeSymlink, target, ""
		} else if target, ok := strings.CutPrefix(content, "= "); ok {
			header.Typeflag, header.Linkname, content = tar.TypeLink, target, ""
		}
		header.Size = int64(len(content))
		_ = archive.WriteHeader(header)
		fmt.Fprint(archive, content)
	}
	archive.Close()
	zipped.Close()
	return out.String()
}

func TestModesAndChecksums(t *testing.T) {
	r := newRig(t)
	source := r.serve("/app.conf", "hello")
	sum := fmt.Sprintf("%x", sha256.Sum256([]byte("hello")))
	r.expect(messages.Artifact{Source: source, Options: map[string]string{"checksum": "sha256:" + strings.Repeat("0", 64)}}, effect.Failed, "did not match")
	r.holds("local/app.conf", "")
	r.expect(messages.Artifact{Source: source, Options: map[string]string{"checksum": "sha256:" + sum}}, "", "")
	r.holds("local/app.conf", "hello")
	r.expect(messages.Artifact{Source: source + "?checksum=file:" + r.serve("/SUMS", sum+"  app.conf\n"), Mode: "file", Destination: "/alloc/etc/renamed"}, "", "")
	r.holds("../alloc/etc/renamed", "hello")
	r.expect(messages.Artifact{Source: source, Mode: "file", Destination: "local"}, effect.Fatal, "is a directory")
	r.expect(messages.Artifact{Source: source, Mode: "dir"}, effect.Fatal, "makes no directory")
	r.expect(messages.Artifact{Source: r.url + "/missing"}, effect.Failed, "404")
}

func TestAnArchiveIsUnpackedBesideWhatIsThere(t *testing.T) {
	r := newRig(t)
	r.must(os.WriteFile(r.path("local/mine"), []byte("kept"), 0o600))
	source := r.serve("/app.tar.gz", tarball("bin/run", "program", "bin/soft", "-> run", "hard", "= bin/run"))
	r.expect(messages.Artifact{Source: source}, "", "")
	for _, name := range []string{"bin/run", "bin/soft", "hard"} {
		r.holds("local/"+name, "program")
	}
	r.holds("local/mine", "kept")
	if info, err := os.Stat(r.path("local/bin/run")); err != nil || info.Mode() != 0o755 {
		t.Errorf("got %v, %v; want an executable without its set-id bit", info, err)
	}
	r.expect(messages.Artifact{Source: source + "//bin", Destination: "local/sub"}, "", "")
	r.holds("local/sub/soft", "program")
	r.expect(messages.Artifact{Source: source, Options: map[string]string{"archive": "false"}}, "", "")
	r.holds("local/app.tar.gz", tarball("bin/run", "program", "bin/soft", "-> run", "hard", "= bin/run"))
}

func TestChownGivesTheFilesToTheTasksUser(t *testing.T) {
	testenv.Require(t, os.Geteuid() == 0, "root")
	r := newRig(t)
	r.must(os.Chown(r.path("."), 1234, 1234))
	source := r.serve("/app.tgz", tarball("bin/run", "program"))
	for destination, want := range map[string]uint32{"local/given": 1234, "local/kept": 0} {
		r.expect(messages.Artifact{Source: source, Destination: destination, Chown: want != 0}, "", "")
		for _, name := range []string{"/bin", "/bin/run"} {
			info, err := os.Stat(r.path(destination + name))
			r.must(err)
			if got := info.Sys().(*syscall.Stat_t).Uid; got != want {
				t.Errorf("%s belongs to %d, want %d", destination+name, got, want)
			}
		}
	}
}

func TestNothingLeavesTheTasksDirectory(t *testing.T) {
	r := newRig(t)
	outside := t.TempDir()
	file := r.serve("/f", "x")
	r.must(os.Symlink(outside, r.path("local/out")))
	r.expect(messages.Artifact{Source: file, Destination: "../../elsewhere"}, effect.Fatal, "outside")
	r.expect(messages.Artifact{Source: file, Destination: "local/out"}, effect.Fatal, "outside")
	for i, archive := range []string{
		tarball("out/f", "x"), tarball("../f", "x"), tarball("link", "-> "+outside, "link/f", "x"),
		tarball("link", "-> ../.."), tarball("here", "-> .", "up", "-> here/.."), tarball("hard", "= ../f"),
	} {
		r.expect(messages.Artifact{Source: r.serve(fmt.Sprintf("/%d.tgz", i), archive)}, effect.Fatal, "outside")
	}
	if entries, _ := os.ReadDir(outside); len(entries) > 0 {
		t.Errorf("written outside: %v", entries)
	}
	for _, source := range []string{outside, "file://" + outside, "git::" + outside, "git::file://" + outside, "file::" + file, "s3::" + file, "./x"} {
		r.expect(messages.Artifact{Source: source}, effect.Fatal, "only http")
	}
}

func TestLimits(t *testing.T) {
	r := newRig(t)
	r.MaxSize, r.MaxFiles = 1000, 2
	big := strings.Repeat("x", 5000)
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	fmt.Fprint(w, big)
	w.Close()
	r.expect(messages.Artifact{Source: r.serve("/big", big)}, effect.Fatal, "artifact.max_size")
	r.expect(messages.Artifact{Source: r.serve("/big.tgz", tarball("big", big))}, effect.Fatal, "artifact.max_size")
	r.expect(messages.Artifact{Source: r.serve("/big.gz", zipped.String()), Mode: "file"}, effect.Fatal, "artifact.max_size")
	r.expect(messages.Artifact{Source: r.serve("/many.tgz", tarball("a", "1", "b", "2", "c", "3"))}, effect.Fatal, "artifact.max_files")
	r.holds("local/big", "")
	r.Timeout = 50 * time.Millisecond
	r.mux.HandleFunc("/silent", func(_ http.ResponseWriter, req *http.Request) { <-req.Context().Done() })
	r.expect(messages.Artifact{Source: r.url + "/silent"}, effect.Failed, "artifact.timeout")
}

func TestCredentialsReachOnlyTheirServer(t *testing.T) {
	r, other := newRig(t), newRig(t)
	echo := func(w http.ResponseWriter, req *http.Request) {
		_, password, _ := req.BasicAuth()
		fmt.Fprint(w, "got:", password, req.Header.Get("X-Key"), req.URL.Query().Get("token"), req.Referer())
	}
	r.mux.HandleFunc("/echo", echo)
	other.mux.HandleFunc("/echo", echo)
	r.mux.Handle("/moved", http.RedirectHandler(other.url+"/echo", http.StatusFound))
	with := func(url string) messages.Artifact {
		return messages.Artifact{
			Source:  strings.Replace(url, "://", "://me:"+string(r.Secrets.Seal("pw9"))+"@", 1),
			Headers: map[string]string{"X-Key": string(r.Secrets.Seal("k3y"))},
			Options: map[string]string{"token": string(r.Secrets.Seal("t0k/en"))},
		}
	}
	r.expect(with(r.url+"/echo"), "", "")
	r.holds("local/echo", "got:pw9k3yt0k/en")
	r.expect(with(r.url+"/moved"), "", "")
	r.holds("local/moved", "got:")
	fault := r.expect(with(fmt.Sprintf("http://127.0.0.1:%d/f", testenv.FreePort(t))), effect.Failed, "connection refused")
	if strings.Contains(fault.Text, "pw9") || strings.Contains(fault.Text, "t0k") {
		t.Errorf("a credential is in %q", fault.Text)
	}
}

func TestGit(t *testing.T) {
	r, git, repos := newRig(t), testenv.Binary(t, "git"), t.TempDir()
	script := exec.Command("sh", "-ec", `git init -q -b main app; cd app; commit() { git add .; git -c user.name=t -c user.email=t@example.test commit -qm x; }
		mkdir conf; echo one >conf/v; ln -s conf/v link; commit; git tag v1; echo two >conf/v; commit
		git checkout -qb bad; ln -s "$PWD" escape; echo host >../outside; ln -s "$PWD/../outside" file; commit; git checkout -q main`)
	script.Dir = repos
	if out, err := script.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	r.mux.Handle("/", &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + repos, "GIT_HTTP_EXPORT_ALL=1"}})
	source := "git::" + r.url + "/app"
	r.expect(messages.Artifact{Source: source, Destination: "local/repo", Options: map[string]string{"ref": "v1"}}, "", "")
	r.holds("local/repo/link", "one\n")
	r.expect(messages.Artifact{Source: source + "//conf"}, "", "")
	r.holds("local/v", "two\n")
	r.expect(messages.Artifact{Source: source + "?ref=bad"}, effect.Fatal, "the link escape leads outside")

	r.expect(messages.Artifact{Source: source + "/link", Mode: "file", Destination: "local/one"}, "", "")
	r.holds("local/one", "two\n")
	r.expect(messages.Artifact{Source: source + "/file?ref=bad", Mode: "file", Destination: "local/host"}, effect.Fatal, "not a file inside the repository")
	r.holds("local/host", "")
	r.expect(messages.Artifact{Source: source + "?ref=--detach"}, effect.Fatal, "must not start with -")

	private := strings.Replace(source, "://", "://me:"+string(r.Secrets.Seal("pass-word"))+"@", 1)
	r.expect(messages.Artifact{Source: private, Destination: "local/private"}, "", "")
	r.holds("local/private/conf/v", "two\n")
	r.must(filepath.WalkDir(r.path("local/private"), func(path string, _ fs.DirEntry, err error) error {
		if content, _ := os.ReadFile(path); bytes.Contains(content, []byte("pass-word")) {
			t.Errorf("the password is in %s", path)
		}
		return err
	}))
}

func TestZip(t *testing.T) {
	r := newRig(t)
	r.MaxSize, r.MaxFiles = 1000, 3
	served := 0
	archive := func(mode fs.FileMode, content string, names ...string) messages.Artifact {
		var out bytes.Buffer
		w := zip.NewWriter(&out)
		for _, name := range names {
			header := &zip.FileHeader{Name: name, Method: zip.Deflate}
			header.SetMode(mode)
			entry, err := w.CreateHeader(header)
			r.must(err)
			fmt.Fprint(entry, content)
		}
		r.must(w.Close())
		served++
		return messages.Artifact{Source: r.serve(fmt.Sprintf("/%d.zip", served), out.String())}
	}
	r.expect(archive(0o755|fs.ModeSetuid, "program", "bin/run"), "", "")
	r.holds("local/bin/run", "program")
	if info, err := os.Stat(r.path("local/bin/run")); err != nil || info.Mode() != 0o755 {
		t.Errorf("got %v, %v; want an executable without its set-id bit", info, err)
	}
	r.expect(archive(0o777|fs.ModeSymlink, "../..", "link"), "", "")
	r.holds("local/link", "../..") // a plain file
	r.expect(archive(0o644, "x", "../f"), effect.Fatal, "..")
	r.expect(archive(0o644, strings.Repeat("x", 5000), "big"), effect.Fatal, "artifact.max_size")
	r.expect(archive(0o644, "x", "a", "b", "c", "d"), effect.Fatal, "artifact.max_files")
}

func TestShortFormsOfGitAddresses(t *testing.T) {
	for short, want := range map[string]string{
		"github.com/o/r":                   "https://github.com/o/r.git ",
		"github.com/o/r.git/a/b?ref=v1":    "https://github.com/o/r.git?ref=v1 a/b",
		"git::git@example.test:o/r.git//a": "ssh://git@example.test/o/r.git a",
	} {
		got, err := parseSource(messages.Artifact{Source: short}, &credentials{secrets: secret.New(nil)})
		if err != nil || !got.git || got.url.String()+" "+got.subdir != want {
			t.Errorf("%s: got %v, %v; want %s", short, got.url, err, want)
		}
	}
}
