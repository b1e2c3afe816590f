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

// errNoChild ends a trial that has gone well. It leaves no child to keep track of.
var errNoChild = errors.New("no process was left running")

// check goes through a start as far as it can without running anything. With no
// process, it does what every start has in common.
func (s *server) check(id driver.ID, p *Process) error {
	defer s.starting.Take()()
	if err := allocdir.CheckWritable(s.heldPath("")); err != nil {
		return driver.NodeTrouble(err)
	}
	trial, judge := &run{server: s}, tryFork
	if p != nil {
		trial.Process, judge = *p, p.tryExec
	}
	if p != nil && p.Sandbox != nil {
		// The dry run uses the sandbox of the current run, apart from its PID namespace. In
		// there the child would see no parent, and so would send itself its Pdeathsig at once.
		spec := *p.Sandbox
		spec.HostPID, trial.Process.Sandbox = true, &spec
		sources, err := mountSources(p.Sandbox)
		if err != nil {
			return err
		}
		for _, r := range s.runsWhere(func(r *run) bool { return r.ID.Alloc == id.Alloc && r.ID.Task == id.Task && !r.ended() }) {
			trial.Init = r.Init
		}
		judge = func(attr *syscall.ProcAttr) error {
			for destination, source := range sources {
				if shown, err := os.Stat(destination); err != nil || !os.SameFile(source, shown) {
					return tryFork(attr) // The next will show other files.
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
	_, err = trial.fork(stdio, false, func(attr *syscall.ProcAttr) (int, error) {
		return 0, cmp.Or(judge(attr), errNoChild)
	})
	if driver.IsNodeTrouble(err) || errors.Is(err, driver.ErrFatal) {
		return err
	}
	return nil
}

// tryFork starts a child that ends where it would execute a program.
func tryFork(attr *syscall.ProcAttr) error {
	if _, err := syscall.ForkExec("", nil, attr); !errors.Is(err, syscall.ENOENT) {
		return fmt.Errorf("start a process: %w", err)
	}
	return nil
}

// tryExec leaves it to the kernel to judge the program, its interpreters and the user's
// rights. A child that is traced stops before its first instruction, and is killed there.
// Where tracing is forbidden or unsafe, only the steps before the execution are judged.
func (p Process) tryExec(attr *syscall.ProcAttr) error {
	path, err := p.locate(p.Command)
	if err != nil {
		return err
	}
	if gainsPrivileges(path) {
		return explain(path, tryFork(attr))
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
	return explain(path, err)
}

// gainsPrivileges reports whether executing a program would clear the child's Pdeathsig.
func gainsPrivileges(path string) bool {
	info, err := os.Stat(path)
	size, _ := unix.Getxattr(path, "security.capability", nil)
	return size > 0 || err == nil && info.Mode()&(fs.ModeSetuid|fs.ModeSetgid) != 0
}

// mountSources returns what a new sandbox would show at each destination.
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
