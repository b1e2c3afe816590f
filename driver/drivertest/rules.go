package drivertest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/troupe/troupe/driver"
)

type rule struct {
	name  string
	check func(context.Context, *trial)
}

func rules() []rule {
	return []rule{
		{"configs are validated", validates},
		{"an unknown run is not found", unknownRun},
		{"a run's exit and output are kept until it is removed", keepsExit},
		{"a run starts once", startsOnce},
		{"a run goes on until its stop signal", stops},
		{"Kill ends one run, for every waiter", kills},
		{"Remove ends a run and forgets it", removes},
		{"Exec runs a command while the run lasts", execs},
		{"a later process finds the runs", reopens},
		{"the optional interfaces disturb no run", optional},
	}
}

func errOf[T any](_ T, err error) error { return err }

func (t *trial) listed(ctx context.Context, id driver.ID, want bool) {
	ids, err := t.Driver.List(ctx)
	t.ok("List", err)
	t.require(slices.Contains(ids, id) == want, "List returned %v; that it has %v must be %t", ids, id, want)
	if lister, ok := t.Driver.(driver.AllocLister); ok {
		ids, err := lister.ListAlloc(ctx, id.Alloc)
		t.ok("ListAlloc", err)
		t.require(slices.Contains(ids, id) == want, "ListAlloc returned %v; that it has %v must be %t", ids, id, want)
	}
}

func (t *trial) exitsWith3(ctx context.Context, id driver.ID) {
	exit := t.wait(ctx, id)
	t.require(exit == driver.Exit{Code: 3}, "Wait returned %+v, and must return the code 3", exit)
}

func validates(_ context.Context, t *trial) {
	t.ok("Validate of Runs", t.Driver.Validate(json.RawMessage(t.Runs)))
	t.ok("Validate of Exits", t.Driver.Validate(json.RawMessage(t.Exits)))
	t.require(t.Invalid == "" || t.Driver.Validate(json.RawMessage(t.Invalid)) != nil, "Validate accepted %s", t.Invalid)
}

func unknownRun(ctx context.Context, t *trial) {
	id := driver.ID{Alloc: t.alloc, Task: "task", Run: 1}
	t.notFound("Inspect", errOf(t.Driver.Inspect(ctx, id)))
	t.notFound("Signal", t.Driver.Signal(ctx, id, syscall.SIGTERM))
	t.ok("Remove", t.Driver.Remove(ctx, id))
	t.listed(ctx, id, false)
}

func keepsExit(ctx context.Context, t *trial) {
	task, _ := t.start(ctx, 1, t.Exits)
	t.exitsWith3(ctx, task.ID)
	t.ok("Inspect of a run that has ended", errOf(t.Driver.Inspect(ctx, task.ID)))
	t.listed(ctx, task.ID, true)
	t.notFound("Signal to a run that has ended", t.Driver.Signal(ctx, task.ID, syscall.SIGTERM))
	t.ok("Kill of a run that has ended", t.Driver.Kill(ctx, task.ID))
	t.exitsWith3(ctx, task.ID)
	for { // A driver may copy output a little later.
		output, err := os.ReadFile(task.Stdout)
		t.ok("reading the output", err)
		if strings.Contains(string(output), "hello") {
			return
		}
		t.require(ctx.Err() == nil, "the task's stdout has %q, and must have hello", output)
		time.Sleep(10 * time.Millisecond)
	}
}

// startsOnce gives later starts another config, by which a second run would show.
func startsOnce(ctx context.Context, t *trial) {
	task := t.task(1, t.Runs)
	handles, errs := make([]driver.Handle, 4), make([]error, 4)
	var starts sync.WaitGroup
	for i := range handles {
		starts.Go(func() { handles[i], errs[i] = t.Driver.Start(ctx, new(*task)) })
	}
	starts.Wait()
	t.ok("Start from several goroutines", errors.Join(errs...))
	_, again := t.start(ctx, 1, t.Exits)
	inspected, err := t.Driver.Inspect(ctx, task.ID)
	t.ok("Inspect", err)
	handles = slices.Compact(append(handles, again, inspected))
	t.require(len(handles) == 1, "Start and Inspect returned the handles %+v for one run", handles)
	t.runs(ctx, task.ID)

	t.ok("Kill", t.Driver.Kill(ctx, task.ID))
	killed := t.wait(ctx, task.ID)
	t.start(ctx, 1, t.Exits)
	exit := t.wait(ctx, task.ID)
	t.require(exit == killed, "a run that had ended with %+v was started again, and ended with %+v", killed, exit)
}

func stops(ctx context.Context, t *trial) {
	task, _ := t.start(ctx, 1, t.Runs)
	t.runs(ctx, task.ID)
	t.runs(ctx, task.ID) // The end of a Wait must not have ended it.
	t.listed(ctx, task.ID, true)
	if signaler, ok := t.Driver.(driver.StopSignaler); ok {
		t.ok("SignalStop", signaler.SignalStop(ctx, task.ID))
	} else {
		t.ok("Signal", t.Driver.Signal(ctx, task.ID, cmp.Or(t.Driver.Traits().StopSignal, syscall.SIGINT)))
	}
	t.require(!t.wait(ctx, task.ID).Unknown, "Wait does not know how the run ended")
}

func kills(ctx context.Context, t *trial) {
	first, _ := t.start(ctx, 1, t.Runs)
	second, _ := t.start(ctx, 2, t.Runs)
	waited := make(chan error, 2)
	for range cap(waited) {
		go func() { waited <- errOf(t.Driver.Wait(ctx, first.ID)) }()
	}
	t.ok("Kill", t.Driver.Kill(ctx, first.ID))
	t.ok("Wait from several goroutines", errors.Join(<-waited, <-waited))
	exit := t.wait(ctx, first.ID)
	t.require(exit.Code != 0 || exit.Signal != 0, "Wait returned %+v for a run that was killed, and must return a code or a signal", exit)
	t.runs(ctx, second.ID)
}

func removes(ctx context.Context, t *trial) {
	task, handle := t.start(ctx, 1, t.Runs)
	t.ok("Remove", t.Driver.Remove(ctx, task.ID))
	t.notFound("Inspect", errOf(t.Driver.Inspect(ctx, task.ID)))
	t.listed(ctx, task.ID, false)
	t.ok("a second Remove", t.Driver.Remove(ctx, task.ID))
	for handle.PID > 0 && handle.PID != os.Getpid() && syscall.Kill(handle.PID, 0) == nil {
		t.require(ctx.Err() == nil, "the process %d is still there", handle.PID)
		time.Sleep(10 * time.Millisecond)
	}
}

func execs(ctx context.Context, t *trial) {
	if len(t.Exec) == 0 {
		return
	}
	task, _ := t.start(ctx, 1, t.Runs)
	var stdout strings.Builder
	command := driver.Command{Args: t.Exec, Stdout: &stdout, Stderr: io.Discard}
	code, err := t.Driver.Exec(ctx, task.ID, command)
	t.ok("Exec", err)
	t.require(code == 3 && strings.Contains(stdout.String(), "hello"), "Exec returned %d and wrote %q, and must return 3 and write hello", code, stdout.String())
	t.runs(ctx, task.ID)
	t.ok("Kill", t.Driver.Kill(ctx, task.ID))
	t.wait(ctx, task.ID)
	t.notFound("Exec in a run that has ended", errOf(t.Driver.Exec(ctx, task.ID, command)))
}

func reopens(ctx context.Context, t *trial) {
	if t.Reopen == nil {
		return
	}
	ended, _ := t.start(ctx, 1, t.Exits)
	t.wait(ctx, ended.ID)
	task, handle := t.start(ctx, 2, t.Runs)
	later, err := t.Reopen()
	t.ok("Reopen", err)
	defer func(first driver.Driver) { t.Driver = first }(t.Driver) // which can remove the runs in any case
	t.Driver = later

	found, err := later.Inspect(ctx, task.ID)
	t.ok("Inspect", err)
	t.require(found == handle, "Inspect returned %+v for a run that began as %+v", found, handle)
	t.listed(ctx, ended.ID, true)
	t.listed(ctx, task.ID, true)
	t.exitsWith3(ctx, ended.ID)
	t.start(ctx, 2, t.Exits)
	t.runs(ctx, task.ID)
	t.ok("Kill", later.Kill(ctx, task.ID))
	t.wait(ctx, task.ID)
}

func optional(ctx context.Context, t *trial) {
	task, _ := t.start(ctx, 1, t.Runs)
	if pinger, ok := t.Driver.(driver.Pinger); ok {
		t.ok("Ping", pinger.Ping(ctx))
	}
	if checker, ok := t.Driver.(driver.Checker); ok {
		next := t.task(2, t.Runs)
		next.Stdout, next.Stderr = "", ""
		t.ok("CheckNode", checker.CheckNode(ctx))
		t.ok("CheckStart", checker.CheckStart(ctx, next))
		t.listed(ctx, next.ID, false)
	}
	t.runs(ctx, task.ID)
	if meter, ok := t.Driver.(driver.Meter); ok {
		for _, running := range []bool{true, false} {
			usage, err := meter.Usage(ctx, []driver.ID{task.ID})
			t.ok("Usage", err)
			_, measured := usage[task.ID]
			t.require(measured == running, "Usage must have a run while it runs, and only then; it returned %+v", usage)
			t.ok("Kill", t.Driver.Kill(ctx, task.ID))
			t.wait(ctx, task.ID)
		}
	}
}
