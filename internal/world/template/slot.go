package template

import (
	"context"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// maxRenders is how many tasks' templates are worked on at once. Each may hold a
// thread in a system call.
const maxRenders = 16

// renderSlot is a render's share of maxRenders. The render releases it while it waits for
// a slow template, so that any number of slow templates hold up no other.
type renderSlot struct {
	slots *semaphore.Weighted
	held  atomic.Bool
}

// acquire waits for the slot, unless it is held.
func (s *renderSlot) acquire(ctx context.Context) error {
	if s.held.Load() {
		return nil
	}
	err := s.slots.Acquire(ctx, 1)
	s.held.Store(err == nil)
	return err
}

// release may be called again, and from any goroutine.
func (s *renderSlot) release() {
	if s.held.Swap(false) {
		s.slots.Release(1)
	}
}
