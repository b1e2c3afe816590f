package keeper

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/troupe/troupe/driver"
)

// A keeper that an earlier release started cannot be replaced without losing its tasks' exit
// statuses. So a process that needs a later revision is started by a successor: a second keeper,
// in a directory inside the first one's. It has only runs. Tasks and their logs stay with the first.

const successorDir = "next"

// revision returns the earliest revision of a keeper that starts the process as described.
func (p Process) revision() int {
	switch {
	case p.CPUSet != "":
		return 2
	case p.Sandbox != nil || len(p.Caps) > 0 || p.OOMScore != 0:
		return 1
	default:
		return 0
	}
}

// successor returns the client of the next keeper. Unless one is needed or there has been one, it returns nil.
func (c *Client) successor(needed bool) *Client {
	c.nextMu.Lock()
	defer c.nextMu.Unlock()
	if c.next == nil && c.lifetime.Err() == nil && (needed || !c.last) {
		dir := filepath.Join(c.dir, successorDir)
		_, err := os.Lstat(dir)
		if c.last = errors.Is(err, fs.ErrNotExist); err == nil || needed {
			c.next = NewClient(dir, c.log)
			c.next.died = c.died
		}
	}
	return c.next
}

// all returns the clients of this keeper and of its successors.
func (c *Client) all() (clients []*Client) {
	for ; c != nil; c = c.successor(false) {
		clients = append(clients, c)
	}
	return clients
}

// holder returns the client of the successor that has a run, or else c.
func (c *Client) holder(ctx context.Context, id driver.ID) (*Client, error) {
	for _, next := range c.all()[1:] {
		if _, err := next.call(ctx, request{Op: opInspect, ID: id}); !errors.Is(err, driver.ErrNotFound) {
			return next, err
		}
	}
	return c, nil
}

// callHolder sends a request about one run to the keeper that has it.
func (c *Client) callHolder(ctx context.Context, req request) (response, error) {
	holder, err := c.holder(ctx, req.ID)
	if err != nil {
		return response{}, err
	}
	return holder.call(ctx, req)
}

// start has a run started by the first keeper that is able to, unless one of them has it already.
func (c *Client) start(ctx context.Context, req request) (response, error) {
	holder, err := c.holder(ctx, req.ID)
	if err != nil {
		return response{}, err
	}
	res, err := holder.call(ctx, req)
	if !errors.Is(err, errTooOld) {
		return res, err
	}
	if res, err = holder.call(ctx, request{Op: opInspect, ID: req.ID}); !errors.Is(err, driver.ErrNotFound) {
		return res, err
	}
	next := holder.successor(true)
	if next == nil {
		return response{}, driver.NodeTrouble(errClosed)
	}
	return next.start(ctx, req)
}
