package docker

import (
	"context"
	"errors"
	"os"
	"strings"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/allocdir"
)

// The suffixes of a run's files, after its container's name. Both hold JSON with the run's id in Run.
const (
	processSuffix = ".process"
	// releasedSuffix marks a run whose allocation was released while the engine was away.
	releasedSuffix = ".released"
)

var _ driver.AllocLister = (*Driver)(nil)

// ListAlloc lists the runs that an allocation's release must remove. An engine that is away must not
// hold up the allocation's end, and with it its replacement, so the runs are then left to removeReleased.
func (d *Driver) ListAlloc(ctx context.Context, alloc string) ([]driver.ID, error) {
	if !d.engine.absent(ctx) {
		return d.listOnEngine(ctx)
	}
	for _, id := range d.runsWith(processSuffix) {
		if id.Alloc != alloc {
			continue
		}
		if err := os.Rename(d.processPath(id), d.cursorPath(id)+releasedSuffix); allocdir.IgnoreNotExist(err) != nil {
			return nil, driver.NodeTrouble(err)
		}
		// This wakes WatchImages.
		_ = d.withFetched(ctx, func(map[string]*fetchedImage) error { d.saveFetched(); return nil })
	}
	return nil, nil
}

func (d *Driver) removeReleased(ctx context.Context) (err error) {
	for _, id := range d.runsWith(releasedSuffix) {
		err = errors.Join(err, d.Remove(ctx, id))
	}
	return err
}

// runsWith returns the runs that have a file with this suffix.
func (d *Driver) runsWith(suffix string) (ids []driver.ID) {
	entries, _ := os.ReadDir(d.config.StateDir) // It is made for the first run.
	for _, entry := range entries {
		var record struct{ Run driver.ID }
		if strings.HasSuffix(entry.Name(), suffix) && d.readState(entry.Name(), &record) == nil {
			ids = append(ids, record.Run)
		}
	}
	return ids
}

func (d *Driver) processPath(id driver.ID) string { return d.cursorPath(id) + processSuffix }

// removeFiles deletes a run's files. The mark of its release goes last, so that a failure is tried again.
func (d *Driver) removeFiles(id driver.ID) error {
	for _, suffix := range []string{processSuffix, "", releasedSuffix} {
		if err := allocdir.IgnoreNotExist(os.Remove(d.cursorPath(id) + suffix)); err != nil {
			return err
		}
	}
	return nil
}
