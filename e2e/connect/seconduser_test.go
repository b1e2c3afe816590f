package connect_test

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/troupe/troupe/e2e/internal/operator"
)

// tryEach prints each of its arguments that it can read, write, list or connect to.
const tryEach = `for path; do
  if (: <"$path") || { [ -e "$path" ] && (: >>"$path"); } || { [ -d "$path" ] && [ -w "$path" ]; }; then echo "$path"; fi
  if [ -S "$path" ] && curl -s -m 5 -o /dev/null --unix-socket "$path" http://localhost/v1/kv/word; then echo "$path answers"; fi
done`

func openTo(t *testing.T, id uint32, paths []string) string {
	cmd := exec.Command("sh", append([]string{"-c", tryEach, "sh"}, paths...)...)
	cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: id, Gid: id}}
	out, err := cmd.Output()
	operator.Check(t, err)
	return string(out)
}

func aSecondUserFindsNothingOpen(t *testing.T) {
	n := operator.New(t)
	n.SetKey(n.UseConsul(), "word", "made-up")
	n.Boot("")
	const files = `
		template {
		  data        = "{{ key \"word\" }}"
		  destination = "secrets/key"
		}
		template {
		  data        = "{{ key \"word\" }}"
		  destination = "local/app.conf"
		}
		`
	const works = `cat $NOMAD_SECRETS_DIR/key $NOMAD_TASK_DIR/app.conf >$NOMAD_ALLOC_DIR/data/db && chmod -R a+rwX $NOMAD_TASK_DIR $NOMAD_SECRETS_DIR && echo ready`
	const stays = works + " && exec sleep 600 3<$NOMAD_SECRETS_DIR/key"
	n.Deploy(operator.Spec{ID: "finished", Type: "batch", Script: works, Task: files, Group: "ephemeral_disk { sticky = true }"})
	var paths []string
	for _, spec := range []operator.Spec{
		{ID: "root", Script: stays, Task: files},
		{ID: "user", Script: stays, Task: files + `user = "www-data"`},
		{ID: "isolated", Driver: "exec", Script: stays, Task: files},
		{ID: "bridged", Driver: "exec", Script: stays, Task: files, Group: bridged + native},
	} {
		n.Deploy(spec)
		alloc := n.Running(spec.ID, 1)[0]
		awaitLog(t, n, alloc, "main", "^ready$")
		for _, name := range []string{"environ", "mem", "fd/1", "fd/3", "cwd/secrets/key", "cwd/alloc/data/db", "root/secrets/key", "root/alloc/tmp/consul_http.sock"} {
			paths = append(paths, fmt.Sprintf("/proc/%d/%s", operator.MainTask(alloc).PID, name))
		}
	}
	n.Output("finished")

	mounts := n.Mounts()
	operator.Check(t, filepath.WalkDir(n.DataDir, func(path string, _ fs.DirEntry, _ error) error {
		paths = append(paths, path)
		return nil
	}))
	if len(mounts) < 5 || !slices.ContainsFunc(paths, func(path string) bool {
		return strings.HasPrefix(path, n.DataDir) && strings.HasSuffix(path, "consul_http.sock")
	}) {
		t.Fatalf("there is too little to look at: mounts %q, paths %q", mounts, paths)
	}
	paths = append(paths, mounts...)
	if open := openTo(t, uint32(os.Getuid()), paths); !strings.Contains(open, "consul_http.sock answers") {
		t.Errorf("root finds only this open:\n%s", open)
	}
	for _, id := range []uint32{4242, 65534} {
		if open := openTo(t, id, paths); open != "" {
			t.Errorf("user %d finds this open:\n%s", id, open)
		}
	}
	for _, id := range []string{"root", "user", "isolated", "bridged"} {
		n.Stop(id)
	}
}
