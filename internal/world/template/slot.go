package template

import (
	"context"
	"sync/atomic"
)

// maxRenders is how many tasks' templates are worked on at once. Each may hold a
// thread in a system call.
const maxRenders = 16

// renderSlot is a render's share of maxRenders. The render releases it while it waits for
// a slow template, so that any number of slow templates hold up no other.
type renderSlot struct {
	slots chan struct{}
	held  atomic.Bool
}

// acquire waits for the slot, unless it is held.
func (s *renderSlot) acquire(ctx context.Context) error {
	if s.held.Load() {
		return nil
	}
	select {
	case s.slots <- struct{}{}:
		s.held.Store(true)
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// release may be called again, and from any goroutine.
func (s *renderSlot) release() {
	if s.held.Swap(false) {
		<-s.slots
	}
}
