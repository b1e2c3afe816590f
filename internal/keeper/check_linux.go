package keeper

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/allocdir"
	"github.com/troupe/troupe/internal/keeper/sandbox"
)

// check goes through a start as far as it can without running anything. With no
// process, it does what every start has in common.
func (s *server) check(id driver.ID, p *Process) error {
	defer s.starting.Take()()
	if err := allocdir.CheckWritable(s.heldPath("")); err != nil {
		return driver.NodeTrouble(err)
	}
	trial, judge := &run{server: s}, func() error { return nil }
	if p != nil {
		trial.Process = *p
		judge = func() error { _, err := p.locate(p.Command); return err }
	}
	if p != nil && p.Sandbox != nil {
		// The sandbox of the run that is going stands in for the next.
		sources, err := mountSources(p.Sandbox)
		if err != nil {
			return err
		}
		for _, r := range s.runsWhere(func(r *run) bool { return r.ID.Alloc == id.Alloc && r.ID.Task == id.Task && !r.ended() }) {
			trial.Init = r.Init
		}
		locate := judge
		judge = func() error {
			for destination, source := range sources {
				if shown, err := os.Stat(destination); err != nil || !os.SameFile(source, shown) {
					return nil // The next will show other files.
				}
			}
			return locate()
		}
	}
	stdio, err := openStdio(os.DevNull, os.DevNull)
	defer closeFDs(stdio)
	if err != nil {
		return err
	}
	_, err = trial.fork(stdio, false, func(attr *syscall.ProcAttr) (int, error) {
		if err := judge(); err != nil {
			return 0, err
		}
		_, err := syscall.ForkExec("", nil, attr) // The child ends where it would execute the program.
		return 0, fmt.Errorf("start a process: %w", err)
	})
	if driver.IsNodeTrouble(err) || errors.Is(err, driver.ErrFatal) {
		return err
	}
	return nil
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
