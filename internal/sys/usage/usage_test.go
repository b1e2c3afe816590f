package usage

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe/troupe/driver"
)

// halfBusy is a driver whose runs each keep half a core busy.
type halfBusy struct {
	began   time.Time
	running []driver.ID
	samples int
	lost    time.Duration // of each run's time
	err     error         // for the run called "bad"
}

func (d *halfBusy) Usage(context.Context, []driver.ID) (map[driver.ID]driver.Usage, error) {
	d.samples++
	found, age := map[driver.ID]driver.Usage{}, time.Since(d.began)
	for _, id := range d.running {
		if id.Task != "bad" {
			found[id] = driver.Usage{Measured: driver.MeasuredCPU, UserTime: age*2/5 - d.lost, SystemTime: age / 10}
		}
	}
	return found, d.err
}

func newMeter(tasks ...string) (*TaskMeter, *halfBusy) {
	d := &halfBusy{began: time.Now()}
	for _, name := range tasks {
		d.running = append(d.running, driver.ID{Task: name})
	}
	return &TaskMeter{Driver: d, Running: func() []driver.ID { return d.running }, CoreMHz: 2000}, d
}

func measure(t *testing.T, m *TaskMeter, name string) Task {
	t.Helper()
	id := driver.ID{Task: name}
	tasks, err := m.Measure(t.Context(), []driver.ID{id})
	if err != nil {
		t.Error(err)
	}
	return tasks[id]
}

var half = CPU{Percent: 50, UserPercent: 40, SystemPercent: 10, MHz: 1000}

func TestCallersShareSamplesAndOnePause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var names []string
		for i := range 1000 {
			names = append(names, fmt.Sprint(i))
		}
		m, d := newMeter(names...)
		costs := func(when string, samples int, delay time.Duration) {
			t.Helper()
			began, before := time.Now(), d.samples
			var callers sync.WaitGroup
			for range 3 {
				callers.Go(func() {
					for _, name := range names {
						if got := measure(t, m, name).CPU; got != half {
							t.Errorf("%s: task %s uses %+v", when, name, got)
							return
						}
					}
				})
			}
			if callers.Wait(); d.samples-before != samples || time.Since(began) != delay {
				t.Errorf("%s: %d samples in %s, want %d in %s", when, d.samples-before, time.Since(began), samples, delay)
			}
		}
		costs("at first", 2, pause)
		costs("at once again", 0, 0)
		time.Sleep(recentFor / 2)
		costs("with a recent sample", 1, 0)
		time.Sleep(time.Hour)
		costs("after a long time", 2, pause)
		names, d.running = append(names, "new"), append(d.running, driver.ID{Task: "new"})
		costs("with a new task", 2, 2*pause)
	})
}

func TestTimesNeverFall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, d := newMeter("a")
		time.Sleep(time.Minute)
		first := measure(t, m, "a")
		d.lost = 20 * time.Second
		time.Sleep(freshFor)
		second := measure(t, m, "a")
		time.Sleep(freshFor)
		if third := measure(t, m, "a"); second.UserTime != first.UserTime || second.CPU.UserPercent != 0 || third.UserTime != first.UserTime+freshFor*2/5 || third.CPU != half {
			t.Errorf("%+v\nthen %+v\nthen %+v", first, second, third)
		}
	})
}

func TestAFailureReachesOnlyThoseWhoAskForThatRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, d := newMeter("a", "bad")
		d.err = errors.New("no answer")
		hasty, cancel := context.WithTimeout(t.Context(), pause/2)
		defer cancel()
		if _, err := m.Measure(hasty, d.running); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a caller that left got %v", err)
		}
		if tasks, err := m.Measure(t.Context(), d.running); !errors.Is(err, d.err) || len(tasks) != 1 || measure(t, m, "a").CPU != half || d.samples != 2 {
			t.Errorf("%+v, %v, after %d samples", tasks, err, d.samples)
		}
	})
}

func TestNomadGetsTheSumAndTheNamesOfWhatIsMeasured(t *testing.T) {
	alloc := Alloc{map[string]Task{
		"a": {driver.Usage{Measured: driver.MeasuredRSS | driver.MeasuredCPU, RSS: 1}, half, time.Unix(0, 5)},
		"b": {driver.Usage{Measured: driver.MeasuredRSS | driver.MeasuredPeakMemory | driver.MeasuredThrottling, RSS: 2, PeakMemory: 7, ThrottledTime: 9}, half, time.Unix(0, 6)},
	}}
	for only, want := range map[string]string{
		"":  "2 6 &{3 0 0 0 7 0 0 [RSS Max Usage]} &{20 80 2000 0 9 100 [System Mode User Mode Percent Throttled Periods Throttled Time]}",
		"a": "1 5 &{1 0 0 0 0 0 0 [RSS]} &{10 40 1000 0 0 50 [System Mode User Mode Percent]}",
		"c": "0 0 &{0 0 0 0 0 0 0 []} &{0 0 0 0 0 0 []}",
	} {
		stats := alloc.Nomad(only)
		if got := fmt.Sprint(len(stats.Tasks), stats.Timestamp, stats.ResourceUsage.MemoryStats, stats.ResourceUsage.CpuStats); got != want {
			t.Errorf("task %q:\n got %s\nwant %s", only, got, want)
		}
	}
}
