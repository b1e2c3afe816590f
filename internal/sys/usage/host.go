package usage

import (
	"cmp"
	"context"
	"slices"
)

// HostMeter measures the machine.
type HostMeter struct {
	AllocDir string
	CoreMHz  float64

	sampler sampler[hostSample]
}

type hostSample struct {
	Host
	rated bool
	err   error
}

// Measure returns what the machine uses. The result shares its slices with other callers.
func (m *HostMeter) Measure(ctx context.Context) (Host, error) {
	sample, err := m.sampler.get(ctx, func(s hostSample) bool { return s.rated || s.err != nil }, m.take)
	return sample.Host, cmp.Or(err, sample.err)
}

func (m *HostMeter) take(last hostSample) hostSample {
	host, err := readHost(m.AllocDir)
	if err != nil {
		return hostSample{err: err}
	}
	elapsed := host.At.Sub(last.At)
	for i := range host.Cores {
		core := &host.Cores[i]
		j, found := slices.BinarySearchFunc(last.Cores, core.ID, func(c Core, id int) int { return cmp.Compare(c.ID, id) })
		if !found {
			continue
		}
		before := last.Cores[j]
		user, system, idle := max(core.UserTime-before.UserTime, 0), max(core.SystemTime-before.SystemTime, 0), max(core.IdleTime-before.IdleTime, 0)
		all := user + system + idle
		core.CPU, core.IdlePercent = newCPU(percent(user, all), percent(system, all), m.CoreMHz), percent(idle, all)
		host.CPU.add(core.CPU)
	}
	return hostSample{Host: host, rated: elapsed < recentFor}
}
