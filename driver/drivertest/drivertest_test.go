package drivertest_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/driver/drivertest"
)

// flawed is the example's driver with one flaw, and with Exec and CheckStart.
type flawed struct {
	*greeter
	flaw  string
	stuck chan struct{}
}

func (f flawed) Validate(raw json.RawMessage) error {
	if f.flaw == "accepts anything" {
		return nil
	}
	return f.greeter.Validate(raw)
}

func (f flawed) Start(ctx context.Context, task *driver.Task) (driver.Handle, error) {
	switch f.flaw {
	case "starts again":
		_ = f.greeter.Remove(ctx, task.ID)
	case "ends with the start's context":
		context.AfterFunc(ctx, func() { _ = f.Kill(ctx, task.ID) })
	case "loses output":
		task = new(*task)
		task.Stdout = os.DevNull
	}
	return f.greeter.Start(ctx, task)
}

func (f flawed) Inspect(ctx context.Context, id driver.ID) (driver.Handle, error) {
	handle, err := f.greeter.Inspect(ctx, id)
	if f.flaw == "has its own errors" && err != nil {
		err = errors.New("no such run")
	}
	return handle, err
}

func (f flawed) Wait(ctx context.Context, id driver.ID) (driver.Exit, error) {
	exit, err := f.greeter.Wait(ctx, id)
	switch {
	case f.flaw == "loses the exit code":
		exit.Code = 0
	case f.flaw == "forgets a run at its end" && err == nil:
		_ = f.Remove(ctx, id)
	case f.flaw == "ignores its context" && err != nil:
		<-f.stuck
	}
	return exit, err
}

func (f flawed) Signal(ctx context.Context, id driver.ID, sig syscall.Signal) error {
	if f.flaw == "drops signals" {
		return nil
	}
	return f.greeter.Signal(ctx, id, sig)
}

func (f flawed) Kill(ctx context.Context, id driver.ID) error {
	if f.flaw == "kills the next run too" {
		_ = f.greeter.Kill(ctx, driver.ID{Alloc: id.Alloc, Task: id.Task, Run: id.Run + 1})
	}
	return f.greeter.Kill(ctx, id)
}

func (f flawed) Remove(ctx context.Context, id driver.ID) error {
	if f.flaw == "removes nothing" {
		return nil
	}
	return f.greeter.Remove(ctx, id)
}

func (f flawed) Exec(_ context.Context, id driver.ID, cmd driver.Command) (int, error) {
	if f.flaw == "panics" {
		panic("oops")
	}
	select {
	case <-f.find(id).ended:
		if f.flaw != "runs commands after the end" {
			return 0, driver.ErrNotFound
		}
	default:
	}
	_, err := io.WriteString(cmd.Stdout, cmd.Args[0])
	return 3, err
}

func (flawed) CheckNode(context.Context) error { return nil }

func (f flawed) CheckStart(ctx context.Context, task *driver.Task) error {
	if f.flaw == "disturbs a run in a dry run" {
		return f.Kill(ctx, driver.ID{Alloc: task.ID.Alloc, Task: task.ID.Task, Run: task.ID.Run - 1})
	}
	return nil
}

func TestEachFlawBreaksItsRule(t *testing.T) {
	stuck := make(chan struct{})
	defer close(stuck)
	var checks sync.WaitGroup
	defer checks.Wait()
	for flaw, want := range map[string]string{
		"none":                          "",
		"accepts anything":              "configs are validated: Validate accepted",
		"has its own errors":            "an unknown run is not found: Inspect returned no such run",
		"loses the exit code":           "must return the code 3",
		"loses output":                  "must have hello",
		"forgets a run at its end":      "Inspect of a run that has ended failed",
		"starts again":                  "a run starts once: ",
		"ends with the start's context": "must still be running",
		"drops signals":                 "a run goes on until its stop signal: Wait failed",
		"kills the next run too":        "Kill ends one run, for every waiter: ",
		"removes nothing":               "Remove ends a run and forgets it: ",
		"runs commands after the end":   "Exec in a run that has ended returned <nil>",
		"panics":                        "panic: oops",
		"keeps runs in memory":          "a later process finds the runs: Inspect failed",
		"disturbs a run in a dry run":   "the optional interfaces disturb no run: ",
		"ignores its context":           "a call has not returned",
	} {
		checks.Go(func() {
			d := flawed{newGreeter(), flaw, stuck}
			subject := drivertest.Subject{
				Driver: d, Runs: `{"text": "waiting"}`, Exits: `{"text": "hello", "exit": 3}`, Invalid: `{}`, Exec: []string{"hello"},
				Reopen: func() (driver.Driver, error) {
					if flaw == "keeps runs in memory" {
						return newGreeter(), nil
					}
					return d, nil
				},
			}
			switch flaw { // These show only when the time is up.
			case "ignores its context":
				subject.Timeout = 50 * time.Millisecond
			case "drops signals", "loses output":
				subject.Timeout = time.Second
			}
			if err := drivertest.Check(t.Context(), subject); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
				t.Errorf("a driver that %s gives %v, want %q", flaw, err, want)
			}
		})
	}
}
