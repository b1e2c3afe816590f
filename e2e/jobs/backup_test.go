//go:build linux

package jobs

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	op "github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/sys/wait"
	"github.com/troupe/troupe/internal/test/e2e"
	"github.com/troupe/troupe/internal/test/testenv"
)

func TestABackupUnderChurnMakesANodeThatLeavesTheOriginalAlone(t *testing.T) {
	t.Parallel()
	old, moved := op.New(t), op.New(t)
	consul, vault := old.UseConsul(), testenv.StartVault(t, testenv.VaultOptions{})
	op.Check(t, vault.Client.Sys().PutPolicy("app", `path "secret/*" { capabilities = ["read"] }`))
	config := fmt.Sprintf("http { address = \"127.0.0.1:0\" }\ngc { keep_allocs = 1 }\nvault {\naddress = %q\ntoken = %q\n}\n", vault.Addr, vault.Token)
	old.Boot(config + fmt.Sprintf("host_volume \"photos\" { path = %q }\ntemplate { allow_host_source = true }", old.TempDir()))

	old.Must("var", "put", "nomad/jobs", "greeting=hello")
	named := old.File("ci.token", old.Must("token", "create", "ci", "--role", "deploy"))
	web := func(version string) op.Spec {
		return op.Spec{
			ID: "web", Group: "count = 2\nupdate { max_parallel = 0 }\nservice {\nname = \"web\"\nport = \"http\"\n}",
			Task: "vault { policies = [\"app\"] }\nidentity { file = true }\nenv { DB_PASSWORD = \"a-credential\" }\n" +
				op.Config(`{{ with nomadVar "nomad/jobs" }}{{ .greeting }}{{ end }} `+version),
		}
	}
	old.Deploy(web("first"))
	old.Deploy(web("second"))
	ledger := "echo $NOMAD_JOB_ID >> " + filepath.Join(old.Dir, "ledger")
	old.Deploy(op.Spec{ID: "once", Type: "batch", Script: ledger})
	old.Deploy(op.Spec{ID: "task", Type: "batch", Job: "parameterized {}", Script: ledger})
	old.Must("dispatch", "task")
	old.Deploy(op.Spec{ID: "tick", Type: "batch", Job: `periodic { cron = "* * * * * * *" }`, Script: "true"})
	old.Deploy(op.Spec{ID: "stopped", Script: "exec sleep 600"})
	old.Deploy(op.Spec{ID: "album", Script: "exec sleep 600", Group: "volume \"v\" {\ntype = \"host\"\nsource = \"photos\"\n}"})
	old.Deploy(op.Spec{ID: "reader", Script: "exec sleep 600", Group: op.Once, Task: fmt.Sprintf("template {\nsource = %q\ndestination = \"local/copy\"\n}", old.File("source", "text"))})
	old.Deploy(notes(0, ""))
	old.Stop("stopped")
	old.Dead("once")
	old.Dead(old.Children("task")[0])
	wantNotes(t, old, 0)
	originals := slices.Concat(old.Serves("web", 2, "hello second"), old.Running("album", 1), old.Running("reader", 1))
	registered := func(want ...api.Alloc) {
		t.Helper()
		op.Eventually(t, func() error {
			services, err := consul.Client.Agent().Services()
			found := 0
			for id, s := range services {
				if slices.ContainsFunc(want, func(a api.Alloc) bool {
					return strings.Contains(id, string(a.ID)) && fmt.Sprint(s.Address, ":", s.Port) == op.Address(a)
				}) {
					found++
				}
			}
			return cmp.Or(err, op.Want(found == len(want) && len(services) == found, "Consul has %d services, and %d of the %d wanted", len(services), found, len(want)))
		})
	}
	registered(originals[:2]...)

	// The sticky data moves from one allocation to the next while the backups are made.
	stop, churned := make(chan struct{}), make(chan error, 1)
	go func() {
		var err error
		for version := 1; err == nil && !wait.Closed(stop); version++ {
			err = old.Offer(notes(version, "").String())
			time.Sleep(20 * time.Millisecond)
		}
		churned <- err
	}()
	file := filepath.Join(old.Dir, "node.backup")
	old.Run("backup", file).Expect(0, "lacks the sticky data")
	var result e2e.Result
	for range 3 {
		result = old.Run("backup", "--data", file).Expect(0, `Backed up \d+ jobs`, "copy these yourself: photos")
	}
	close(stop)
	op.Check(t, <-churned)
	op.Check(t, op.Want(!strings.Contains(result.Stderr, "not Troupe's"), "say in live.KnownToBackup whether a backup holds these: %s", result.Stderr))
	info, err := os.Stat(file)
	op.Check(t, cmp.Or(err, op.Want(info.Mode() == 0o600, "the backup has the mode %s", info.Mode())))
	unzipped, err := exec.Command("gzip", "-dc", "-S", ".backup", file).Output()
	op.Check(t, err)
	oldToken := old.Read(originals[0], "main/secrets/vault_token")
	for _, name := range []string{"vault_token", "nomad_token"} {
		op.Check(t, op.Want(!bytes.Contains(unzipped, []byte(old.Read(originals[0], "main/secrets/"+name))), "the backup holds the %s of a task", name))
	}

	old.Run("restore", file).Expect(1, "holds a node")
	moved.Run("restore", "--data-dir", moved.DataDir, file).Expect(0, `Restored \d+ jobs`, "copy these yourself: photos")
	moved.Setenv("TROUPE_ADDRESS", "127.0.0.2")
	moved.Setenv("CONSUL_HTTP_ADDR", consul.Addr)
	lastTick := fmt.Sprint("tick/periodic-", time.Now().Unix())
	moved.Boot(config)

	copies := moved.Serves("web", 2, "hello second")
	for _, a := range copies {
		op.Check(t, op.Want(strings.HasPrefix(op.Address(a), "127.0.0.2:"), "a replica is at %s", op.Address(a)))
		op.Check(t, op.Want(moved.Read(a, "main/secrets/vault_token") != oldToken, "a replica has the token of an original"))
		environ, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", op.MainTask(a).PID))
		op.Check(t, op.Want(bytes.Contains(environ, []byte("DB_PASSWORD=a-credential")), "a replica lacks its job's credential"))
	}
	registered(slices.Concat(originals[:2], copies)...)
	moved.Await("notes", "its data", func(j op.Job) bool {
		return j.Runs(1) && strings.HasPrefix(moved.Read(j.Live()[0], "alloc/data/db"), "v0\n")
	})
	moved.Says("album", `needs host_volume \\"photos\\" in the node's config`)
	moved.Says("reader", "template.allow_host_source")
	op.Check(t, op.Want(moved.Dead("stopped").Stopped && !moved.Dead("once").Failed && !moved.Dead(moved.Children("task")[0]).Failed, "a job that had ended has changed"))
	op.Eventually(t, func() error {
		launched := slices.ContainsFunc(moved.Children("tick"), func(id string) bool { return id > lastTick })
		return op.Want(launched, "the periodic job has launched nothing")
	})
	moved.Run("events", "once").Expect(0, "it has done its work")
	moved.Must("revert", "--detach", "web", "0")
	moved.Serves("web", 2, "hello first")
	url := moved.Agent.Await(`http=(\S+)`)[1]
	moved.Must("status", "--address", url, "--token-file", filepath.Join(old.DataDir, "token"))
	moved.Must("status", "--address", url, "--token-file", named)
	moved.Run("backup", "--address", url, "--token-file", named, "-").Expect(1, "admin")
	oldKeys, err := old.Get("/.well-known/jwks.json")
	keys, keysErr := moved.Get("/.well-known/jwks.json")
	op.Check(t, cmp.Or(err, keysErr, op.Want(bytes.Equal(keys, oldKeys) && bytes.Contains(keys, []byte("kid")), "the signing keys are %s, and were %s", keys, oldKeys)))

	// A purge removes all that the new node takes for its own.
	for _, id := range []string{"web", "album", "reader", "notes"} {
		moved.Must("stop", "--purge", id)
	}
	registered(originals[:2]...)
	old.Undisturbed(originals...)
	_, err = vault.Client.Auth().Token().Lookup(oldToken)
	op.Check(t, err)
	done, err := os.ReadFile(filepath.Join(old.Dir, "ledger"))
	op.Check(t, cmp.Or(err, op.Want(strings.Count(string(done), "\n") == 2, "the work that was done is %q", done)))
}

func TestAStoppedAgentIsBackedUpAndAFailureKeepsTheLastBackup(t *testing.T) {
	t.Parallel()
	old, moved := op.New(t), op.New(t)
	old.Unprivileged()
	moved.Unprivileged()
	old.Run("backup", "node.backup").Expect(4, "no agent answers")
	old.Boot("").Deploy(notes(0, ""))
	alloc := wantNotes(t, old, 0)
	old.Must("backup", "--data", "node.backup")
	good, err := os.ReadFile(filepath.Join(old.Dir, "node.backup"))
	op.Check(t, err)

	old.Run("backup", "agent.hcl/x").Expect(1, "not a directory")
	old.Run("backup", "tmp").Expect(1, "not a regular file")
	old.Run("backup", old.File("web.hcl", "job")).Expect(1, "is not a backup, so it is not replaced")
	op.Check(t, os.Chmod(old.Path(alloc, "main/local/db"), 0))
	old.Run("backup", "--data", "node.backup").Expect(1, "no backup was made: .*sticky data of job notes.*permission denied")
	op.Check(t, os.Chmod(old.Path(alloc, "main/local/db"), 0o644))
	kept, err := os.ReadFile(filepath.Join(old.Dir, "node.backup"))
	left, _ := filepath.Glob(filepath.Join(old.Dir, "*backup*"))
	op.Check(t, cmp.Or(err, op.Want(bytes.Equal(kept, good) && len(left) == 1, "the failure has changed the backup, or left one of %q", left)))

	// A restore that waits for its input cleans up after a signal.
	in, silent, err := os.Pipe()
	op.Check(t, err)
	defer in.Close()
	defer silent.Close()
	command := moved.Command("restore", "--data-dir", moved.DataDir, "-")
	command.Stdin = in
	waiting := moved.Launch(command)
	_, err = silent.Write(good[:len(good)-1])
	op.Check(t, err)
	op.Eventually(t, func() error { _, err := os.Stat(filepath.Join(moved.DataDir, "alloc")); return err })
	waiting.Stop().Expect(1, "nothing was restored from stdin")
	_, err = os.Stat(moved.DataDir)
	op.Check(t, op.Want(errors.Is(err, fs.ErrNotExist), "the directory is still there: %v", err))

	old.Agent.Stop()
	old.File("data/stray", "")
	piped := old.Run("backup", "--data", "-").Expect(0)
	op.Check(t, op.Want(strings.Contains(piped.Stderr, "are not in the backup: stray"), "the command says %q", piped.Stderr))
	moved.RunWithInput(piped.Stdout, "restore", "-").Expect(0, "Restored 1 job of node .*, with the sticky data of 1 allocation")
	moved.Boot("").Deploy(notes(1, ""))
	wantNotes(t, moved, 1)
}

func TestANodeThatIsRestoredBesideTheOriginalHasItsOwnContainersAndBridgeAddresses(t *testing.T) {
	t.Parallel()
	if !testenv.InNetns(t) {
		return
	}
	docker, old, moved := testenv.StartDocker(t), op.New(t), op.New(t)
	docker.ImportImage("app:1", map[string]string{"/app": old.App}, `ENTRYPOINT ["/app"]`)
	old.Setenv("TROUPE_DOCKER_HOST", docker.Host)
	moved.Setenv("TROUPE_DOCKER_HOST", docker.Host)
	old.Boot("").Submit(`job "box" {
		group "g" {
			network {
				mode = "bridge"
				port "http" { to = 80 }
			}
			task "main" {
				driver = "docker"
				config { image = "app:1" }
				env {
					LISTEN  = ":80"
					VERSION = "boxed"
				}
			}
		}
	}`)
	original := old.Serves("box", 1, "boxed")[0]
	moved.RunWithInput(old.Must("backup", "-"), "restore", "-").Expect(0)
	second := moved.Boot("").Serves("box", 1, "boxed")[0]
	op.Check(t, op.Want(second.Placement.Address != original.Placement.Address && op.Address(second) != op.Address(original), "both are at %+v", second.Placement))
	moved.Must("stop", "--purge", "box")
	op.Eventually(t, func() error {
		_, err := moved.Job("box")
		return op.Want(errors.Is(err, op.ErrNotFound), "the job is still there")
	})
	old.Undisturbed(original)
	old.Serves("box", 1, "boxed")
	old.Stop("box")
}
