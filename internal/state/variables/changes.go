package variables

import (
	"context"
	"sync"

	"github.com/troupe/troupe/internal/sys/wait"
)

// Changes is the blocking-query index of a Store or a Catalog. A caller that reads the
// index before the data misses no change.
type Changes struct {
	lock    sync.Mutex
	count   uint64
	changed chan struct{}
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
	if c.changed == nil {
		c.changed = make(chan struct{})
	}
	changed, same := c.changed, c.count+1 == index
	c.lock.Unlock()
	if same {
		_ = wait.For(ctx, changed)
	}
	return c.Index()
}

func (c *Changes) advance() {
	c.lock.Lock()
	defer c.lock.Unlock()
	c.count++
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
}
