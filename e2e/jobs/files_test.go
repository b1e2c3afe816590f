//go:build linux

package jobs

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	op "github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/test/testenv"
)

func shell(t *testing.T, n *op.Node, script string) {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = n.Dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + n.Dir}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
}

func TestArtifactsOverHTTP(t *testing.T) {
	t.Parallel()
	n := op.New(t).Boot("")
	n.File("www/bin/hello", "#!/bin/sh\necho unpacked\n")
	n.File("www/note.txt", "a note\n")
	shell(t, n, "cd www; chmod +x bin/hello; tar czf app.tar.gz bin")
	archive, err := os.ReadFile(filepath.Join(n.Dir, "www/app.tar.gz"))
	op.Check(t, err)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Api-Key") != "open-sesame" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		http.FileServer(http.Dir(filepath.Join(n.Dir, "www"))).ServeHTTP(w, r)
	}))
	defer server.Close()
	fetch := func(id string, sum [sha256.Size]byte) {
		n.Deploy(op.Spec{ID: id, Type: "batch", Script: "local/bin/hello; cat local/renamed", Group: op.Once, Task: fmt.Sprintf(`
			artifact {
				source = "%[1]s/app.tar.gz"
				options { checksum = "sha256:%[2]x" }
				headers { X-Api-Key = "open-sesame" }
			}
			artifact {
				source      = "%[1]s/note.txt"
				destination = "local/renamed"
				mode        = "file"
				headers { X-Api-Key = "open-sesame" }
			}`, server.URL, sum)})
	}
	fetch("good", sha256.Sum256(archive))
	wantOutput(t, n, "good", "unpacked\na note\n")

	fetch("changed", sha256.Sum256(nil))
	n.Says("changed", "(?i)checksum")
	job := n.Dead("changed")
	op.Check(t, op.Want(job.Failed && n.Read(job.Allocs[0], "main/local/bin/hello") == "", "a wrong checksum was let through; the job is %s", job))
}

func TestArtifactsFromGit(t *testing.T) {
	t.Parallel()
	git := testenv.Binary(t, "git")
	n := op.New(t).Boot("")
	shell(t, n, `git init -q site; cd site; git config user.name Test; git config user.email test@example.com
		echo first >page; git add page; git commit -qm First; git tag v1
		echo second >page; git commit -qam Second`)
	server := httptest.NewServer(&cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + n.Dir, "GIT_HTTP_EXPORT_ALL=1"}})
	defer server.Close()
	n.Deploy(op.Spec{ID: "clone", Type: "batch", Script: "cat local/tagged/page local/latest/page", Group: op.Once, Task: fmt.Sprintf(`
		artifact {
			source      = "git::%[1]s/site"
			destination = "local/tagged"
			options { ref = "v1" }
		}
		artifact {
			source      = "git::%[1]s/site"
			destination = "local/latest"
		}`, server.URL)})
	wantOutput(t, n, "clone", "first\nsecond\n")
}

func TestOnlyAStickyDiskGoesToTheNextAllocation(t *testing.T) {
	t.Parallel()
	n := op.New(t).Boot("")
	for sticky, want := range map[bool]string{true: "one two one two", false: "two two"} {
		id := fmt.Sprint("sticky-", sticky)
		deploy := func(version, want string) {
			n.Deploy(op.Spec{
				ID: id, Group: fmt.Sprintf("ephemeral_disk { sticky = %t }", sticky),
				Script: "echo " + version + " | tee -a $NOMAD_ALLOC_DIR/data/seen >>local/seen; cat $NOMAD_ALLOC_DIR/data/seen local/seen; exec sleep 600",
			})
			op.Eventually(t, func() error {
				got := strings.Join(strings.Fields(n.Stdout(n.Running(id, 1)[0])), " ")
				return op.Want(got == want, "%s has printed %q, want %q", id, got, want)
			})
		}
		deploy("one", "one one")
		deploy("two", want)
	}
}
