package keeper

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/world/keeper/sandbox"
)

// errNoChild ends a dry run that has succeeded, and tells children.fork that there is no child to track.
var errNoChild = errors.New("no process was left running")

// dryRun follows a start as far as it can without running the program.
// With no process, it does the steps that all starts share.
func (s *server) dryRun(id driver.ID, p *Process) error {
	defer s.startWork.Acquire()()
	if err := allocdir.CheckWritable(s.recordPath("")); err != nil {
		return driver.NodeTrouble(err)
	}
	r, try := &run{server: s}, tryFork
	if p != nil {
		r.Process, try = *p, p.tryExec
	}
	if p != nil && p.Sandbox != nil {
		// The dry run uses the sandbox of the current run, apart from its PID namespace. In
		// there the child would see no parent, and so would send itself its Pdeathsig at once.
		spec := *p.Sandbox
		spec.HostPID, r.Process.Sandbox = true, &spec
		sources, err := mountSources(p.Sandbox)
		if err != nil {
			return err
		}
		for _, current := range s.runsWhere(func(r *run) bool { return r.ID.Alloc == id.Alloc && r.ID.Task == id.Task && !r.ended() }) {
			r.Init = current.Init
		}
		try = func(attr *syscall.ProcAttr) error {
			for destination, source := range sources {
				if shown, err := os.Stat(destination); err != nil || !os.SameFile(source, shown) {
					return tryFork(attr) // The next sandbox will mount other files, so this one says nothing of the program.
				}
			}
			return p.tryExec(attr)
		}
	}
	stdio, err := openStdio(os.DevNull, os.DevNull)
	defer closeFDs(stdio)
	if err != nil {
		return err
	}
	_, err = r.fork(stdio, false, func(attr *syscall.ProcAttr) (int, error) {
		return 0, cmp.Or(try(attr), errNoChild)
	})
	if driver.IsNodeTrouble(err) || errors.Is(err, driver.ErrFatal) {
		return err
	}
	return nil
}

// tryFork does all of a start up to execve, which fails on the empty path.
func tryFork(attr *syscall.ProcAttr) error {
	if _, err := syscall.ForkExec("", nil, attr); !errors.Is(err, syscall.ENOENT) {
		return fmt.Errorf("start a process: %w", err)
	}
	return nil
}

// tryExec has the kernel check the program, its interpreters and the user's
// rights. A child that is traced stops before its first instruction, and is killed there.
// Where tracing is forbidden or unsafe, only the steps before execve are checked.
func (p Process) tryExec(attr *syscall.ProcAttr) error {
	path, err := p.lookPath(p.Command)
	if err != nil {
		return err
	}
	if gainsPrivileges(path) {
		return execError(path, tryFork(attr))
	}
	traced, sys := *attr, *attr.Sys
	traced.Sys, sys.Ptrace = &sys, true
	sys.Pdeathsig = syscall.SIGKILL // The keeper's death ends the tracing, which would let the program run.
	pid, err := syscall.ForkExec(path, append([]string{path}, p.Args...), &traced)
	if err == nil {
		return syscall.Kill(pid, syscall.SIGKILL)
	}
	// A security module answers EPERM for a program that may run, but not traced.
	if errors.Is(err, syscall.EPERM) || tryFork(&traced) != nil {
		err = tryFork(attr)
	}
	return execError(path, err)
}

// gainsPrivileges reports whether executing a program would clear the child's Pdeathsig.
func gainsPrivileges(path string) bool {
	info, err := os.Stat(path)
	size, _ := unix.Getxattr(path, "security.capability", nil)
	return size > 0 || err == nil && info.Mode()&(fs.ModeSetuid|fs.ModeSetgid) != 0
}

// mountSources returns what a new sandbox would mount at each destination.
func mountSources(spec *sandbox.Spec) (map[string]fs.FileInfo, error) {
	sources := map[string]fs.FileInfo{}
	for _, m := range spec.Mounts {
		info, err := os.Stat(m.Source)
		if err != nil {
			return nil, cannotIsolate(fmt.Errorf("mount %s: %w", m.Source, errors.Unwrap(err)))
		}
		sources[m.Destination] = info
	}
	return sources, nil
}
