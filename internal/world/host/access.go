package host

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/troupe/troupe/internal/world/drivers/process"
	"github.com/troupe/troupe/internal/world/keeper"
	"github.com/troupe/troupe/messages"
)

// admit lets a task into its allocation's directory, if it uses the host's paths. Env may be nil.
func (w *World) admit(task messages.TaskRef, driverName string, env map[string]string) error {
	if err := w.closeIfOpen(task.Alloc); err != nil || w.config.Node.Drivers[driverName].Isolated {
		return err
	}
	w.mu.Lock()
	switchedTo := w.switchedTo[taskKey(env)]
	w.mu.Unlock()
	return w.dirs.Alloc(task.Alloc).Admit(append(w.dirs.Task(task).Users(), switchedTo...)...)
}

// usersFile keeps the users that a task which starts as root had changed to when its allocation
// was closed. Its job was written for open directories, so its later allocations let them in too.
const usersFile = "users.json"

// taskKey names a task in all of its job's allocations.
func taskKey(env map[string]string) string {
	return fmt.Sprintf("%q", []string{env["NOMAD_NAMESPACE"], cmp.Or(env["NOMAD_JOB_PARENT_ID"], env["NOMAD_JOB_ID"]), env["NOMAD_GROUP_NAME"], env["NOMAD_TASK_NAME"]})
}

func (w *World) rememberUsers(task keeper.HeldTask) error {
	var spec envSpec
	uids := slices.DeleteFunc(slices.Clone(task.UIDs), func(uid int) bool { return uid == 0 })
	if err := json.Unmarshal(task.Note, &spec); err != nil || len(uids) == 0 || !slices.Contains(w.dirs.Task(task.Ref).Users(), 0) {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	key := taskKey(spec.Env.Vars)
	w.switchedTo[key] = slices.Compact(slices.Sorted(slices.Values(append(uids, w.switchedTo[key]...))))
	return saveState(w.config.Dir, usersFile, w.switchedTo)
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
				err = errors.Join(err, w.rememberUsers(task))
			}
		}
		if failed := dir.Restrict(uids...); !errors.Is(failed, errors.ErrUnsupported) {
			err = errors.Join(err, failed)
		}
	}
	return err
}
