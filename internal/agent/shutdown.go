package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/config"
	"github.com/troupe/troupe/internal/world/keeper"
	"github.com/troupe/troupe/messages"
)

const (
	// systemctlTimeout bounds asking systemd for its state.
	systemctlTimeout = 10 * time.Second
	// stopMargin is what a shutdown allows beyond the times that jobs ask for.
	stopMargin = time.Minute
)

// Suspend stops the tasks that an agent has left running, and keeps their jobs for the next
// agent. If no task runs it does not open the node, since that would start some.
func Suspend(ctx context.Context, cfg config.Config, log zerolog.Logger) error {
	if keeper.Idle(filepath.Join(cfg.Node.DataDir, keeper.DirName)) {
		log.Info().Str("data_dir", cfg.Node.DataDir).Msg("no task is running")
		return nil
	}
	cfg.HTTP, cfg.Node.StartAfresh = config.HTTP{}, false
	a, err := Start(ctx, cfg, log)
	switch {
	case errors.Is(err, troupe.ErrStateLost), errors.Is(err, troupe.ErrWrongMode):
		found, _, _ := strings.Cut(err.Error(), "\n") // The other lines are advice for starting an agent.
		log.Warn().Msg(found + ", so the tasks are stopped without their jobs' settings")
		ctx, cancel := context.WithTimeout(ctx, stopMargin)
		defer cancel()
		cfg.Node.Logger = log
		return troupe.Halt(ctx, cfg.Node)
	case errors.Is(err, troupe.ErrConflict):
		return fmt.Errorf("stop the agent first: %w", err)
	case err != nil:
		return err
	}
	return a.suspend(ctx, "")
}

// suspend gives the tasks all the time that their jobs ask for, and has systemd wait as long.
func (a *Agent) suspend(ctx context.Context, notifySocket string) error {
	allocs, _ := a.Node.Allocs(ctx, troupe.AllocFilter{}) // Close reports a node that has failed.
	limit := longestStop(allocs) + stopMargin
	notify(notifySocket, fmt.Sprint("EXTEND_TIMEOUT_USEC=", (limit+stopMargin).Microseconds()), a.log)
	a.log.Info().Stringer("limit", limit).Msg("stopping the tasks; the next agent starts them again")
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return a.Close(ctx, troupe.SuspendTasks)
}

// longestStop returns how long the slowest allocation may take to stop, if its tasks stop one after another.
func longestStop(allocs []troupe.Alloc) (longest time.Duration) {
	const maxTerm = 24 * time.Hour // for each term, so that no sum overflows
	for _, alloc := range allocs {
		if alloc.State.Final() || alloc.Job == nil {
			continue
		}
		group := cmp.Or(alloc.Job.Group(alloc.Placement.Group), new(messages.Group))
		total := min(group.ShutdownDelay, maxTerm)
		for _, task := range group.Tasks {
			total += min(task.ShutdownDelay, maxTerm) + min(task.KillTimeout, maxTerm)
		}
		longest = max(longest, total)
	}
	return longest
}

// shuttingDown asks systemd, which sends the same signal for a restart and for a reboot.
func shuttingDown(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, systemctlTimeout)
	defer cancel()
	state, _ := exec.CommandContext(ctx, "systemctl", "is-system-running").Output() // It exits non-zero in every state but "running".
	return strings.TrimSpace(string(state)) == "stopping"
}
