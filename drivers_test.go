package troupe_test

import (
	"context"
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/test/testenv"
)

// stuck is a driver with no optional interface, which hangs whatever its context says.
type stuck struct {
	deaf
	until chan struct{}
	calls *atomic.Int32
}

func (d stuck) Inspect(context.Context, driver.ID) (driver.Handle, error) {
	d.calls.Add(1)
	<-d.until
	return driver.Handle{}, errors.New("no such thing")
}

// full can start nothing more, and still knows its runs.
type full struct {
	deaf
	until chan struct{}
}

func (full) Inspect(context.Context, driver.ID) (driver.Handle, error) {
	return driver.Handle{}, driver.ErrNotFound
}

func (full) CheckStart(context.Context, *driver.Task) error { return nil }

func (d full) CheckNode(context.Context) error {
	select {
	case <-d.until:
		return nil
	default:
		return errors.New("its pool is full")
	}
}

func TestTheTroubleOfAnEmbeddersDriverIsTheNodes(t *testing.T) {
	t.Parallel()
	newDeaf := func() deaf { return deaf{instant{configs: make(chan string, 1)}, make(chan struct{})} }
	until, calls, unusedCalls := make(chan struct{}), new(atomic.Int32), new(atomic.Int32)
	repair := sync.OnceFunc(func() { close(until) })
	defer repair()
	r := newRig(t, troupe.Config{Drivers: map[string]driver.Driver{
		"stuck": stuck{newDeaf(), until, calls}, "full": full{newDeaf(), until}, "unused": stuck{newDeaf(), until, unusedCalls},
	}})
	for _, name := range []string{"stuck", "full"} {
		r.place(parse("job \""+name+"\" {\n"+task(name, `word = "w"`, `kill_timeout = "1ms"`)+"\n}"), troupe.Placement{ID: troupe.AllocID(name)})
	}
	want := map[string]string{"stuck": "no answer in 2s", "full": "its pool is full"}
	testenv.Eventually(t, "trouble with both drivers", func() bool { return maps.Equal(must(r.Health(r.ctx)).Drivers, want) })
	if hidden, seen := r.runs("stuck", 1), r.runs("full", 1); hidden.Unknown != want["stuck"] || seen.Unknown != "" {
		t.Errorf("their tasks are unknown for %q and %q", hidden.Unknown, seen.Unknown)
	}
	if calls.Load() != 1 || unusedCalls.Load() != 0 {
		t.Errorf("the driver that hangs has had %d calls, and the unused one %d", calls.Load(), unusedCalls.Load())
	}

	repair()
	testenv.Eventually(t, "the trouble's end", func() bool { return len(must(r.Health(r.ctx)).Drivers) == 0 })
	if task := r.runs("stuck", 1); task.Unknown != "" {
		t.Errorf("it is still unknown: %s", task.Unknown)
	}
}
