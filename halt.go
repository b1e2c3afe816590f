package troupe

import (
	"context"
	"path/filepath"

	"github.com/troupe/troupe/internal/engine/request"
	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/world/host"
	"github.com/troupe/troupe/internal/world/keeper"
	"github.com/troupe/troupe/messages/effect"
)

// Halt stops every task of a data directory without opening a node, for a machine that shuts
// down while [Open] gives [ErrStateLost]. It knows no jobs, so each task gets its driver's
// stop signal, and is killed after 10 seconds. The state file and the allocations' directories
// stay as they are. A directory that a node has gives [ErrConflict].
func Halt(ctx context.Context, config Config) error {
	config, machine, err := config.prepared(ctx)
	if err != nil {
		return err
	}
	found, err := inspectStore(config.DataDir) // Its lock keeps a node from starting meanwhile.
	if err != nil {
		return err
	}
	defer found.Close()

	n := &Node{config: config, info: config.describe(found.NodeID(), machine)}
	w := &n.world
	w.keeper = keeper.NewClient(filepath.Join(config.DataDir, keeperDir), config.Logger)
	defer w.keeper.Close()
	if err := n.makeDrivers(); err != nil {
		return request.Sorted(ErrInvalid, err)
	}
	w.host, err = host.New(host.Config{Node: n.info, Dir: filepath.Join(config.DataDir, hostDir), Keeper: w.keeper, Drivers: w.drivers, Secrets: secret.New(nil)})
	if err != nil {
		return err
	}
	defer w.host.Close()
	held, err := w.keeper.Allocs(ctx)
	if err != nil {
		return err
	}
	var allocs []AllocID
	for _, id := range held {
		allocs = append(allocs, AllocID(id))
	}
	grace, cancel := context.WithTimeout(ctx, unknownKillTimeout)
	defer cancel()
	if err := w.host.StopRuns(ctx, grace, allocs, func(effect.RunRef) bool { return true }); err != nil {
		return err
	}
	if err := w.releaseTasks(ctx); err != nil {
		return err
	}
	if pid, _ := w.keeper.PID(ctx); pid != 0 {
		w.keeper.Close()
		awaitExit(ctx, pid)
	}
	return nil
}
