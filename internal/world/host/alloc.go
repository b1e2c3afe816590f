package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/world/bridge"
	"github.com/troupe/troupe/internal/world/keeper"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// unusedListTimeout bounds listing the runs of a driver that is not known to have any.
const unusedListTimeout = 2 * time.Second

func (w *World) isolatedDir() string { return filepath.Join(w.config.Dir, "netns-none") }

func (w *World) isolatedPath(id messages.AllocID) string {
	return filepath.Join(w.isolatedDir(), string(id))
}

// netns returns the path of an allocation's network namespace, or "" if it has none.
func (w *World) netns(id messages.AllocID) string {
	for _, path := range []string{w.bridge.NetnsPath(string(id)), w.isolatedPath(id)} {
		if exists(path) {
			return path
		}
	}
	return ""
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func (w *World) makeDirs(id messages.AllocID) error {
	dir := w.dirs.Alloc(id)
	createdHere := !dir.Exists()
	if err := dir.Prepare(); err != nil {
		return err
	}
	if createdHere {
		w.update(id, func(state *allocState) { state.createdHere = true })
	}
	return nil
}

func (w *World) inheritData(e effect.InheritData) error {
	if err := w.makeDirs(e.Alloc); err != nil {
		return err
	}
	for _, old := range e.From {
		if err := w.dirs.Alloc(e.Alloc).Inherit(w.dirs.Alloc(old)); err != nil {
			return fmt.Errorf("move the sticky disk of allocation %s: %w", old.Short(), err)
		}
	}
	return nil
}

func (w *World) prepareAlloc(e effect.PrepareAlloc) (address string, err error) {
	if err := w.makeDirs(e.Alloc); err != nil {
		return "", err
	}
	switch {
	case e.Network.Bridge:
		return w.joinBridge(e)
	case e.Network.Isolated:
		err := bridge.MakeLoopbackNetns(w.isolatedPath(e.Alloc))
		if errors.Is(err, fs.ErrPermission) || errors.Is(err, errors.ErrUnsupported) {
			err = driver.Fatal(fmt.Errorf(`network mode "none" needs an agent that runs as root on Linux: %w`, err))
		}
		return "", err
	}
	return "", nil
}

func (w *World) joinBridge(e effect.PrepareAlloc) (address string, err error) {
	if err := bridge.Available(); err != nil {
		return "", driver.Fatal(err)
	}
	ip, err := w.bridge.Setup(string(e.Alloc), portMaps(e))
	if err != nil {
		return "", err
	}
	return ip.String(), nil
}

// Release carries out ReleaseAlloc. It removes the runs first, so the ports, the network
// and the logs stay for as long as a run may be left.
func (w *World) Release(ctx context.Context, id messages.AllocID) error {
	if err := w.removeRuns(ctx, id); err != nil {
		return err
	}
	if err := w.config.Keeper.Release(ctx, id); err != nil {
		return err
	}
	w.mu.Lock()
	state := w.allocs[id]
	delete(w.allocs, id)
	maps.DeleteFunc(w.checks, func(_ string, c checkOutput) bool { return c.alloc == id })
	w.mu.Unlock()
	if state != nil {
		state.closeSockets()
	}
	w.deleteSecrets(func(alloc messages.AllocID) bool { return alloc == id })
	if w.config.OnRelease != nil {
		w.config.OnRelease(id)
	}
	if err := w.dirs.Alloc(id).Release(); err != nil {
		return err
	}
	err := errors.Join(w.unlinkSocket(id, effect.HTTPSocket), w.unlinkSocket(id, effect.GRPCSocket))
	// Listing the bridge is costly, so it is skipped if possible. After a restart, links can exist without the namespace's file.
	if exists(w.bridge.NetnsPath(string(id))) || state == nil || !state.createdHere {
		err = errors.Join(err, w.leaveBridge(id))
	}
	if err = errors.Join(err, bridge.RemoveNetns(w.isolatedPath(id))); err == nil {
		w.ports.release(id)
	}
	return err
}

// deleteSecrets does not fail, since a full disk must not keep an allocation from being released.
func (w *World) deleteSecrets(match func(messages.AllocID) bool) {
	if err := w.config.Tokens.Blocks.DeleteAllocs(match); err != nil {
		w.config.Logger.Warn().Err(err).Msg("cannot delete the secrets of an allocation that has ended; that is tried again later")
	}
}

func (w *World) leaveBridge(id messages.AllocID) error {
	bridged, err := w.bridge.List()
	if slices.Contains(bridged, string(id)) {
		return w.bridge.Teardown(string(id))
	}
	return err
}

func (w *World) removeAlloc(ctx context.Context, id messages.AllocID) error {
	if err := w.Release(ctx, id); err != nil {
		return err
	}
	if err := w.dirs.Alloc(id).Remove(); err != nil {
		return err
	}
	return w.dirs.Sync() // The store forgets it next. If a power cut brought it back, the store would seem to be lost.
}

// removeRuns asks each driver. One that cannot answer is a fault only if the
// allocation is known to have used it.
func (w *World) removeRuns(ctx context.Context, id messages.AllocID) error {
	tasks, err := w.config.Keeper.Tasks(ctx, id)
	if err != nil {
		return err
	}
	var createdHere bool
	w.ifKnown(id, func(state *allocState) { createdHere = state.createdHere })
	for name, d := range w.config.Drivers {
		used := slices.ContainsFunc(tasks, func(t keeper.Task) bool { return t.Driver == name })
		if createdHere && !used {
			continue
		}
		runs, listErr := listRuns(ctx, d, id, used)
		if listErr != nil {
			err = errors.Join(err, fmt.Errorf("list the %s driver's runs: %w", name, listErr))
		}
		for _, run := range runs {
			if run.Alloc == string(id) {
				err = errors.Join(err, d.Remove(ctx, run))
			}
		}
	}
	return err
}

// listRuns returns at least the runs of an allocation, or all runs if id is empty.
func listRuns(ctx context.Context, d driver.Driver, id messages.AllocID, used bool) ([]driver.ID, error) {
	list := d.List
	if lister, ok := d.(driver.AllocLister); ok && id != "" {
		list = func(ctx context.Context) ([]driver.ID, error) { return lister.ListAlloc(ctx, string(id)) }
	}
	if used {
		return list(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, unusedListTimeout)
	defer cancel()
	runs, _ := list(ctx)
	return runs, nil
}

// listAllocs needs no answer from the drivers, because the keeper has a record of every
// task that has run until its allocation is released.
func (w *World) listAllocs(ctx context.Context) ([]messages.AllocID, error) {
	ids, dirErr := w.dirs.List()
	kept, keeperErr := w.config.Keeper.Allocs(ctx)
	bridged, bridgeErr := w.bridge.List()
	for _, id := range bridged {
		ids = append(ids, messages.AllocID(id))
	}
	isolated, isolatedErr := os.ReadDir(w.isolatedDir())
	for _, entry := range isolated {
		ids = append(ids, messages.AllocID(entry.Name()))
	}
	for _, d := range w.config.Drivers {
		runs, _ := listRuns(ctx, d, "", false)
		for _, run := range runs {
			ids = append(ids, messages.AllocID(run.Alloc))
		}
	}
	ids = append(ids, kept...)
	slices.Sort(ids)
	return slices.Compact(ids), errors.Join(dirErr, keeperErr, bridgeErr, allocdir.IgnoreNotExist(isolatedErr))
}
