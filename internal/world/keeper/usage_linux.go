package keeper

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/proctab"
	"github.com/troupe/troupe/internal/world/keeper/cgroup"
)

// trail is the part of a run's record that leads to its processes.
type trail struct {
	main  proctab.ID
	group cgroup.Group
	mark  proctab.Mark
}

// trails saves reading every record for each measurement.
type trails struct {
	mu    sync.Mutex
	known map[driver.ID]trail // never changed, only replaced
}

// trailsOf returns the trails of at least those runs, as far as they are running.
func (c *Client) trailsOf(ids []driver.ID) (map[driver.ID]trail, error) {
	c.trails.mu.Lock()
	defer c.trails.mu.Unlock()
	if slices.ContainsFunc(ids, func(id driver.ID) bool { return c.trails.known[id].main.PID == 0 }) {
		tasks, err := c.recordedRuns()
		if err != nil {
			return nil, err
		}
		c.trails.known = map[driver.ID]trail{}
		for _, runs := range tasks {
			for _, r := range runs {
				c.trails.known[r.ID] = trail{r.Main, r.Group, r.Mark}
			}
		}
	}
	return c.trails.known, nil
}

// Usage implements [driver.Meter]. It reads the keepers' records and asks the kernel, so it
// works with a keeper of any release. It scans /proc once at most.
func (r Runs) Usage(ctx context.Context, ids []driver.ID) (map[driver.ID]driver.Usage, error) {
	known, err := r.client.trailsOf(ids)
	if err != nil {
		return nil, err
	}
	// While a keeper starts a process, it is in that run's v1 group or has its mark.
	var keepers []int
	for _, each := range r.client.all() {
		if pid, err := each.PID(ctx); err == nil {
			keepers = append(keepers, pid)
		}
	}
	isKeeper := func(p proctab.Process) bool { return slices.Contains(keepers, p.PID) }
	scan := sync.OnceValues(func() (map[proctab.ID][]proctab.Process, error) {
		table, err := new(proctab.Scanner).Scan()
		return families(slices.DeleteFunc(table, isKeeper), known), err
	})
	found, failure := make(map[driver.ID]driver.Usage, len(ids)), error(nil)
	for _, id := range ids {
		t := known[id]
		usage, err := t.usage(func() ([]proctab.Process, error) {
			if t.group == (cgroup.Group{}) {
				byMain, err := scan()
				return byMain[t.main], err
			}
			members, err := membersOf(t.group)
			return slices.DeleteFunc(members, isKeeper), err
		})
		if err == nil {
			found[id] = usage
		} else if !errors.Is(err, proctab.ErrGone) {
			failure = cmp.Or(failure, err)
		}
	}
	return found, failure
}

// usage takes from the run's group what that counts, and the rest from its processes.
func (t trail) usage(processes func() ([]proctab.Process, error)) (driver.Usage, error) {
	u, err := t.group.Accounts().Usage()
	if hasCPU, hasMemory := u.Measured.Has(driver.MeasuredCPU), u.Measured.Has(driver.MeasuredRSS); err == nil && (!hasCPU || !hasMemory) {
		var members []proctab.Process
		members, err = processes()
		if !hasCPU {
			addTimes(&u, members)
		}
		if !hasMemory && err == nil {
			err = addMemory(&u, members)
		}
	}
	return u, cmp.Or(t.main.Check(), err) // If it still runs, nothing above was read from the remains of a run.
}

func addTimes(u *driver.Usage, members []proctab.Process) {
	u.Measured |= driver.MeasuredCPU
	for _, p := range members {
		u.UserTime += p.UserTime
		u.SystemTime += p.SystemTime
	}
}

func addMemory(u *driver.Usage, members []proctab.Process) error {
	u.Measured |= driver.MeasuredRSS | driver.MeasuredSwap | driver.MeasuredMemory
	for _, p := range members {
		resident, swapped, err := p.Memory()
		if err != nil && !errors.Is(err, proctab.ErrGone) {
			return err
		}
		u.RSS, u.Memory, u.Swap = u.RSS+resident, u.Memory+resident, u.Swap+swapped
	}
	return nil
}

// families is run.processes for all runs that have no group, in one pass. The key is a run's main process.
func families(table proctab.Table, runs map[driver.ID]trail) map[proctab.ID][]proctab.Process {
	byPID, byMark, bySession := map[int]proctab.Process{}, map[proctab.Mark]proctab.ID{}, map[int]proctab.ID{}
	for _, p := range table {
		byPID[p.PID] = p
	}
	for _, t := range runs {
		if main, runs := byPID[t.main.PID]; runs && main.ID == t.main {
			byMark[t.mark], bySession[main.PID] = t.main, t.main
		}
	}
	delete(byMark, 0)
	members := map[proctab.ID][]proctab.Process{}
	for _, p := range table {
		// The bound is for a loop of parents, which a PID that was reused during the scan can make.
		for ancestor, steps := p, 0; ancestor.PID != 0 && steps < len(table); ancestor, steps = byPID[ancestor.Parent], steps+1 {
			if main := cmp.Or(byMark[ancestor.Mark], bySession[ancestor.Session]); main.PID != 0 {
				members[main] = append(members[main], p)
				break
			}
		}
	}
	return members
}
