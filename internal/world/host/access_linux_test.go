package host

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/subprocess"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

const daemon, stranger, nobody = 1, 4242, 65534

// readsAs reports whether a process of the host with this uid and gid can open a file.
func readsAs(id uint32, path string) bool {
	cmd := exec.Command("sh", "-c", `: <"$0"`, path)
	cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: id, Gid: id}}
	return cmd.Run() == nil
}

// mountRamfs gives the allocations a file system that has no ACLs.
func mountRamfs(r *rig) {
	must(r.t, os.Mkdir(r.dir+"/alloc", 0o711))
	must(r.t, syscall.Mount("ramfs", r.dir+"/alloc", "ramfs", 0, "mode=711"))
	r.t.Cleanup(func() { must(r.t, syscall.Unmount(r.dir+"/alloc", syscall.MNT_DETACH)) })
}

func TestOnlyItsTasksGetIntoAnAllocation(t *testing.T) {
	if !testenv.InNetns(t) {
		return
	}
	for name, adjust := range map[string]func(*rig){"with ACLs": func(*rig) {}, "without": mountRamfs} {
		t.Run(name, func(t *testing.T) {
			r := newSerialRig(t, adjust)
			shared := r.dirs.Alloc("a1").SharedPath()
			script := fmt.Sprintf(`id -un >>%[1]s/data/$USER && echo mine >$PWD/local/x && cat %[1]s/data/$USER $PWD/local/x`, shared)
			first, second := r.shell("raw_exec", "first", "daemon", script), r.shell("raw_exec", "second", "www-data", script)
			r.expect(first, "daemon\nmine\n")
			r.expect(second, "www-data\nmine\n")
			r.expect(r.shell("exec", "third", "", "cat /alloc/data/daemon"), "daemon\n")
			if readsAs(stranger, shared+"/data/daemon") || readsAs(nobody, shared+"/data/daemon") {
				t.Error("another user reads the allocation's data")
			}
			r.ok(effect.ReleaseAlloc{Alloc: "a1"})
			if readsAs(daemon, shared+"/data/daemon") {
				t.Error("a finished allocation is open to the user of its task")
			}
		})
	}

	t.Run("an open one without ACLs is closed at the next start", func(t *testing.T) {
		r := newSerialRig(t, mountRamfs)
		dir := r.dirs.Alloc("a1")
		e := r.shell("raw_exec", "web", "daemon", "ls "+dir.SharedPath()+"/data && echo ready && exec sleep 600")
		must(t, os.Chown(dir.Path(), 0, 0))
		must(t, os.Chmod(dir.Path(), 0o755))
		r.start(e)
		must(t, os.Chmod(dir.Path(), 0o755))
		r.ok(effect.PrepareTask{Task: e.Run.Task, Driver: "raw_exec", User: "daemon", Existing: true})
		if !readsAs(daemon, dir.SharedPath()) {
			t.Error("it was closed under a running task")
		}
		r.prints(e, "ready\n")
		r.ok(effect.RemoveRun{Run: e.Run})
		e.Run.Run++
		r.start(e)
		if r.prints(e, "ready\nready\n"); readsAs(stranger, dir.SharedPath()) {
			t.Error("it is still open")
		}
	})
}

func TestAnExecTaskIsClosedToTheHostsProcessesWithItsUID(t *testing.T) {
	needRoot(t)
	testenv.Binary(t, "setpriv")
	r := newRig(t)
	e := r.shell("exec", "web", "", `exec setpriv --inh-caps=-all --ambient-caps=-all sh -c 'exec 3</secrets/key; echo ready; exec sleep 600'`)
	r.write(e, "secrets/key", "made-up\n")
	proc := fmt.Sprint("/proc/", r.start(e).PID)
	r.prints(e, "ready")
	for _, path := range []string{r.dirs.Task(e.Run.Task).Path() + "/secrets/key", proc + "/root/secrets/key", proc + "/cwd/secrets/key", proc + "/environ", proc + "/fd/3", proc + "/mem"} {
		if !readsAs(0, path) || readsAs(nobody, path) {
			t.Errorf("%s is not for root alone", path)
		}
	}
	if code, out := r.exec(e, driver.Command{Args: []string{"sh", "-c", "cat /proc/[0-9]*/fd/3 2>/dev/null; true"}}); code != 0 || out != "made-up\n" {
		t.Errorf("a command in the task cannot look into its process: %d, %q", code, out)
	}

	// The terminal of a command belongs to the task's user, so it must not be one of the host's.
	keys, typing := io.Pipe()
	defer typing.Close()
	var screen subprocess.Buffer
	_, err := r.Exec(t.Context(), e.Run, driver.Command{TTY: true, Stdin: keys, Stdout: &screen, Args: []string{"sh", "-c", "tty >/dev/stdout; ls /dev/pts"}})
	if got := strings.Fields(screen.String()); err != nil || fmt.Sprint(got) != "[/dev/pts/0 0 ptmx]" {
		t.Errorf("the terminal is not the sandbox's own: %q, %v", got, err)
	}
}

// ownGroups replaces /etc/group, in the test's own mount namespace.
func ownGroups(t *testing.T, text string) {
	path := filepath.Join(t.TempDir(), "group")
	must(t, os.WriteFile(path, []byte(text), 0o644))
	must(t, syscall.Mount(path, "/etc/group", "", syscall.MS_BIND, ""))
	t.Cleanup(func() { must(t, syscall.Unmount("/etc/group", syscall.MNT_DETACH)) })
}

func TestAPrivilegedGroupNeedsConsent(t *testing.T) {
	if !testenv.InNetns(t) {
		return
	}
	ownGroups(t, "root:x:0:daemon\ndaemon:x:1:\ndisk:x:6:daemon\nwww-data:x:33:\ndocker:x:4243:daemon\napp:x:4244:daemon\n")
	if _, err := user.LookupGroup("app"); err != nil {
		t.Fatal(err)
	}
	r := newSerialRig(t)
	run := func(name, user string) effect.StartTask { return r.shell("exec", name, user, "id -G") }
	for i, user := range []string{"nobody:docker", "nobody:4243", "4243", "www-data:disk"} {
		r.fails(run(fmt.Sprint("refused", i), user), effect.Fatal, "exec.allow_groups")
	}
	r.expect(run("web", "www-data"), "33\n")
	r.expect(run("member", "daemon"), "1 4244\n")

	r.shutDown()
	r.consent = driverconfig.Consents{Names: map[string][]string{"exec.allow_groups": {"docker"}}}
	r.boot()
	r.expect(run("named", "nobody:4243"), "4243\n")
	r.expect(run("allowed", "daemon"), "1 4243 4244\n")
	r.fails(run("other", "nobody:disk"), effect.Fatal, "exec.allow_groups")
}

func TestAReservedLowPortCanBeBound(t *testing.T) {
	if !testenv.InNetns(t) {
		return
	}
	testenv.Binary(t, "perl")
	r := newSerialRig(t)
	const binds = `perl -MSocket -e 'socket(S, AF_INET, SOCK_STREAM, 0); print bind(S, sockaddr_in(443, INADDR_LOOPBACK)) ? "bound\n" : "$!\n"'`
	for _, driver := range []string{"exec", "raw_exec"} {
		for port, want := range map[int]string{443: "bound\n", 8443: "Permission denied\n"} {
			e := r.shell(driver, fmt.Sprint(driver, port), "www-data", binds)
			e.Placement.Ports = []messages.HostPort{{Label: "p", IP: "127.0.0.1", Port: port}}
			r.expect(e, want)
		}
	}
	e := r.shell("exec", "bridged", "", binds)
	e.Network.Bridge, e.Placement.Ports = true, []messages.HostPort{{Label: "p", IP: "127.0.0.1", Port: 8443, To: 443}}
	r.ok(effect.PrepareAlloc{Alloc: "a1", Network: e.Network, Ports: e.Placement.Ports})
	r.expect(e, "bound\n")
}

func TestALinkThatATaskMadeLeadsNoMountOutOfItsVolume(t *testing.T) {
	needRoot(t)
	dir := t.TempDir()
	for _, name := range []string{"outer/inner", "outer/other", "host"} {
		must(t, os.MkdirAll(filepath.Join(dir, name), 0o755))
		must(t, os.WriteFile(filepath.Join(dir, name, "name"), []byte(name+"\n"), 0o644))
	}
	must(t, os.Chmod(dir+"/outer", 0o777))
	must(t, os.Symlink("outer", dir+"/operators-link"))
	inner := dir + "/operators-link/inner"
	r := newRig(t, func(r *rig) {
		r.adjust = func(c *Config) {
			c.Node.HostVolumes = map[string]messages.HostVolume{"outer": {Path: dir + "/outer"}, "inner": {Path: inner}}
		}
	})
	with := func(name, source, script string) effect.StartTask {
		e := r.shell("exec", name, "", script)
		e.Mounts = []effect.HostMount{{Source: source, Destination: "/v"}}
		return e
	}
	r.expect(with("plain", inner, "cat /v/name"), "outer/inner\n")
	r.expect(with("swap1", dir+"/outer", "mv /v/inner /v/moved && ln -s other /v/inner"), "")
	r.expect(with("inside", inner, "cat /v/name"), "outer/other\n")

	// This one is resolved before the next swap, and started after it.
	late, _, err := r.describe(with("late", inner, "true"), func(string) {})
	must(t, err)
	outer, _, err := r.describe(with("outer", dir+"/outer", "true"), func(string) {})
	if must(t, err); !late.Mounts[0].Replaceable || outer.Mounts[0].Replaceable {
		t.Errorf("tasks can replace only the first of %v and %v", late.Mounts, outer.Mounts)
	}
	r.expect(with("swap2", dir+"/outer", "mv /v/other /v/gone && ln -s ../host /v/other"), "")
	r.fails(with("outside", inner, "cat /v/name"), effect.Fatal, "which a task may have made")
	late.Stdout, late.Stderr = os.DevNull, os.DevNull
	if _, err := r.config.Drivers["exec"].Start(t.Context(), late); !strings.Contains(fmt.Sprint(err), "replaced by a link") {
		t.Errorf("a start after the swap: %v", err)
	}
}

func TestLinksInATasksDirectoryMountNothingOfTheHost(t *testing.T) {
	needRoot(t)
	r := newRig(t)
	host := t.TempDir()
	must(t, os.WriteFile(host+"/file", nil, 0o644))
	e := r.shell("exec", "web", "", `find -L /alloc/ /local/ /tmp/ /dev/ -maxdepth 1 -name file 2>/dev/null; find /proc /dev /alloc -maxdepth 0 -type l; grep nameserver /etc/resolv.conf`)
	e.Network.DNS = &messages.DNS{Servers: []string{"127.0.0.9"}}
	for name, target := range map[string]string{"alloc": host, "local": host, "tmp": host, "dev": host, "proc": "alloc/data"} {
		path := filepath.Join(r.dirs.Task(e.Run.Task).Path(), name)
		must(t, os.RemoveAll(path))
		must(t, os.Symlink(target, path))
	}
	r.expect(e, "nameserver 127.0.0.9\n")
	if entries, _ := os.ReadDir(host); len(entries) != 1 {
		t.Errorf("the host's directory has %v", entries)
	}
}

func TestAnExecTaskStartsIfALinkLeadsToTheAllocations(t *testing.T) {
	needRoot(t)
	r := newRig(t, func(r *rig) {
		must(t, os.Mkdir(r.dir+"/disk", 0o711))
		must(t, os.Symlink("disk", r.dir+"/alloc"))
	})
	r.expect(r.shell("exec", "web", "", "ls /alloc"), "data\nlogs\ntmp\n")
}
