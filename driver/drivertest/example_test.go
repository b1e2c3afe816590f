package drivertest_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"syscall"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/driver/drivertest"
)

// greeter is a whole driver. Its task prints a text, and then exits or waits for a signal.
// Its runs are only in memory, so they end with the program.
type greeter struct {
	mu   sync.Mutex
	runs map[driver.ID]*run
}

type run struct {
	once  sync.Once
	ended chan struct{}
	exit  driver.Exit
}

// end reports whether the run had not ended yet.
func (r *run) end(exit driver.Exit) (first bool) {
	r.once.Do(func() {
		r.exit, first = exit, true
		close(r.ended)
	})
	return first
}

type config struct {
	Text string
	Exit *int
}

func decode(raw json.RawMessage) (c config, err error) {
	if err = json.Unmarshal(raw, &c); err == nil && c.Text == "" {
		err = errors.New("text is required")
	}
	return c, err
}

func newGreeter() *greeter { return &greeter{runs: map[driver.ID]*run{}} }

func (*greeter) Traits() driver.Traits { return driver.Traits{QuickStart: true} }

func (*greeter) Validate(raw json.RawMessage) error {
	_, err := decode(raw)
	return err
}

func (g *greeter) Start(_ context.Context, task *driver.Task) (driver.Handle, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.runs[task.ID] != nil { // The node may ask again.
		return driver.Handle{}, nil
	}
	c, err := decode(task.Config)
	if err != nil {
		return driver.Handle{}, driver.Fatal(err)
	}
	if err := os.WriteFile(task.Stdout, []byte(c.Text+"\n"), 0o600); err != nil {
		return driver.Handle{}, err
	}
	r := &run{ended: make(chan struct{})}
	if g.runs[task.ID] = r; c.Exit != nil {
		r.end(driver.Exit{Code: *c.Exit})
	}
	return driver.Handle{}, nil
}

func (g *greeter) find(id driver.ID) *run {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.runs[id]
}

func (g *greeter) Inspect(_ context.Context, id driver.ID) (driver.Handle, error) {
	if g.find(id) == nil {
		return driver.Handle{}, driver.ErrNotFound
	}
	return driver.Handle{}, nil
}

func (g *greeter) Wait(ctx context.Context, id driver.ID) (driver.Exit, error) {
	r := g.find(id)
	if r == nil {
		return driver.Exit{}, driver.ErrNotFound
	}
	select {
	case <-r.ended:
		return r.exit, nil
	case <-ctx.Done():
		return driver.Exit{}, ctx.Err()
	}
}

func (g *greeter) Signal(_ context.Context, id driver.ID, sig syscall.Signal) error {
	if r := g.find(id); r == nil || !r.end(driver.Exit{Signal: sig}) {
		return driver.ErrNotFound
	}
	return nil
}

func (g *greeter) Kill(ctx context.Context, id driver.ID) error {
	_ = g.Signal(ctx, id, syscall.SIGKILL) // A run that has ended is no error.
	return nil
}

func (*greeter) Exec(context.Context, driver.ID, driver.Command) (int, error) {
	return 0, errors.ErrUnsupported
}

func (g *greeter) Remove(ctx context.Context, id driver.ID) error {
	err := g.Kill(ctx, id)
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.runs, id)
	return err
}

func (g *greeter) List(context.Context) ([]driver.ID, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Keys(g.runs)), nil
}

func Example() {
	err := drivertest.Check(context.Background(), drivertest.Subject{
		Driver:  newGreeter(),
		Runs:    `{"text": "waiting"}`,
		Exits:   `{"text": "hello", "exit": 3}`,
		Invalid: `{}`,
	})
	fmt.Println("broken rules:", err)
	// Output: broken rules: <nil>
}
