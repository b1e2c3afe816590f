package host

import (
	"fmt"
	"slices"
	"testing"

	"github.com/troupe/troupe/internal/sys/proctab"
)

func TestOneKeeperIsTheParentAndTheLoggerOfAllTasks(t *testing.T) {
	r := newRig(t)
	for i := range 10 {
		e := r.shell("raw_exec", fmt.Sprint("task", i), "", "echo up; exec sleep 600")
		task := r.start(e)
		r.prints(e, "up")
		if stat, err := proctab.Read(task.PID); err != nil || stat.Parent != r.keeper().PID {
			t.Errorf("task %d is %+v (%v), and the keeper is %d", i, stat, err, r.keeper().PID)
		}
	}
	family, err := new(proctab.Scanner).Scan()
	must(t, err)
	keeper := r.keeper().PID
	if children := slices.DeleteFunc(family, func(p proctab.Process) bool { return p.Parent != keeper }); len(children) != 10 {
		t.Errorf("the keeper has %d children for 10 tasks", len(children))
	}
}
