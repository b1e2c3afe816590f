package world

import (
	"context"
	"slices"
)

// Flush returns once all that the actors have saved so far has had its attempt at the disk.
func (d *Dispatcher) Flush(ctx context.Context) error {
	done := make(chan struct{})
	if err := d.send(ctx, queued{flushed: done}); err != nil {
		return err
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-d.done:
		return ErrStopped
	}
}

// flushes follows the loop's commits, of which one is in flight at a time.
type flushes struct {
	inFlight uint64 // its request, or 0
	sent     int
	waiting  []flush
}

// flush needs the commit that was in flight when it came, and the next, which takes the rest.
type flush struct {
	done chan<- struct{}
	last int
}

func (f *flushes) add(done chan<- struct{}) {
	f.waiting = append(f.waiting, flush{done, f.sent + 1})
	f.release()
}

func (f *flushes) release() {
	f.waiting = slices.DeleteFunc(f.waiting, func(w flush) bool {
		over := f.inFlight == 0 || f.sent > w.last
		if over {
			close(w.done)
		}
		return over
	})
}
