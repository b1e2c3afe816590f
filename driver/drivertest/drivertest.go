// Package drivertest checks that a [driver.Driver] keeps the contract on which a node relies.
package drivertest

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/troupe/troupe/driver"
)

// Subject is a driver, and some tasks for it. The configs are JSON, as a driver gets them.
type Subject struct {
	Driver driver.Driver

	// Runs is the config of a task that runs until its stop signal. It is required.
	Runs string
	// Exits is the config of a task that writes "hello" to its stdout, and exits with 3. It is required.
	Exits string
	// Invalid is a config that Validate must refuse, if there is one.
	Invalid string
	// Exec is a command that writes "hello" to its stdout inside Runs, and exits with 3. Leave it out if the driver runs no commands.
	Exec []string

	// Reopen returns the driver as a later process of your program would make it. Leave it out if runs do not survive a restart.
	Reopen func() (driver.Driver, error)
	// Prepare, if set, may change each task before its start.
	Prepare func(*driver.Task)
	// Timeout is how long each rule may take. 0 means a minute.
	Timeout time.Duration
}

// Check starts runs with the driver, one rule after another, and removes them again. It returns an error for each
// rule that the driver breaks, joined. Of the optional interfaces, it checks Checker, Pinger, StopSignaler, AllocLister and
// Meter. It leaves other runs of the driver alone. A call that ignores its context is reported, and left running.
func Check(ctx context.Context, subject Subject) error {
	if subject.Driver == nil || !json.Valid([]byte(subject.Runs)) || !json.Valid([]byte(subject.Exits)) {
		return errors.New("drivertest: the subject needs a Driver, and Runs and Exits as JSON")
	}
	dir, err := os.MkdirTemp("", "drivertest")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := os.Chmod(dir, 0o755); err != nil { //nolint:gosec // A task may run as another user.
		return err
	}
	var broken []error
	for _, rule := range rules() {
		if err := ctx.Err(); err != nil {
			return errors.Join(append(broken, err)...)
		}
		t := &trial{Subject: subject, dir: dir, alloc: "drivertest-" + strings.ToLower(rand.Text()[:8])}
		if err := t.run(ctx, rule.check); err != nil {
			broken = append(broken, fmt.Errorf("%s: %w", rule.name, err))
		}
	}
	return errors.Join(broken...)
}

// trial is the check of one rule, with an allocation of its own.
type trial struct {
	Subject
	dir, alloc string
	started    []driver.ID
}

// failure is the panic by which a rule ends early.
type failure struct{ error }

// grace is how long a call may take to notice that its context has ended.
const grace = 5 * time.Second

func (t *trial) run(ctx context.Context, check func(context.Context, *trial)) error {
	limit, ended := cmp.Or(t.Timeout, time.Minute), make(chan error, 1)
	guarded := func(ctx context.Context, do func(context.Context, *trial)) (err error) {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		defer func() {
			switch reason := recover().(type) {
			case nil:
			case failure:
				err = reason.error
			default:
				err = fmt.Errorf("panic: %v", reason)
			}
		}()
		do(ctx, t)
		return nil
	}
	go func() {
		err := guarded(ctx, check)
		ended <- cmp.Or(err, guarded(context.WithoutCancel(ctx), removeAll))
	}()
	select {
	case err := <-ended:
		return err
	case <-time.After(2*limit + min(limit, grace)):
		return errors.New("a call has not returned, although its context has ended")
	}
}

func removeAll(ctx context.Context, t *trial) {
	var errs []error
	for _, id := range t.started {
		errs = append(errs, t.Driver.Remove(ctx, id))
	}
	t.ok("Remove", errors.Join(errs...))
}

func (t *trial) require(holds bool, format string, args ...any) {
	if !holds {
		panic(failure{fmt.Errorf(format, args...)})
	}
}

func (t *trial) ok(call string, err error) { t.require(err == nil, "%s failed: %w", call, err) }

func (t *trial) notFound(call string, err error) {
	t.require(errors.Is(err, driver.ErrNotFound), "%s returned %v, and must return ErrNotFound", call, err)
}

// task returns a run of the trial's one task, with its directories and empty files for its output.
func (t *trial) task(run int, config string) *driver.Task {
	dir := filepath.Join(t.dir, t.alloc)
	task := &driver.Task{
		ID: driver.ID{Alloc: t.alloc, Task: "task", Run: run}, Namespace: "default", Job: "drivertest", Group: "group",
		Config: json.RawMessage(config), Env: []string{"PATH=/usr/local/bin:/usr/bin:/bin"},
		Dir: filepath.Join(dir, "task"), SharedDir: filepath.Join(dir, "alloc"),
		Stdout: filepath.Join(dir, fmt.Sprint("stdout.", run)), Stderr: filepath.Join(dir, fmt.Sprint("stderr.", run)),
		Resources: driver.Resources{CPU: 100, MemoryMB: 300}, Progress: func(string) {},
	}
	for _, name := range []string{"alloc", "task/local", "task/secrets", "task/tmp"} {
		t.ok("making a directory", os.MkdirAll(filepath.Join(dir, name), 0o755)) //nolint:gosec // as above
	}
	t.ok("making a file", errors.Join(os.WriteFile(task.Stdout, nil, 0o600), os.WriteFile(task.Stderr, nil, 0o600)))
	if t.Prepare != nil {
		t.Prepare(task)
	}
	t.started = append(t.started, task.ID)
	return task
}

// start starts a run with a context that ends at once afterwards, which the run must outlive.
func (t *trial) start(ctx context.Context, run int, config string) (*driver.Task, driver.Handle) {
	task := t.task(run, config)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	handle, err := t.Driver.Start(ctx, task)
	t.ok("Start", err)
	return task, handle
}

func (t *trial) wait(ctx context.Context, id driver.ID) driver.Exit {
	exit, err := t.Driver.Wait(ctx, id)
	t.ok("Wait", err)
	return exit
}

// runs requires that a run goes on for a moment.
func (t *trial) runs(ctx context.Context, id driver.ID) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Millisecond)
	defer cancel()
	exit, err := t.Driver.Wait(ctx, id)
	t.require(err != nil && !errors.Is(err, driver.ErrNotFound) && !exit.Unknown, "Wait returned %+v and %v for a run that must still be running", exit, err)
}
