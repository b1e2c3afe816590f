package host

import (
	"context"
	"errors"
	"io/fs"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/messages/effect"
)

// checkStart is a dry run of prepareTask and start, without the steps that change anything.
func (w *World) checkStart(ctx context.Context, e effect.StartTask, progress func(string)) error {
	owner, err := w.taskOwner(e.Run.Driver, e.User)
	if err != nil {
		return err
	}
	dir := w.dirs.Task(e.Run.Task)
	if err := dir.Check(); err != nil {
		return err
	}
	// No other error with its logs keeps a task from starting.
	if err := w.dirs.Alloc(e.Run.Task.Alloc).CheckLogs(); !e.Logs.Disabled && driver.IsNodeTrouble(err) {
		return err
	}
	if w.usesNodeCA(envSpecOf(e)) {
		if _, err := w.readCA(); err != nil {
			return err
		}
	}
	task, _, err := w.describe(e, progress)
	// Directories and env files are restored before a start, so without them only the node can be checked.
	incomplete := errors.Is(err, fs.ErrNotExist) || !dir.AccessibleBy(owner)
	if err != nil && !incomplete {
		return err
	}
	if err := w.config.Keeper.Check(ctx); err != nil { // Any driver's run needs the keeper for its logs.
		return err
	}
	checker, ok := w.config.Drivers[e.Run.Driver].(driver.Checker)
	switch {
	case !ok:
		return nil
	case incomplete:
		return checker.CheckNode(ctx)
	}
	return checker.CheckStart(ctx, task)
}

func (w *World) checkNode(ctx context.Context, e effect.CheckNode) error {
	err := allocdir.CheckWritable(string(w.dirs))
	if err == nil {
		err = w.config.Keeper.Check(ctx)
	}
	if err == nil {
		err = w.config.Keeper.CheckRoom(ctx, e.Tasks)
	}
	for i := 0; err == nil && i < len(e.Drivers); i++ {
		var d driver.Driver
		d, err = w.driver(e.Drivers[i])
		if checker, ok := d.(driver.Checker); ok {
			err = checker.CheckNode(ctx)
		}
	}
	for i := 0; err == nil && i < len(e.Secrets); i++ {
		err = w.config.CheckSecret(ctx, e.Secrets[i])
	}
	if err != nil {
		return driver.NodeTrouble(err)
	}
	return nil
}
