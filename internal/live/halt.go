package live

import (
	"cmp"
	"context"
	"errors"

	"github.com/google/uuid"

	"github.com/troupe/troupe/internal/engine/backend"
	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/world/host"
	"github.com/troupe/troupe/internal/world/tokens"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
)

// Halt stops every task of a data directory without starting the actors.
func Halt(ctx context.Context, config Config) error {
	n, err := newNode(config)
	if err != nil {
		return err
	}
	found, err := inspectStore(n.config.DataDir) // Its lock keeps a node from starting meanwhile.
	if err != nil {
		return err
	}
	defer found.Close()

	stored, last := found.IDs()
	n.info.ID, n.secrets = cmp.Or(last, stored, n.info.ID, uuid.NewString()), secret.New(nil)
	if err := n.stopAllTasks(ctx); err != nil {
		return errors.Join(err, n.closeParts(ctx, command.LeaveTasks))
	}
	return n.closeParts(ctx, command.SuspendTasks)
}

func (n *Node) stopAllTasks(ctx context.Context) error {
	if err := n.makeHost(host.Config{Tokens: new(tokens.Store)}); err != nil {
		return backend.WithKind(backend.ErrInvalid, err)
	}
	allocs, err := n.keeper.Allocs(ctx)
	if err != nil {
		return err
	}
	return n.host.StopRuns(ctx, allocs, func(effect.RunRef) bool { return true })
}
