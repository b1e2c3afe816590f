package live

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/google/uuid"

	consulactor "github.com/troupe/troupe/actors/consul"
	nodeactor "github.com/troupe/troupe/actors/node"
	"github.com/troupe/troupe/internal/engine/backend"
	"github.com/troupe/troupe/internal/state/store"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/world/keeper"
	"github.com/troupe/troupe/messages/effect"
)

// The names in a data directory.
const (
	storeFile = "state.db"
	nodeFile  = "node.json" // the store's record of the node's id
	// clusterFile has the credentials of a joined node, and marks its directory as that.
	clusterFile = "cluster.json"
	allocsDir   = "alloc"
	hostDir     = "host"
	// setAsideDir has a directory for each fresh start that had to move something away.
	setAsideDir = "set-aside"
)

func (n *Node) allocs() allocdir.Dir { return allocdir.Dir(n.info.AllocDir) }

// refuseNomads refuses a directory of Nomad's own agent, whose allocations would count as ones without a record.
func refuseNomads(dir string) error {
	has := func(names ...string) bool {
		return slices.ContainsFunc(names, func(name string) bool {
			_, err := os.Lstat(filepath.Join(dir, name))
			return err == nil
		})
	}
	nomads := has("client", "server") && has(allocsDir, "client/client-id", "client/state.db", "server/raft")
	if !nomads || has(storeFile, nodeFile) {
		return nil
	}
	return backend.WithKind(backend.ErrInvalid, fmt.Errorf("the data directory %s is Nomad's, by its client/ or server/, and Troupe cannot share it or take it over\n"+
		"Nothing has been changed. Name another one with --data-dir (data_dir)", dir))
}

// freshStart is what Config.StartAfresh has left to do once the store is open.
type freshStart struct {
	nodeactor.Unknown
	dir     string          // where things are moved
	records []effect.Record // the store's, for the loop to boot from
}

func inspectStore(dataDir string) (*store.Inspection, error) {
	found, err := store.Inspect(filepath.Join(dataDir, storeFile))
	if errors.Is(err, store.ErrLocked) {
		err = backend.WithKind(backend.ErrConflict, err)
	}
	return found, err
}

// openStore opens the state file if it matches the allocations on disk. If it refuses the
// data directory, it changes nothing.
func (n *Node) openStore() (fresh freshStart, err error) {
	c := &n.config
	allocs := n.allocs()
	found, err := inspectStore(c.DataDir)
	if err != nil {
		return fresh, err
	}
	defer found.Close()
	if err := refuseHalfRestored(c.DataDir); err != nil {
		return fresh, err
	}
	ids, err := allocs.List()
	held, heldErr := keeper.RecordedAllocs(filepath.Join(c.DataDir, keeper.DirName))
	if err := errors.Join(err, heldErr); err != nil {
		return fresh, fmt.Errorf("list the allocations: %w", err)
	}
	ids = slices.Compact(slices.Sorted(slices.Values(append(ids, held...))))
	fresh.Unknown = nodeactor.Compare(found.Records(), ids, allocs.Runs(ids))
	fresh.dir = filepath.Join(c.DataDir, setAsideDir, time.Now().UTC().Format("20060102T150405.000Z"))
	unusable := found.Damage != nil || found.Foreign && fresh.Any()

	if (unusable || fresh.Any()) && !c.StartAfresh {
		return fresh, backend.WithKind(backend.ErrStateLost, stateLostError(c.DataDir, found, fresh.Unknown))
	}
	if err := n.checkConfig(found, unusable); err != nil {
		return fresh, backend.WithKind(backend.ErrInvalid, err)
	}
	found.NewID, _ = uuid.Parse(c.Node.ID) // validated, or empty
	if unusable {
		if err := found.MoveTo(fresh.dir); err != nil {
			return fresh, err
		}
		c.Logger.Warn().Str("to", fresh.dir).Msg("starting afresh: moved the state file aside")
		fresh.Unknown = nodeactor.Unknown{Allocs: ids}
	}
	if n.store, err = found.Open(consulactor.UsedKey); err == nil && n.store.Recreated() && !unusable {
		c.Logger.Warn().Msg("the state file is missing, so the node starts with no jobs or variables")
	}
	fresh.records = found.Records()
	return fresh, err
}

// checkConfig refuses a config that names another node than the directory's, or that lacks the driver of a
// task which may be running: the node could neither watch nor stop that task, and would replace it.
func (n *Node) checkConfig(found *store.Inspection, discarded bool) error {
	stored, last := found.IDs()
	records := found.Records()
	if discarded {
		stored, records = "", nil
	}
	if want, have := n.config.Node.ID, cmp.Or(stored, last); want != "" && have != "" && want != have {
		return fmt.Errorf("the data directory %s belongs to node %s, and node_id (Config.NodeID) is %s; change or remove node_id, or use another data directory",
			n.config.DataDir, have, want)
	}
	var details []string
	for _, task := range nodeactor.WithoutDriver(records, n.info.Drivers) {
		details = append(details, fmt.Sprintf("  task %q of job %q, in allocation %s, needs the driver %q", task.Name, task.Job, task.Alloc, task.Driver))
	}
	if len(details) == 0 {
		return nil
	}
	return listError("Config.Drivers lacks the driver of a task that has not finished", details,
		"Nothing has been changed, and tasks that run go on.",
		"Open the node with the driver. To do without it, stop its jobs first.")
}

// listError has a line for the problem, for each of the first details, and for each piece of advice.
func listError(problem string, details []string, advice ...string) error {
	if shown := 10; len(details) > shown {
		details = append(details[:shown], fmt.Sprintf("  and %d more", len(details)-shown))
	}
	return errors.New(strings.Join(slices.Concat([]string{problem}, details, advice), "\n"))
}

// stateLostError says what was found, and what the operator can do.
func stateLostError(dataDir string, found *store.Inspection, unknown nodeactor.Unknown) error {
	path, aside := filepath.Join(dataDir, storeFile), filepath.Join(dataDir, setAsideDir)
	what, keeps := "is older than the allocations", "keeps the jobs that the file has"
	const withNone = "moves the file aside too, and starts with no jobs or variables"
	switch {
	case found.Damage != nil:
		what, keeps = fmt.Sprintf("cannot be used: %v", found.Damage), withNone
	case found.Missing:
		what, keeps = "is missing", "starts with no jobs or variables"
	case found.Foreign:
		what, keeps = "is that of another node", withNone
	}
	var details []string
	for _, id := range unknown.Allocs {
		details = append(details, fmt.Sprintf("  no record of the allocation in %s", filepath.Join(dataDir, allocsDir, string(id))))
	}
	for _, run := range unknown.Runs {
		details = append(details, fmt.Sprintf("  task %q of allocation %s has had run %d, and the file knows of %d", run.Task.Name, run.Task.Alloc, run.Latest, run.Known))
	}
	return listError(fmt.Sprintf("the state file %s %s", path, what), details,
		"Nothing has been changed, and tasks that run go on.",
		"Put the latest state file back, or restore it from a backup that knows these allocations.",
		fmt.Sprintf("Or start once with --start-afresh (Config.StartAfresh). That stops the tasks that have no record, "+
			"moves the directories that have none to %s, where nothing deletes them, and %s.", aside, keeps))
}

// startAfresh stops and moves away what the store does not know, before the actors start. It
// removes the evidence of the mismatch last, so that after an interruption the directory is still refused.
func (n *Node) startAfresh(ctx context.Context, fresh freshStart) error {
	if !fresh.Any() {
		return nil
	}
	allocs, affected := n.allocs(), slices.Clone(fresh.Allocs)
	for _, run := range fresh.Runs {
		affected = append(affected, run.Task.Alloc)
	}
	if err := n.host.StopRuns(ctx, affected, fresh.Has); err != nil {
		return fmt.Errorf("starting afresh: stop the tasks that have no record: %w", err)
	}
	for _, run := range fresh.Runs {
		if err := allocs.Task(run.Task).ClearRun(); err != nil {
			return fmt.Errorf("starting afresh: %w", err)
		}
		n.config.Logger.Warn().Str("alloc", run.Task.Alloc.Short()).Str("task", run.Task.Name).Msg("starting afresh: ended the runs that have no record; the task keeps its files")
	}
	for _, id := range fresh.Allocs {
		if err := n.host.Release(ctx, id); err != nil {
			return fmt.Errorf("starting afresh: release allocation %s: %w", id, err)
		}
		if !allocs.Alloc(id).Exists() { // Only the keeper knew of it.
			continue
		}
		err := allocs.Alloc(id).MoveTo(fresh.dir)
		if errors.Is(err, syscall.EXDEV) { // The allocations have a file system of their own.
			fresh.dir = filepath.Join(n.info.AllocDir, setAsideDir+"."+filepath.Base(fresh.dir))
			err = allocs.Alloc(id).MoveTo(fresh.dir)
		}
		if err != nil {
			return fmt.Errorf("starting afresh: move allocation %s aside: %w", id, err)
		}
		n.config.Logger.Warn().Str("to", filepath.Join(fresh.dir, string(id))).Msg("starting afresh: moved an allocation that has no record aside")
	}
	return nil
}
