package docker

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/world/keeper/cgroup"
)

// statsCalls bounds the requests of one measurement that are open at once.
const statsCalls = 32

// cgroups remembers where the containers that were last measured are counted, and watches those that are waited for.
type cgroups struct {
	mu    sync.Mutex
	known map[driver.ID]cgroup.Accounts // empty for one whose cgroup this process cannot see

	oom cgroup.OOMWatcher
}

// Usage implements [driver.Meter]. It reads a container's cgroup, as an engine can take a second
// to report on one. It asks the engine if the cgroup is hidden, as it is from an agent in a container.
func (d *Driver) Usage(ctx context.Context, ids []driver.ID) (map[driver.ID]driver.Usage, error) {
	accounts, findErr := d.findCgroups(ctx, ids)
	found := make(map[driver.ID]driver.Usage, len(accounts))
	var mu sync.Mutex
	var calls errgroup.Group
	calls.SetLimit(statsCalls)
	for id, own := range accounts {
		calls.Go(func() error {
			usage, err := own.Usage()
			if err != nil || !usage.Measured.Has(driver.MeasuredRSS|driver.MeasuredCPU) {
				usage, err = d.engineUsage(ctx, id)
			}
			mu.Lock()
			defer mu.Unlock()
			if usage.Measured != 0 {
				found[id] = usage
			}
			return err
		})
	}
	err := calls.Wait()
	return found, errors.Join(findErr, err)
}

// findCgroups leaves out the runs that have ended, and with an error those that it has yet to find.
func (d *Driver) findCgroups(ctx context.Context, ids []driver.ID) (_ map[driver.ID]cgroup.Accounts, failure error) {
	d.cgroups.mu.Lock()
	defer d.cgroups.mu.Unlock()
	found, mounts := make(map[driver.ID]cgroup.Accounts, len(ids)), sync.OnceValue(cgroup.ReadMounts)
	for _, id := range ids {
		if accounts, ok := d.cgroups.known[id]; ok {
			found[id] = accounts
		} else if failure == nil {
			if c, err := d.inspect(ctx, id); err == nil && c.State.Running {
				found[id] = mounts().AccountsOf(c.State.Pid, c.ID)
			} else if !errors.Is(err, driver.ErrNotFound) {
				failure = err
			}
		}
	}
	d.cgroups.known = found
	return found, failure
}

// engineUsage returns no measures for a run that has ended.
func (d *Driver) engineUsage(ctx context.Context, id driver.ID) (driver.Usage, error) {
	var stats struct {
		Memory struct {
			Usage uint64
			Peak  uint64            `json:"max_usage"`
			Stats map[string]uint64 // memory.stat, of either version
		} `json:"memory_stats"`
		CPU struct {
			Usage struct {
				Total  time.Duration `json:"total_usage"`
				User   time.Duration `json:"usage_in_usermode"`
				System time.Duration `json:"usage_in_kernelmode"`
			} `json:"cpu_usage"`
			Throttling struct {
				Periods uint64        `json:"throttled_periods"`
				Time    time.Duration `json:"throttled_time"`
			} `json:"throttling_data"`
		} `json:"cpu_stats"`
	}
	err := d.engine.call(ctx, http.MethodGet, "/containers/"+d.name(id)+"/stats?stream=false&one-shot=true", nil, &stats)
	if hasStatus(err, http.StatusNotFound, http.StatusConflict) {
		err = nil
	}
	memory, cpu := stats.Memory, stats.CPU
	usage := driver.Usage{
		RSS: memory.Stats["anon"] + memory.Stats["total_rss"], Cache: memory.Stats["file"] + memory.Stats["total_cache"],
		Memory: memory.Usage, PeakMemory: memory.Peak,
		UserTime: cpu.Usage.User, SystemTime: cpu.Usage.System, ThrottledPeriods: cpu.Throttling.Periods, ThrottledTime: cpu.Throttling.Time,
	}
	for measures, known := range map[driver.Measures]bool{
		driver.MeasuredCPU | driver.MeasuredThrottling: cpu.Usage.Total > 0,
		driver.MeasuredRSS | driver.MeasuredCache:      len(memory.Stats) > 0,
		driver.MeasuredMemory:                          memory.Usage > 0,
		driver.MeasuredPeakMemory:                      memory.Peak > 0,
	} {
		if known {
			usage.Measured |= measures
		}
	}
	return usage, err
}
