package task

import (
	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/messages"
)

// LatestRun returns the latest run that one of a task's saved records names, or 0.
func LatestRun(name string, saved []byte) int {
	var r struct{ Run int }
	if name == "task" {
		_ = codec.Unmarshal(saved, &r) // A damaged record knows of none.
	}
	return r.Run
}

// Finished reports whether one of a task's saved records says that it has ended, and has left nothing with its driver.
func Finished(name string, saved []byte) bool {
	var r record
	return name == "task" && codec.Unmarshal(saved, &r) == nil && r.Phase == messages.TaskDead && r.RunToRemove == 0
}
