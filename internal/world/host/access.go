package host

import (
	"errors"

	"github.com/troupe/troupe/internal/world/drivers/process"
	"github.com/troupe/troupe/internal/world/keeper"
	"github.com/troupe/troupe/messages"
)

// admit lets a task into its allocation's directory, if it uses the host's paths.
func (w *World) admit(task messages.TaskRef, driverName string) error {
	if err := w.closeIfOpen(task.Alloc); err != nil || w.config.Node.Drivers[driverName].Isolated {
		return err
	}
	return w.dirs.Alloc(task.Alloc).Admit(w.dirs.Task(task).Users()...)
}

// CloseOpenAllocs closes the allocations that every user can enter, as earlier releases made them.
func (w *World) CloseOpenAllocs() error {
	ids, err := w.dirs.List()
	return errors.Join(err, w.closeIfOpen(ids...))
}

// closeIfOpen keeps in the users of an allocation's running tasks. Where that takes an ACL
// and the file system has none, the allocation stays open until those tasks have ended.
func (w *World) closeIfOpen(ids ...messages.AllocID) (err error) {
	var held []keeper.HeldTask
	for _, id := range ids {
		dir := w.dirs.Alloc(id)
		if !dir.IsOpen() {
			continue
		}
		if held == nil {
			var readErr error
			if held, readErr = w.config.Keeper.HeldTasks(); readErr != nil {
				return readErr
			}
		}
		var uids []int
		for _, task := range held {
			if task.Ref.Alloc != id || w.config.Node.Drivers[task.Driver].Isolated {
				continue
			}
			if len(task.UIDs) > 0 || !process.UsesKeeper(w.config.Drivers[task.Driver]) { // Another driver's task may be running.
				uids = append(append(uids, task.UIDs...), w.dirs.Task(task.Ref).Users()...)
			}
		}
		if failed := dir.Restrict(uids...); !errors.Is(failed, errors.ErrUnsupported) {
			err = errors.Join(err, failed)
		}
	}
	return err
}
