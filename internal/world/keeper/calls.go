package keeper

import (
	"context"
	"errors"
	"slices"
	"syscall"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/messages"
)

// PID returns the keeper's process id, or 0 if none runs and none is needed.
// It starts one if there are tasks to adopt.
func (c *Client) PID(ctx context.Context) (int, error) {
	l, err := c.connect(ctx, false)
	if errors.Is(err, errIdle) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	return l.keeper.PID, nil
}

// Check returns what would keep the keeper from starting any process. For the
// descriptors that a new task's logs need, see [Client.CheckRoom].
func (c *Client) Check(ctx context.Context) error { return c.check(ctx, request{Op: opCheck}) }

// Ping returns an error unless the keeper answers, or none is needed. It asks for a run that
// cannot exist, which a keeper of any release answers at once, whatever else it has to do.
func (c *Client) Ping(ctx context.Context) error {
	if _, err := c.callHolder(ctx, request{Op: opInspect, ID: driver.ID{Alloc: "/ping"}}); !errors.Is(err, driver.ErrNotFound) {
		return err
	}
	return nil
}

// CheckRoom fails unless the keeper has descriptors for the logs of that many more tasks,
// besides its present tasks and those that are waiting.
func (c *Client) CheckRoom(ctx context.Context, more int) error {
	return c.check(ctx, request{Op: opRoom, More: more})
}

// check ignores an error without a kind, which is how an older keeper says that it does not know the request.
func (c *Client) check(ctx context.Context, req request) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	_, err := c.call(ctx, req)
	if f, ok := errors.AsType[*wireError](err); ok && f.Kind == "" {
		return nil
	}
	return err
}

// Open starts copying a task's output into its rotated logs, until Release. A second call
// keeps the pipes and takes the new settings.
func (c *Client) Open(ctx context.Context, task Task) (Pipes, error) {
	res, err := c.call(ctx, request{Op: opOpen, ID: taskID(task.Ref), Task: &task})
	return res.Pipes, err
}

// Flush returns once all that the task has written so far is in its logs.
func (c *Client) Flush(ctx context.Context, task messages.TaskRef) error {
	_, err := c.call(ctx, request{Op: opFlush, ID: taskID(task)})
	return err
}

// Tasks returns what Open was last given for each task of an allocation.
func (c *Client) Tasks(ctx context.Context, alloc messages.AllocID) ([]Task, error) {
	res, err := c.call(ctx, request{Op: opTasks, ID: driver.ID{Alloc: string(alloc)}})
	return res.Tasks, err
}

// Allocs returns, in order, the allocations that have a run or a task in the keeper.
func (c *Client) Allocs(ctx context.Context) ([]messages.AllocID, error) {
	res, err := c.call(ctx, request{Op: opAllocs})
	return res.Allocs, err
}

// Release removes an allocation's runs, completes its logs and forgets it.
func (c *Client) Release(ctx context.Context, alloc messages.AllocID) error {
	// The first keeper is last, as its records are what shows that something of the allocation is left.
	for _, each := range slices.Backward(c.all()) {
		if _, err := each.call(ctx, request{Op: opRelease, ID: driver.ID{Alloc: string(alloc)}}); err != nil {
			return err
		}
	}
	return nil
}

func taskID(ref messages.TaskRef) driver.ID {
	return driver.ID{Alloc: string(ref.Alloc), Task: ref.Name}
}

// Runs are the processes of one driver. Embedding it gives a [driver.Driver] all
// of its methods but Traits, Validate and Start.
type Runs struct {
	client *Client
	driver string
}

// Runs returns the processes of the named driver.
func (c *Client) Runs(driver string) Runs { return Runs{c, driver} }

// Spawn starts a run, or returns the one that has this id already.
func (r Runs) Spawn(ctx context.Context, id driver.ID, p Process) (driver.Handle, error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	p.Driver = r.driver
	res, err := r.client.start(ctx, request{Op: opStart, ID: id, Process: &p})
	return driver.Handle{PID: res.PID}, err
}

// CheckSpawn returns the error that Spawn would, as far as the keeper can tell.
func (r Runs) CheckSpawn(ctx context.Context, id driver.ID, p Process) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	current := id
	current.Run-- // The dry run uses its sandbox.
	holder, err := r.client.holder(ctx, current)
	if err != nil {
		return err
	}
	return holder.check(ctx, request{Op: opCheck, ID: id, Process: &p})
}

// Inspect implements [driver.Driver].
func (r Runs) Inspect(ctx context.Context, id driver.ID) (driver.Handle, error) {
	res, err := r.client.callHolder(ctx, request{Op: opInspect, ID: id})
	return driver.Handle{PID: res.PID}, err
}

// Ping implements [driver.Pinger].
func (r Runs) Ping(ctx context.Context) error { return r.client.Ping(ctx) }

// Wait implements [driver.Driver].
func (r Runs) Wait(ctx context.Context, id driver.ID) (driver.Exit, error) {
	res, err := r.client.callHolder(ctx, request{Op: opWait, ID: id})
	return res.Exit, err
}

// Signal implements [driver.Driver].
func (r Runs) Signal(ctx context.Context, id driver.ID, sig syscall.Signal) error {
	_, err := r.client.callHolder(ctx, request{Op: opSignal, ID: id, Signal: sig})
	return err
}

// Kill implements [driver.Driver].
func (r Runs) Kill(ctx context.Context, id driver.ID) error {
	_, err := r.client.callHolder(ctx, request{Op: opKill, ID: id})
	return err
}

// Remove implements [driver.Driver].
func (r Runs) Remove(ctx context.Context, id driver.ID) error {
	_, err := r.client.callHolder(ctx, request{Op: opRemove, ID: id})
	return err
}

// List implements [driver.Driver].
func (r Runs) List(ctx context.Context) ([]driver.ID, error) { return r.ListAlloc(ctx, "") }

// ListAlloc implements [driver.AllocLister].
func (r Runs) ListAlloc(ctx context.Context, alloc string) (runs []driver.ID, err error) {
	for _, each := range r.client.all() {
		res, err := each.call(ctx, request{Op: opRuns, Driver: r.driver, ID: driver.ID{Alloc: alloc}})
		if err != nil {
			return nil, err
		}
		runs = append(runs, res.Runs...)
	}
	return runs, nil
}
