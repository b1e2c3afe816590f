package calls

import (
	"net/http"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/taskio"
	"github.com/troupe/troupe/internal/world/nomad/acl"
	"github.com/troupe/troupe/messages"
)

type execRequest struct {
	AllocRequest
	Task string
	Cmd  []string
	Tty  bool
	// An Action of the job takes the place of Cmd. Servers pass on only its name.
	Action, JobID string
}

func execInTask(c *call, r execRequest) error {
	session := taskio.NewSession(func(message api.ExecStreamingOutput) error { return c.sendJSON(message) })
	c.read(func() error {
		return session.Receive(func() (api.ExecStreamingInput, error) {
			var message struct {
				Stdin   *api.ExecStreamingIOOperation
				TtySize *api.TerminalSize
			}
			err := c.receive(&message)
			return api.ExecStreamingInput{Stdin: message.Stdin, TTYSize: message.TtySize}, err
		})
	})
	return session.Run(r.Cmd, r.Tty, func(command driver.Command) (code int, err error) {
		if command.Args, err = c.allowExec(r); err != nil {
			return 0, err
		}
		defer c.keepAlive()()
		return c.Node.Exec(c.ctx, messages.TaskRef{Alloc: r.AllocID, Name: r.Task}, command)
	})
}

// allowExec returns the command to run, if the caller may run it.
func (c *call) allowExec(r execRequest) (args []string, err error) {
	a, err := c.allowAlloc(r.AllocRequest, acl.Exec)
	defer func() { // The arguments may hold secrets.
		c.Log.Info().Str("alloc", string(r.AllocID)).Str("task", r.Task).Str("by", a.rights.Holder).AnErr("refused", err).Msg("exec through a Nomad server")
	}()
	if err != nil {
		return nil, err
	}
	task, err := a.task(r.Task)
	if err != nil {
		return nil, err
	}
	// Servers do not know a driver's isolation, so this is checked nowhere else.
	if !c.Node.Info().Drivers[task.Driver].Isolated {
		if err := a.require(acl.NodeExec); err != nil {
			return nil, err
		}
	}
	switch {
	case r.JobID != "" && r.JobID != a.Placement.Job.ID:
		return nil, taskio.Errorf(http.StatusBadRequest, "allocation %s is not of job %.80q", a.ID.Short(), r.JobID)
	case !task.Phase.Alive():
		return nil, taskio.Errorf(http.StatusNotFound, "task %q is not running: its phase is %s", r.Task, task.Phase)
	case r.Action == "":
		return r.Cmd, nil
	}
	return c.Node.ActionCommand(c.ctx, task.Task, r.Action)
}
