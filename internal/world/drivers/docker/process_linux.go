package docker

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/proctab"
	"github.com/troupe/troupe/internal/world/keeper/cgroup"
)

// mainProcess is the record by which a container's end is seen without the engine.
type mainProcess struct {
	proctab.ID
	Table     processTable
	Run       driver.ID
	Container string // its id
}

// processTable identifies the table in which a PID has its meaning: one PID namespace, in one boot.
type processTable struct {
	Boot string
	Init proctab.ID
}

// ownTable fails if /proc hides other users' processes, which would look as if they had ended.
func ownTable() (processTable, error) {
	boot, bootErr := proctab.BootID()
	first, err := proctab.Read(1)
	return processTable{boot, first.ID}, errors.Join(bootErr, err)
}

// noteProcess records a running container's main process, if this process can see it. The PID is
// of the engine's namespace, or even its machine, so it counts only if its cgroup names the container.
func (d *Driver) noteProcess(id driver.ID, c containerInfo) {
	table, tableErr := ownTable()
	process, err := proctab.Read(c.State.Pid)
	groups, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", c.State.Pid))
	if tableErr != nil || err != nil || !strings.Contains(string(groups), c.ID) || process.Check() != nil {
		return
	}
	// It is of no use after a reboot, so it needs no sync. Without it, the engine alone tells of the end.
	text, _ := json.Marshal(mainProcess{process.ID, table, id, c.ID})
	_ = os.WriteFile(d.processPath(id), text, 0o600)
}

// processOf returns what noteProcess has recorded, if that still has a meaning.
func (d *Driver) processOf(id driver.ID) (process mainProcess, known bool) {
	text, _ := os.ReadFile(d.processPath(id))
	table, err := ownTable()
	known = err == nil && json.Unmarshal(text, &process) == nil && process.Table == table
	return process, known
}

// processEnded reports whether a run's main process is known to have ended.
func (d *Driver) processEnded(id driver.ID) bool {
	process, known := d.processOf(id)
	return known && errors.Is(process.Check(), proctab.ErrGone)
}

// WatchOOM implements [driver.OOMWatcher], for a container whose processes this one can see. It asks the
// kernel, as the engine neither counts kills nor says whether the main process was the victim.
func (d *Driver) WatchOOM(id driver.ID, report func(driver.OOM)) (stop func()) {
	process, known := d.processOf(id)
	if !known || process.Container == "" {
		return func() {}
	}
	return d.cgroups.oom.Watch(cgroup.ReadMounts().AccountsOf(process.PID, process.Container), process.ID, report)
}
