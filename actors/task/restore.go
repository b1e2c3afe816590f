package task

import (
	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/messages"
)

// Abandon changes a task's saved record to that of one with no process, on a node that never had it.
// It reports whether the task had done its work. Other records come back as they are.
func Abandon(name string, saved []byte) (changed []byte, done bool, err error) {
	if name != "task" {
		return saved, false, nil
	}
	var r record
	err = codec.Unmarshal(saved, &r)
	if r.Phase != messages.TaskDead {
		r.Phase = messages.TaskWaiting
	}
	r.PID, r.Address, r.Ready, r.Ending, r.RunToRemove, r.Stray = 0, "", false, nil, 0, false
	return codec.Marshal(&r), r.Done, err
}
