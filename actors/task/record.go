package task

import "github.com/troupe/troupe/internal/engine/codec"

// LatestRun returns the latest run that one of a task's saved records names, or 0.
func LatestRun(name string, saved []byte) int {
	var r struct{ Run int }
	if name == "task" {
		_ = codec.Unmarshal(saved, &r) // A damaged record knows of none.
	}
	return r.Run
}
