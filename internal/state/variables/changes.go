package variables

import (
	"context"
	"sync"
)

// Changes is the index of a Store or a Catalog. Read the index before the data,
// and no change is missed.
type Changes struct {
	lock  sync.Mutex
	count uint64
	moved chan struct{}
}

// Index is at least 1, and grows with every change.
func (c *Changes) Index() uint64 {
	c.lock.Lock()
	defer c.lock.Unlock()
	return c.count + 1
}

// Wait blocks until the index differs from the one given, or ctx ends. It returns the index.
func (c *Changes) Wait(ctx context.Context, index uint64) uint64 {
	c.lock.Lock()
	if c.moved == nil {
		c.moved = make(chan struct{})
	}
	moved, same := c.moved, c.count+1 == index
	c.lock.Unlock()
	if same {
		select {
		case <-moved:
		case <-ctx.Done():
		}
	}
	return c.Index()
}

func (c *Changes) advance() {
	c.lock.Lock()
	defer c.lock.Unlock()
	c.count++
	if c.moved != nil {
		close(c.moved)
		c.moved = nil
	}
}
