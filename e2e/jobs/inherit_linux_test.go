package jobs

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	op "github.com/troupe/troupe/e2e/internal/operator"
)

func TestTheAgentsEnvironmentReachesNoPartOfATask(t *testing.T) {
	n := isolating(t)
	n.Setenv("DB_PASSWORD", "made-up")
	n.Setenv("TZ", "UTC")
	n.Boot(`task_env { GIVEN = "yes" }`)
	for _, driver := range []string{"raw_exec", "exec"} {
		n.Deploy(op.Spec{
			ID: driver, Driver: driver, Script: `env; cat $NOMAD_TASK_DIR/config; echo ready; exec sleep 600`,
			Task: `env { COPY = "${DB_PASSWORD}" }` + "\n" + op.Config(`template {{ env "DB_PASSWORD" }}{{ env "GIVEN" }}`+"\n"),
		})
		alloc := n.Running(driver, 1)[0]
		op.Eventually(t, func() error {
			return op.Want(strings.Contains(n.Stdout(alloc), "ready"), "the task has printed nothing")
		})
		// Script checks and change scripts are started as this command is.
		for _, seen := range []string{n.Stdout(alloc), n.Must("exec", driver, "sh", "-c", "env; cat $NOMAD_TASK_DIR/config")} {
			if strings.Contains(seen, "made-up") || !strings.Contains(seen, "TZ=UTC\n") || !strings.Contains(seen, "GIVEN=yes\n") || !strings.Contains(seen, "template yes\n") {
				t.Errorf("the %s task sees:\n%s", driver, seen)
			}
		}
	}
	spec := op.Spec{ID: "up", Type: "batch", Script: `echo "[$DB_PASSWORD$TZ]"`}
	n.Launch(n.Command("up", n.File("up.hcl", spec.String()))).Wait().Expect(0, `\[UTC\]`)
}

func TestNoModeDependsOnTheAgentsUmask(t *testing.T) {
	for _, umask := range []string{"077", "000"} {
		t.Run(umask, func(t *testing.T) {
			n := isolating(t)
			n.DataDir = filepath.Join(n.Dir, "new", "data")
			cmd := n.Command("agent", "--data-dir", n.DataDir)
			sh, err := exec.LookPath("sh")
			op.Check(t, err)
			cmd.Path, cmd.Args = sh, append([]string{"sh", "-c", "umask " + umask + `; exec "$@"`, "sh"}, cmd.Args...)
			n.Launch(cmd).Await("the agent is ready")
			for _, driver := range []string{"raw_exec", "exec"} {
				n.Deploy(op.Spec{
					ID: driver, Type: "batch", Driver: driver, Group: op.Once + `network {
					  dns { servers = ["127.0.0.9"] }
					}`,
					Task: `user = "daemon"
					template {
					  data        = "text"
					  destination = "local/new/file"
					}`,
					Script: `umask; cd $NOMAD_TASK_DIR; until [ -e $NOMAD_ALLOC_DIR/logs/main.stdout.0 ]; do sleep 0.02; done
					stat -c %a . new new/file $NOMAD_ALLOC_DIR/data $NOMAD_ALLOC_DIR/logs/main.stdout.0 /etc/resolv.conf`,
				})
				wantOutput(t, n, driver, "0022\n755\n755\n644\n777\n644\n644\n")
			}
			open, err := exec.Command("find", filepath.Join(n.Dir, "new"), "-maxdepth", "3", "-perm", "/066").Output()
			op.Check(t, err)
			for line := range strings.Lines(string(open)) {
				if !strings.Contains(line, "/data/alloc/") {
					t.Errorf("others can read or write %s", line)
				}
			}
		})
	}
}
