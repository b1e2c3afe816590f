package troupe_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/fingerprint"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/sim"
)

// metered is a driver whose tasks use as many bytes as the number of their run.
type metered struct{ deaf }

func (metered) Usage(_ context.Context, ids []driver.ID) (map[driver.ID]driver.Usage, error) {
	found := map[driver.ID]driver.Usage{}
	for _, id := range ids {
		found[id] = driver.Usage{Measured: driver.MeasuredRSS, RSS: uint64(id.Run)}
	}
	return found, nil
}

func TestAnEmbeddersDriverMayMeasureItsTasks(t *testing.T) {
	t.Parallel()
	newDeaf := func() deaf { return deaf{instant{configs: make(chan string, 1)}, make(chan struct{})} }
	r := newRig(t, troupe.Config{Drivers: map[string]driver.Driver{"metered": metered{newDeaf()}, "plain": newDeaf()}})
	for name, want := range map[string]int{"metered": 1, "plain": 0} {
		id := troupe.AllocID(name)
		must(r.Place(r.ctx, parse(fmt.Sprintf("job %q {\n%s\n}", name, task(name, `word = "w"`, `kill_timeout = "1ms"`))), troupe.Placement{ID: id}))
		r.running(troupe.TaskRef{Alloc: id}, 1)
		if got := must(r.Usage(r.ctx, id)).Tasks; len(got) != want || got["t"].RSS != uint64(want) {
			t.Errorf("%s: %+v", name, got)
		}
	}
	fails(t, errOf(r.Usage(r.ctx, "nope")), troupe.ErrNotFound, `"nope"`)
}

func TestTheHostIsMeasured(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{})
	host, attributes := must(r.HostUsage(r.ctx)), r.Info().Attributes
	for name, got := range map[string]any{
		"memory.totalbytes": host.Memory.Used + host.Memory.Available, "unique.storage.bytestotal": host.AllocDisk.Size, "unique.storage.volume": host.AllocDisk.Device,
	} {
		if fmt.Sprint(got) != attributes[name] {
			t.Errorf("%s is %s, and %v was measured", name, attributes[name], got)
		}
	}
	for _, id := range fingerprint.Cores() {
		if !slices.ContainsFunc(host.Cores, func(c troupe.CoreUsage) bool { return c.ID == int(id) && c.UserTime+c.IdleTime > 0 }) {
			t.Errorf("core %d is not in %+v", id, host.Cores)
		}
	}
	sum := host.CPU.Percent
	for _, core := range host.Cores {
		sum += core.IdlePercent
	}
	if sum < 99 || sum > float64(100*len(host.Cores)+1) || host.Uptime < time.Second {
		t.Errorf("%+v", host)
	}

	simulated := sim.New(sim.Config{})
	fails(t, errOf(simulated.HostUsage(r.ctx)), errors.ErrUnsupported, "simulated")
	fails(t, errOf(simulated.Usage(r.ctx, "a")), errors.ErrUnsupported, "simulated")
	r.ok(simulated.Close(r.ctx, troupe.StopTasks))
}

func TestATaskIsPinnedToItsCores(t *testing.T) {
	t.Parallel()
	var cores []int
	for _, id := range fingerprint.Cores() {
		cores = append(cores, int(id))
	}
	core := cores[len(cores)-1]
	const report = `echo "[$NOMAD_CPU_CORES]" $(grep Cpus_allowed_list /proc/self/status)`
	_, free, _ := strings.Cut(string(must(os.ReadFile("/proc/self/status"))), "Cpus_allowed_list:")
	free = strings.Fields(free)[0]
	for _, name := range []string{"raw_exec", "exec"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testenv.Require(t, name == "raw_exec" || os.Geteuid() == 0, "root")
			r := newRig(t, troupe.Config{})
			place := func(id troupe.AllocID, cores ...int) troupe.TaskRef {
				job := parse(strings.Replace(script{id: "j", run: report + "; exec sleep 600"}.text(), "raw_exec", name, 1))
				must(r.Place(r.ctx, job, troupe.Placement{ID: id, Cores: map[string][]int{"t": cores}}))
				return troupe.TaskRef{Alloc: id}
			}
			pinned, want := place("pinned", core), fmt.Sprintf("[%d] Cpus_allowed_list: %[1]d\n", core)
			r.running(pinned, 1)
			r.prints(pinned, want)
			var out strings.Builder
			if must(r.Exec(r.ctx, pinned, driver.Command{Args: []string{"sh", "-c", report}, Stdout: &out})); out.String() != want {
				t.Errorf("a command says %q, want %q", &out, want)
			}
			r.prints(r.running(place("free"), 1).Task, "[] Cpus_allowed_list: "+free+"\n")
			r.prints(r.running(place("all", cores...), 1).Task, "["+free+"] Cpus_allowed_list: "+free+"\n")
			if alloc := r.finished(place("absent", core, 5000).Alloc); !strings.Contains(fmt.Sprint(alloc.Tasks), "has no core 5000") {
				t.Errorf("%+v", alloc.Tasks)
			}
		})
	}
}
