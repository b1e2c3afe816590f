package host

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/sys/proctab"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

func next(e effect.StartTask) effect.CheckStart {
	e.Run.Run++
	return effect.CheckStart{Next: e}
}

// starve leaves a process no descriptor until feed is called.
func starve(t *testing.T, pid int) (feed func()) {
	var usual unix.Rlimit
	must(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, nil, &usual))
	must(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 3, Max: usual.Max}, nil))
	return func() { must(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, &usual, nil)) }
}

func TestCheckStartFindsWhatTheStartWouldAndDisturbsNothing(t *testing.T) {
	needRoot(t)
	r := newRig(t)
	for _, driver := range []string{"raw_exec", "exec"} {
		e := r.shell(driver, driver, "nobody", "")
		e.Config, e.Env.Files = encoded(object{"command": "${PROGRAM}"}), []string{"local/env"}
		r.write(e, "local/env", "PROGRAM=serve")
		r.write(e, "local/serve", "#!/bin/sh\necho up; exec sleep 600")
		main := r.start(e)
		r.prints(e, "up")
		dir := r.dirs.Task(e.Run.Task).Path()
		before, _ := filepath.Glob(dir + "/*")
		r.ok(next(e))

		r.write(e, "local/serve", "#!/bin/sh\necho again") // without its x bit, as a new render is
		r.ok(next(e))
		r.write(e, "local/env", "PROGRAM=gone")
		r.fails(next(e), effect.Fatal, `"gone" was not found`)
		r.write(e, "local/env", "PROGRAM='serve")
		r.fails(next(e), effect.Failed, "local/env: line 1")
		must(t, os.Remove(dir+"/local/env")) // It would be rendered again.
		r.ok(next(e))
		r.write(e, "local/env", "PROGRAM=serve")
		stranger := e
		stranger.User = "no-such-user"
		r.fails(next(stranger), effect.Fatal, "no-such-user")

		feed := starve(t, r.keeper().PID)
		r.fails(next(e), effect.NodeTrouble, "too many open files")
		r.fails(effect.CheckNode{}, effect.NodeTrouble, "too many open files")
		feed()
		r.ok(next(e))
		r.ok(effect.CheckNode{Drivers: []string{driver}})

		after, _ := filepath.Glob(dir + "/*")
		if main.Check() != nil || r.log(e, "stdout") != "up\n" || !slices.Equal(before, after) {
			t.Errorf("%s: the task was disturbed: %v, %q, %v", driver, main.Check(), r.log(e, "stdout"), after)
		}
		r.fails(effect.InspectTask{Run: next(e).Next.Run}, effect.NotFound, "")
	}
}

func TestCheckStartJudgesTheVolumeThatTheNextRunWouldGet(t *testing.T) {
	needRoot(t)
	r := newRig(t)
	release := func(program string) {
		must(t, os.RemoveAll(r.dir+"/volume"))
		must(t, os.Mkdir(r.dir+"/volume", 0o755))
		must(t, testenv.WriteProgram(r.dir+"/volume/"+program, []byte("#!/bin/sh\necho up; exec sleep 600")))
	}
	release("serve")
	e := r.shell("exec", "web", "", "")
	e.Config, e.Mounts = encoded(object{"command": "/app/serve"}), []effect.HostMount{{Source: r.dir + "/volume", Destination: "/app"}}
	r.start(e)
	r.prints(e, "up")
	must(t, os.Remove(r.dir+"/volume/serve"))
	r.fails(next(e), effect.Fatal, "not found")
	must(t, os.Remove(r.dir+"/volume"))
	r.fails(next(e), effect.Fatal, "mount "+r.dir+"/volume")
	release("serve") // The running task still sees the old, empty directory.
	r.ok(next(e))
}

func TestADiskThatTakesNoWritesIsTheNodesTrouble(t *testing.T) {
	t.Parallel()
	if !testenv.InNetns(t) {
		return
	}
	r := newSerialRig(t)
	disk := string(r.dirs)
	must(t, os.Mkdir(disk, 0o711))
	must(t, syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=1m,mode=711"))
	defer func() { must(t, syscall.Unmount(disk, syscall.MNT_DETACH)) }()
	e := r.shell("raw_exec", "web", "", "exec sleep 600")
	r.start(e)
	defer r.ok(effect.RemoveAlloc{Alloc: "a1"})

	task := r.dirs.Task(e.Run.Task).Path()
	for _, dir := range []string{disk, task, task + "/local", r.dirs.Alloc("a1").SharedPath() + "/logs"} {
		must(t, syscall.Mount(dir, dir, "", syscall.MS_BIND|syscall.MS_REC, ""))
		must(t, syscall.Mount("", dir, "", syscall.MS_REMOUNT|syscall.MS_BIND|syscall.MS_RDONLY, ""))
		r.fails(next(e), effect.NodeTrouble, "read-only file system")
		if !strings.HasSuffix(dir, "logs") {
			r.fails(effect.PrepareTask{Task: e.Run.Task, Driver: "raw_exec"}, effect.NodeTrouble, "read-only file system")
		}
		if dir == disk {
			r.fails(effect.CheckNode{}, effect.NodeTrouble, "read-only file system")
			r.fails(effect.PrepareAlloc{Alloc: "a2"}, effect.NodeTrouble, "read-only file system")
		}
		must(t, syscall.Unmount(dir, syscall.MNT_DETACH))
		r.ok(next(e))
	}
	if err := os.WriteFile(disk+"/filler", make([]byte, 2<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk gives %v", err)
	}
	r.fails(next(e), effect.NodeTrouble, "no space left")
	r.fails(effect.CheckNode{}, effect.NodeTrouble, "no space left")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 64<<10)) }))
	defer server.Close()
	fetch := effect.FetchArtifact{Task: e.Run.Task, Artifact: messages.Artifact{Source: server.URL + "/file"}}
	r.fails(fetch, effect.NodeTrouble, "no space left")
	must(t, os.Remove(disk+"/filler"))
	r.ok(fetch)
	r.ok(next(e))
	r.ok(effect.CheckNode{})
}

// Root may write anywhere, so this says more as an ordinary user.
func TestAClosedDirectoryOfAllocationsIsTheNodesTrouble(t *testing.T) {
	r := newRig(t)
	e := r.shell("raw_exec", "web", "", "exec sleep 600")
	r.start(e)
	for _, dir := range []string{string(r.dirs), r.dirs.Task(e.Run.Task).Path()} {
		must(t, os.Chmod(dir, 0o500))
		defer func() { must(t, os.Chmod(dir, 0o700)) }()
	}
	r.ok(next(e)) // for this does work:
	r.ok(effect.PrepareTask{Task: e.Run.Task, Driver: "raw_exec"})
	if os.Geteuid() != 0 {
		r.fails(effect.CheckNode{}, effect.NodeTrouble, "permission denied")
		r.fails(effect.PrepareAlloc{Alloc: "a2"}, effect.NodeTrouble, "permission denied")
	}
}

func TestCheckNodeFindsOutWhetherTheKeeperHasRoom(t *testing.T) {
	r := newRig(t)
	r.ok(effect.CheckNode{})
	must(t, unix.Prlimit(r.keeper().PID, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 42, Max: 42}, nil)) // for three tasks
	r.ok(effect.CheckNode{Tasks: 3})
	r.fails(effect.CheckNode{Tasks: 4}, effect.NodeTrouble, "limit of 42")
	var e effect.StartTask
	for _, name := range []string{"a", "b", "c"} {
		r.ok(effect.CheckNode{Tasks: 1})
		e = r.shell("raw_exec", name, "", "exec sleep 600")
		r.start(e)
	}
	r.ok(effect.CheckNode{})
	r.fails(effect.CheckNode{Tasks: 1}, effect.NodeTrouble, "limit of 42")

	// A task that waits would take the room that a replacement frees, but not that of a restart.
	waiting := e
	waiting.Run.Task.Alloc = "a2"
	r.ok(effect.PrepareAlloc{Alloc: "a2"})
	r.ok(effect.PrepareTask{Task: waiting.Run.Task, Driver: "raw_exec"})
	r.fails(waiting, effect.NodeTrouble, "limit of 42")
	r.fails(effect.CheckNode{}, effect.NodeTrouble, "limit of 42")
	r.ok(next(e))
	r.ok(effect.ReleaseAlloc{Alloc: "a2"})
	r.ok(effect.CheckNode{})
	r.ok(effect.ReleaseAlloc{Alloc: "a1"})
	r.ok(effect.CheckNode{Tasks: 3})
}

func TestCheckStartAgreesWithTheStartOnWhatCanBeExecuted(t *testing.T) {
	needRoot(t)
	r := newRig(t)
	const body = "\necho ran >> local/ran"
	for _, driver := range []string{"raw_exec", "exec"} {
		e := r.shell(driver, driver, "nobody", "")
		e.Config = encoded(object{"command": "local/serve"})
		dir := r.dirs.Task(e.Run.Task).Path()
		r.write(e, "local/serve", "#!/bin/sh\necho up; exec sleep 600")
		main := r.start(e)
		r.prints(e, "up")
		r.write(e, "local/inner", "#!/bin/nosuch")
		must(t, os.Chmod(dir+"/local/inner", 0o755))
		must(t, os.Symlink("/bin/sh", r.dir+"/"+driver))
		unlessOnHost := map[string]string{"exec": "interpreter is missing"}[driver]

		ran := ""
		for _, c := range []struct {
			text    string
			mode    os.FileMode
			problem string
		}{
			{"#!/bin/nosuch" + body, 0o755, "interpreter is missing"},
			{"#!/bin/sh\r" + body, 0o755, "Windows line ending"},
			{"#!local/inner" + body, 0o755, "interpreter is missing"},
			{"#!/etc/passwd" + body, 0o755, "permission denied"},
			{body, 0o755, "without a #! line"},
			{"", 0o755, "without a #! line"},
			{"#!/bin/sh" + body, 0o700, "the task's user must be able"},
			{"#!" + r.dir + "/" + driver + body, 0o755, unlessOnHost},
			{"#! /usr/bin/env sh" + body, 0o755, ""},
			{"#!/bin/sh" + body, 0o644, ""},
		} {
			must(t, os.Remove(dir+"/local/serve"))
			syscall.ForkLock.RLock() // A child of another test would hold it open for writing.
			err := os.WriteFile(dir+"/local/serve", []byte(c.text), c.mode)
			syscall.ForkLock.RUnlock()
			must(t, err)
			check := next(e)
			if c.problem != "" {
				r.fails(check, effect.Fatal, c.problem)
				r.fails(check.Next, effect.Fatal, c.problem)
				continue
			}
			r.ok(check)
			r.start(check.Next)
			r.wait(check.Next)
			r.ok(effect.RemoveRun{Run: check.Next.Run})
			ran += "ran\n"
		}
		// The start opens these again.
		for _, closed := range []string{dir + "/local", dir} {
			must(t, os.Chmod(closed, 0o600))
			r.ok(next(e))
			r.ok(effect.PrepareTask{Task: e.Run.Task, Driver: driver, User: e.User})
		}
		if got, _ := os.ReadFile(dir + "/local/ran"); string(got) != ran || main.Check() != nil {
			t.Errorf("%s: the program wrote %q, want %q; the first run: %v", driver, got, ran, main.Check())
		}
	}
}

// A lease on the script's interpreter holds the dry run inside execve, where it is traced
// and has not stopped yet. The death of its tracer then ends the tracing.
func TestADryRunDoesNotRunTheProgramWhenTheKeeperIsKilled(t *testing.T) {
	needRoot(t)
	t.Parallel()
	shell, err := os.ReadFile("/bin/sh")
	must(t, err)
	for _, driver := range []string{"raw_exec", "exec"} {
		t.Run(driver, func(t *testing.T) {
			r := newRig(t)
			e := r.shell(driver, "web", "nobody", "exec sleep 600")
			main := r.start(e)
			dir := r.dirs.Task(e.Run.Task).Path()
			err := errors.Join(
				testenv.WriteProgram(dir+"/local/shell", shell),
				testenv.WriteProgram(dir+"/local/serve", []byte("#!local/shell\necho > local/ran")))
			must(t, err)
			leased, err := os.Open(dir + "/local/shell")
			must(t, err)
			defer leased.Close()
			_, err = unix.FcntlInt(leased.Fd(), unix.F_SETLEASE, unix.F_WRLCK)
			must(t, err)

			victim := r.keeper()
			children := func() []proctab.Process {
				table, err := new(proctab.Scanner).Scan()
				must(t, err)
				return table.WithDescendants(func(p proctab.Process) bool { return p.Parent == victim.PID })
			}
			before := children()
			e.Config = encoded(object{"command": "local/serve"})
			var check sync.WaitGroup
			check.Go(func() { r.do(next(e)) })
			testenv.Eventually(t, "the dry run waits for the lease", func() bool {
				lease, _ := unix.FcntlInt(leased.Fd(), unix.F_GETLEASE, 0)
				return lease != unix.F_WRLCK
			})
			trials := slices.DeleteFunc(children(), func(p proctab.Process) bool {
				return slices.ContainsFunc(before, func(old proctab.Process) bool { return old.ID == p.ID })
			})
			kill(victim)
			_, err = unix.FcntlInt(leased.Fd(), unix.F_SETLEASE, unix.F_UNLCK)
			must(t, err)
			if check.Wait(); len(trials) != 1 {
				t.Fatalf("the dry run's processes are %+v", trials)
			}
			trials[0].Await()
			if exists(dir + "/local/ran") {
				t.Error("the dry run has run the program")
			}
			must(t, main.Check())
		})
	}
}

// Executing such a program would cancel the signal that ends the dry run with its keeper.
func TestADryRunDoesNotExecuteAProgramThatGainsPrivileges(t *testing.T) {
	r := newRig(t)
	e := r.shell("raw_exec", "web", "", "")
	e.Config = encoded(object{"command": "local/serve"})
	program := r.dirs.Task(e.Run.Task).Path() + "/local/serve"
	err := testenv.WriteProgram(program, []byte("only execve can tell that this is no program"))
	must(t, err)
	r.fails(next(e), effect.Fatal, "not a program")
	must(t, os.Chmod(program, 0o755|os.ModeSetuid))
	r.ok(next(e))
}
