package keeper

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/proctab"
	"github.com/troupe/troupe/internal/world/keeper/cgroup"
	"github.com/troupe/troupe/internal/world/keeper/sandbox"
)

// startMain records the run, and then starts its main process.
func (r *run) startMain(groupName string) (exited <-chan syscall.WaitStatus, err error) {
	stdio, err := openStdio(r.Process.Stdout, r.Process.Stderr)
	defer closeFDs(stdio)
	if err != nil {
		return nil, err
	}
	if r.Process.Sandbox != nil {
		err = r.isolate(groupName)
	} else {
		err = r.track(groupName)
	}
	if err != nil {
		return nil, err
	}
	main, err := r.spawn(append([]string{r.Process.Command}, r.Process.Args...), stdio, false)
	if err != nil {
		return nil, err
	}
	r.Main = main.ID
	r.appendProgress(progress{Main: r.Main})
	if r.Process.OOMScore != 0 {
		r.setOOMScore()
	}
	return main.exited, nil
}

// setOOMScore marks the main process, and then the children that it has started in the meantime.
// Raising a score fails only for a process that has ended, or has become another user's.
func (r *run) setOOMScore() {
	set := func(pid int) {
		_ = os.WriteFile(fmt.Sprintf("/proc/%d/oom_score_adj", pid), []byte(strconv.Itoa(r.Process.OOMScore)), 0)
	}
	set(r.Main.PID)
	processes, _ := r.processes()
	for _, p := range processes {
		set(p.PID)
	}
}

func (r *run) track(groupName string) error {
	if r.Group = r.server.cgroups.Track(groupName); r.Group != (cgroup.Group{}) {
		if err := appendRecord(r.path, r.intent); err != nil || r.Group.Make() == nil {
			return err
		}
		r.Group = cgroup.Group{}
		if err := removeFile(r.path); err != nil {
			return err
		}
	}
	r.Mark = proctab.NewMark()
	return appendRecord(r.path, r.intent)
}

func (r *run) isolate(groupName string) (err error) {
	spec := *r.Process.Sandbox
	if r.Group, err = r.server.cgroups.Limit(groupName); err != nil {
		return cannotIsolate(err)
	}
	if err := appendRecord(r.path, r.intent); err != nil {
		return err
	}
	if err := r.Group.Make(); err != nil {
		return cannotIsolate(err)
	}
	if err := r.Group.SetLimits(spec.CPU, spec.MemoryMB, spec.MemoryMaxMB); err != nil {
		return cannotIsolate(err)
	}
	return cannotIsolate(sandbox.Start(spec, r.Process.ResolvConf, func(path string, argv []string, attr *syscall.ProcAttr) error {
		init, err := r.server.children.fork(0, nil, func() (int, error) { return syscall.ForkExec(path, argv, attr) })
		if err != nil {
			return fmt.Errorf("make namespaces: %w", err)
		}
		r.Init = init.ID
		return appendRecord(r.path, progress{Init: r.Init})
	}))
}

func cannotIsolate(err error) error {
	if err == nil {
		return nil
	}
	return driver.Fatal(fmt.Errorf("cannot isolate the task: %w", err))
}

// spawn starts a process of the run, as the leader of a new session.
func (r *run) spawn(argv []string, stdio []int, tty bool) (child, error) {
	return r.fork(stdio, tty, func(attr *syscall.ProcAttr) (int, error) {
		path, err := r.Process.lookPath(argv[0])
		if err != nil {
			return 0, err
		}
		pid, err := syscall.ForkExec(path, append([]string{path}, argv[1:]...), attr)
		return pid, execError(path, err)
	})
}

// fork calls start on a thread that is in the run's namespaces and cgroup.
func (r *run) fork(stdio []int, tty bool, start func(*syscall.ProcAttr) (int, error)) (child, error) {
	p := r.Process
	attr := &syscall.ProcAttr{Dir: p.Dir, Env: p.Env, Sys: &syscall.SysProcAttr{Setsid: true, Setctty: tty}}
	for _, fd := range stdio {
		attr.Files = append(attr.Files, uintptr(fd))
	}
	if p.User != nil {
		attr.Sys.Credential = &syscall.Credential{Uid: p.User.UID, Gid: p.User.GID, Groups: p.User.Groups}
	}
	if p.Sandbox != nil {
		p.Caps = p.Sandbox.HeldCaps()
	}
	for _, capability := range p.Caps {
		attr.Sys.AmbientCaps = append(attr.Sys.AmbientCaps, uintptr(capability))
	}
	if r.Group.Unified != "" {
		fd, err := unix.Open(r.Group.Unified, unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			return child{}, fmt.Errorf("open the task's cgroup: %w", err)
		}
		defer unix.Close(fd)
		attr.Sys.UseCgroupFD, attr.Sys.CgroupFD = true, fd
	}
	var prepare func() error
	if p.Netns != "" || p.ResolvConf != "" || p.Sandbox != nil || p.CPUSet != "" || r.Group.ByThread() {
		prepare = r.enterNamespaces
	}
	return r.server.children.fork(r.Mark, prepare, func() (int, error) { return start(attr) })
}

// enterNamespaces moves the calling thread into the run's cgroup and namespaces, and onto its cores.
func (r *run) enterNamespaces() error {
	p := r.Process
	if r.Group.ByThread() {
		if err := r.Group.JoinThread(); err != nil {
			return fmt.Errorf("join the task's cgroup: %w", err)
		}
	}
	if p.CPUSet != "" {
		if err := pinThread(p.CPUSet); err != nil {
			return driver.Fatal(fmt.Errorf("cannot pin the task to the cores %s: %w", p.CPUSet, err))
		}
	}
	if p.Netns != "" {
		fd, err := unix.Open(p.Netns, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err == nil {
			defer unix.Close(fd)
			err = unix.Setns(fd, unix.CLONE_NEWNET)
		}
		if err != nil {
			return fmt.Errorf("join the allocation's network at %s: %w", p.Netns, err)
		}
	}
	switch {
	case p.Sandbox != nil:
		fd, err := unix.PidfdOpen(r.Init.PID, 0)
		if err == nil {
			defer unix.Close(fd)
			err = r.Init.Check()
		}
		if err != nil {
			return fmt.Errorf("enter the sandbox: %w", err)
		}
		return p.Sandbox.Enter(r.Init.PID, fd)
	case p.ResolvConf != "":
		if err := overrideResolvConf(filepath.Dir(r.path), p.ResolvConf); errors.Is(err, unix.EPERM) {
			return driver.Fatal(errors.New("the network's dns block needs an agent that runs as root"))
		} else if err != nil {
			return fmt.Errorf("apply the network's DNS settings: %w", err)
		}
	}
	return nil
}

// overrideResolvConf gives the calling thread a mount namespace that differs from the host's
// in that one file. It briefly mounts a tmpfs on the directory scratch, in that namespace only.
func overrideResolvConf(scratch, text string) error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return err
	}
	if err := unix.Mount("tmpfs", scratch, "tmpfs", 0, ""); err != nil {
		return err
	}
	file := filepath.Join(scratch, "resolv.conf")
	if err := os.WriteFile(file, []byte(text), 0o644); err != nil {
		return err
	}
	return errors.Join(unix.Mount(file, "/etc/resolv.conf", "", unix.MS_BIND, ""), unix.Unmount(scratch, unix.MNT_DETACH))
}

// lookPath looks for a program in the Search directories, and then as a shell would.
func (p Process) lookPath(command string) (string, error) {
	if info, err := os.Stat(p.Dir); driver.IsNodeTrouble(err) {
		return "", err
	} else if err != nil || !info.IsDir() {
		return "", driver.Fatal(fmt.Errorf("the working directory %s does not exist", p.Dir))
	}
	var candidates []string
	for _, dir := range p.Search {
		candidates = append(candidates, filepath.Join(dir, command))
	}
	where := ""
	if strings.Contains(command, "/") {
		candidates = append(candidates, command)
	} else {
		where = " in local/, in the task's directory or on the task's PATH"
		for _, dir := range filepath.SplitList(p.path()) {
			candidates = append(candidates, filepath.Join(dir, command))
		}
	}
	problem := fmt.Errorf("the program %q was not found%s", command, where)
	for _, path := range candidates {
		if !filepath.IsAbs(path) {
			path = filepath.Join(p.Dir, path)
		}
		if info, err := os.Stat(path); driver.IsNodeTrouble(err) {
			return "", err
		} else if err == nil && info.Mode().IsRegular() {
			if info.Mode()&0o111 != 0 {
				return path, nil
			}
			problem = fmt.Errorf("the program %s is not executable; chmod +x it", path)
		}
	}
	return "", driver.Fatal(problem)
}

func (p Process) path() string {
	for _, entry := range p.Env {
		if path, ok := strings.CutPrefix(entry, "PATH="); ok {
			return path
		}
	}
	return DefaultPath
}

// execAdvice has advice for the errors of execve that no retry can fix.
var execAdvice = map[syscall.Errno]string{
	unix.ENOENT:  "its interpreter is missing: check its #! line, also for a Windows line ending",
	unix.ENOEXEC: "it is not a program for this machine, or a script without a #! line",
	unix.EACCES:  "the task's user must be able to reach and execute it, and to enter the working directory",
	unix.EPERM:   "the agent may not run it as this user",
	unix.E2BIG:   "the arguments or the environment are too large",
	unix.EINVAL:  "an argument may hold a NUL character",
}

func execError(path string, err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok && execAdvice[errno] != "" {
		return driver.Fatal(fmt.Errorf("cannot run %s: %w; %s", path, err, execAdvice[errno]))
	} else if errno == unix.ETXTBSY { // Someone is still writing it.
		return driver.Temporary(fmt.Errorf("cannot run %s: %w", path, err))
	} else if err != nil {
		return fmt.Errorf("cannot run %s: %w", path, err)
	}
	return nil
}

// openStdio opens stdin, stdout and stderr. The caller closes them, also after an error.
func openStdio(stdout, stderr string) (stdio []int, err error) {
	for _, path := range []string{os.DevNull, stdout, stderr} {
		// As a reader of its own pipes, a task gets no SIGPIPE while there is no keeper.
		fd, err := unix.Open(path, unix.O_RDWR|unix.O_APPEND|unix.O_CLOEXEC, 0)
		if err != nil {
			return stdio, fmt.Errorf("open %s: %w", path, err)
		}
		stdio = append(stdio, fd)
	}
	return stdio, nil
}

func closeFDs(fds []int) {
	for _, fd := range fds {
		unix.Close(fd)
	}
}
