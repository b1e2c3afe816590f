package live

import (
	"cmp"
	"context"
	"io"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/internal/world/template"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
)

// Exec runs a command inside a task, and kills it when ctx ends or the node stops. It
// returns driver.ErrNotFound if the task is not running.
func (n *Node) Exec(ctx context.Context, task messages.TaskStatus, cmd driver.Command) (int, error) {
	if !task.Phase.Alive() {
		return 0, driver.ErrNotFound
	}
	cmd.Stdout, cmd.Stderr = cmp.Or(cmd.Stdout, io.Discard), cmp.Or(cmd.Stderr, io.Discard)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(n.loop.Context(), cancel)()
	code, err := n.host.Exec(ctx, effect.RunRef{Task: task.Task, Run: task.Run, Driver: task.Driver}, cmd)
	if err != nil && n.loop.Context().Err() != nil {
		return 0, command.ErrClosed
	}
	return code, err
}

// CheckOutput returns a check's latest output, redacted.
func (n *Node) CheckOutput(alloc messages.AllocID, id string) string {
	return n.services.CheckOutput(alloc, id)
}

// Preview renders a task's templates without writing them.
func (n *Node) Preview(ctx context.Context, scope taskenv.Scope) []template.Previewed {
	if len(scope.Task.Templates)+len(scope.Task.Secrets) == 0 {
		return nil
	}
	return n.templates.Preview(ctx, scope.Render(), scope.Task.Secrets...)
}
