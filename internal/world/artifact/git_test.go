package artifact

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/cgi"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// gitRig has repositories, and a home and a PATH of its own through which it watches git.
type gitRig struct {
	*rig
	dir     string
	backend http.Handler
}

func newGitRig(t *testing.T) *gitRig {
	r, git := &gitRig{rig: newRig(t), dir: t.TempDir()}, testenv.Binary(t, "git")
	t.Setenv("HOME", r.dir)
	r.sh(`git init -q -b main lib; cd lib; echo lib >v; commit; cd ..
		git init -q -b main app; cd app; echo one >v; commit; git tag v1; git branch old
		git -c protocol.file.allow=always submodule -q add ../lib lib; echo two >v; commit`)
	r.backend = &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + r.dir, "GIT_HTTP_EXPORT_ALL=1"}}
	r.program("git", fmt.Sprintf(`echo "$@" >>%[1]q/commands; env >>%[1]q/env; exec %q "$@"`, r.dir, git))
	t.Setenv("PATH", r.dir+":"+os.Getenv("PATH"))
	t.Setenv("GIT_TRACE", filepath.Join(r.dir, "commands")) // those that git starts itself
	return r
}

func (r *gitRig) sh(script string) {
	r.Helper()
	cmd := exec.Command("sh", "-ec", "commit() { git add .; git -c user.name=t -c user.email=t@example.test commit -qm x; }\n"+script)
	cmd.Dir = r.dir
	if out, err := cmd.CombinedOutput(); err != nil {
		r.Fatalf("%v: %s", err, out)
	}
}

func (r *gitRig) program(name, script string) {
	r.must(testenv.WriteProgram(filepath.Join(r.dir, name), []byte("#!/bin/sh\n"+script+"\n")))
}

func (r *gitRig) read(name string) string {
	content, _ := os.ReadFile(filepath.Join(r.dir, name))
	return string(content)
}

// demand serves the repositories to one login, and returns a source that has it.
func (r *gitRig) demand(login *url.Userinfo) string {
	r.mux.HandleFunc("/", func(w http.ResponseWriter, req *http.Request) {
		want, _ := login.Password()
		if user, password, _ := req.BasicAuth(); user != login.Username() || password != want {
			challenge(w)
			return
		}
		r.backend.ServeHTTP(w, req)
	})
	return "git::" + strings.Replace(r.url, "://", "://"+string(r.Secrets.Seal(login.String()))+"@", 1)
}

func challenge(w http.ResponseWriter) {
	w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
	w.WriteHeader(http.StatusUnauthorized)
}

// nowhereIn wants no file below dir to hold the text.
func (r *gitRig) nowhereIn(dir, text string) {
	r.Helper()
	r.must(filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if content, _ := os.ReadFile(path); bytes.Contains(content, []byte(text)) {
			r.Errorf("%q is in %s", text, path)
		}
		return err
	}))
}

func TestGitGetsOnlyTheEnvironmentThatItNeeds(t *testing.T) {
	r := newGitRig(t)
	r.AllowGitIdentity = true
	r.mux.Handle("/", r.backend)
	want := map[string]bool{
		"CONSUL_HTTP_TOKEN": false, "VAULT_TOKEN": false, "ANY_OTHER": false, "GIT_INDEX_FILE": false,
		"SSH_AUTH_SOCK": true, "SSL_CERT_FILE": true, "GIT_SSL_CAINFO": true,
	}
	for name := range want {
		t.Setenv(name, filepath.Join(r.dir, "unused"))
	}
	r.expect(messages.Artifact{Source: "git::" + r.url + "/app?ref=main"}, "", "")
	for name, passed := range want {
		if strings.Contains("\n"+r.read("env"), "\n"+name+"=") != passed {
			t.Errorf("git gets %s: %t, want %t", name, !passed, passed)
		}
	}
}

func TestAGitLoginIsOnNoCommandLineAndInNoFile(t *testing.T) {
	for name, login := range map[string]*url.Userinfo{
		"a password":            url.UserPassword("me", `s3cret $x'"\n%s@/`),
		"a token for user name": url.User("s3cret"),
		"a password alone":      url.UserPassword("", "s3cret"),
	} {
		t.Run(name, func(t *testing.T) {
			r := newGitRig(t)
			r.AllowGitIdentity = true
			r.sh("git config --global credential.helper store")
			r.expect(messages.Artifact{Source: r.demand(login) + "/app"}, "", "")
			r.holds("local/v", "two\n")
			r.holds("local/lib/v", "lib\n")
			if !strings.Contains(r.read("commands"), "remote-http") {
				t.Error("the commands that git starts were not seen")
			}
			r.nowhereIn(filepath.Join(r.dir, "commands"), "s3cret")
			r.nowhereIn(r.path("local"), "s3cret")
			if stored := r.read(".git-credentials"); stored != "" {
				t.Errorf("the operator's helper has stored %q", stored)
			}
			r.expect(messages.Artifact{Source: "git::" + r.url + "/app"}, effect.Failed, "could not read Username")
		})
	}
}

func TestAGitLoginReachesOnlyItsServer(t *testing.T) {
	t.Run("a user", func(t *testing.T) { testLoginStaysWithItsServer(t, "me", "could not read Username") })
	t.Run("a password alone", func(t *testing.T) { testLoginStaysWithItsServer(t, "", "302") })
}

func testLoginStaysWithItsServer(t *testing.T, user, onRedirect string) {
	r, other := newGitRig(t), newRig(t)
	other.mux.HandleFunc("/", func(w http.ResponseWriter, req *http.Request) {
		if login := req.Header.Get("Authorization"); login != "" {
			t.Errorf("another server got %q", login)
		}
		challenge(w)
	})
	r.mux.Handle("/moved/", http.RedirectHandler(other.url+"/app/info/refs?service=git-upload-pack", http.StatusFound))
	r.sh("cd app; git config -f .gitmodules submodule.lib.url " + other.url + "/lib; commit")
	source := r.demand(url.UserPassword(user, "s3cret"))
	r.expect(messages.Artifact{Source: source + "/app"}, effect.Failed, "could not read Username")
	r.expect(messages.Artifact{Source: source + "/moved"}, effect.Failed, onRedirect)
}

func TestGitOptions(t *testing.T) {
	r := newGitRig(t)
	source := r.demand(url.UserPassword("me", "s3cret")) + "/app"
	r.sh("git -C app rev-parse v1 >first")
	for i, c := range []struct{ query, want string }{
		{"ref=old", "one\n"}, {"ref=" + r.read("first")[:8], "one\n"},
		{"depth=1", "two\n"}, {"depth=1&ref=v1", "one\n"}, {"depth=1&ref=old", "one\n"},
		{"depth=9&ref=tags/v1", "one\n"}, {"depth=9&ref=main~1", "one\n"}, {"depth=9&ref=" + r.read("first")[:6], "one\n"},
		{"depth=1&ref=" + strings.TrimSpace(r.read("first")), "one\n"},
	} {
		dir := fmt.Sprint("local/", i)
		r.expect(messages.Artifact{Source: source + "?" + c.query, Destination: dir}, "", "")
		r.holds(dir+"/v", c.want)
		if _, err := os.Stat(r.path(dir + "/.git/shallow")); (err == nil) != strings.Contains(c.query, "depth=1") {
			t.Errorf("%s: the mark of a shallow clone: %v", c.query, err)
		}
	}
	r.expect(messages.Artifact{Source: source + "?ref=v"}, effect.Failed, "git checkout") // a file, and no ref
	r.expect(messages.Artifact{Source: source + "?depth=deep"}, effect.Fatal, "depth")
	r.expect(messages.Artifact{Source: source + "?sshkey=*"}, effect.Fatal, "base64")
	r.expect(messages.Artifact{Source: source + "?token=s3cret"}, effect.Fatal, `no option "token"`)
	r.expect(messages.Artifact{Source: "git::" + strings.Replace(r.url, "://", "://me:a%0Ab@", 1) + "/app"}, effect.Fatal, "line break")
}

func TestAnSSHKeyReachesSSHAsAPrivateFile(t *testing.T) {
	r := newGitRig(t)
	r.AllowGitIdentity = true
	// The stand-in for ssh runs the server's side here.
	r.program("ssh", `for arg; do [ "$last" = -i ] && ls -l "$arg" >"$HOME/key" && cat "$arg" >>"$HOME/key"; last=$arg; done; exec sh -c "git ${last#git-}"`)
	t.Setenv("GIT_SSH_COMMAND", "ssh -o Operator=yes")
	key := base64.StdEncoding.EncodeToString([]byte("the key"))
	r.expect(messages.Artifact{Source: "git::ssh://git:s3cret@127.0.0.1" + r.dir + "/app", Options: map[string]string{"sshkey": key}}, "", "")
	r.holds("local/lib/v", "lib\n")
	if got := r.read("key"); !strings.HasPrefix(got, "-rw-------") || !strings.HasSuffix(got, "the key") {
		t.Errorf("ssh got the file %q", got)
	}
	if !strings.Contains(r.read("commands"), "Operator=yes") {
		t.Error("the operator's ssh command was not used")
	}
	for _, text := range []string{"s3cret", "the key", key[:8]} {
		r.nowhereIn(filepath.Join(r.dir, "commands"), text)
		r.nowhereIn(r.path("local"), text)
	}
}

func TestATimeoutEndsAllOfGitsProcesses(t *testing.T) {
	r := newGitRig(t)
	r.Timeout = 200 * time.Millisecond
	r.mux.HandleFunc("/", func(_ http.ResponseWriter, req *http.Request) {
		select {
		case <-req.Context().Done():
		case <-time.After(10 * time.Second):
			t.Error("git's helper still holds its connection")
		}
	})
	r.expect(messages.Artifact{Source: "git::" + r.url + "/app"}, effect.Failed, "artifact.timeout")
}
