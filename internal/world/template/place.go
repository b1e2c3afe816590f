package template

import (
	"context"
	"sync/atomic"
)

// maxRenders is how many tasks' templates are worked on at once. Each may hold a
// thread in a system call.
const maxRenders = 16

// place is a render's share of maxRenders. The render leaves it while a slow
// template keeps it waiting, so that any number of those hold up no other.
type place struct {
	of   chan struct{}
	held atomic.Bool
}

// take waits for the place, unless it is held.
func (p *place) take(ctx context.Context) error {
	if p.held.Load() {
		return nil
	}
	select {
	case p.of <- struct{}{}:
		p.held.Store(true)
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// leave may be called again, and from any goroutine.
func (p *place) leave() {
	if p.held.Swap(false) {
		<-p.of
	}
}
