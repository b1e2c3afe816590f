package keeper

import (
	"path/filepath"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/proctab"
	"github.com/troupe/troupe/internal/world/keeper/cgroup"
)

type oomWatcher = cgroup.OOMWatcher

// WatchOOM implements [driver.OOMWatcher]. Like Usage, it works with a keeper of any release.
func (r Runs) WatchOOM(id driver.ID, report func(driver.OOM)) (stop func()) {
	t := r.client.trailOf(id)
	return r.client.oom.Watch(t.group.Accounts(), t.main, report)
}

// trailOf returns an empty trail for a run that it cannot find. It reads every record only if the
// run's own has another name, as when an earlier agent had another path for the directory.
func (c *Client) trailOf(id driver.ID) trail {
	for _, each := range c.all() {
		path := filepath.Join(each.dir, recordsDir, keyOf(each.dir, id)+runSuffix)
		if record, err := readRecord[struct {
			Main  proctab.ID
			Group cgroup.Group
		}](path); err == nil {
			return trail{main: record.Main, group: record.Group}
		}
	}
	known, _ := c.trailsOf([]driver.ID{id})
	return known[id]
}
