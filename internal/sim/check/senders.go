package check

import (
	"slices"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
)

// checkSender comes before the step's statuses are recorded, so it knows the job as the command found it.
func (c *Checker) checkSender(in loop.Input, outputs []loop.Output) {
	var sender command.Origin
	cmd, isCommand := in.Message.(command.Command)
	if isCommand {
		sender = cmd.Sender()
	}
	refused := false
	for _, out := range outputs {
		switch v := out.Value.(type) {
		case messages.Event:
			if v.By != sender.By {
				c.Fail("senders", "the event %q is by %q, in a step by %q", v.Text, v.By, sender.By)
			}
		case command.Reply:
			refused = refused || v.Request == in.Request && !v.Fault.OK()
		}
	}
	if _, stops := cmd.(command.StopJob); !sender.Confined || stops || refused {
		return
	}
	specs := []*messages.Job{c.job(cmd.Target()).status.Job}
	for _, out := range outputs {
		if status, ok := out.Value.(messages.JobStatus); ok && status.Key == cmd.Target() {
			specs = append(specs, status.Job)
		}
	}
	for _, spec := range specs {
		if spec != nil && slices.ContainsFunc(spec.Groups, func(g messages.Group) bool {
			return slices.ContainsFunc(g.Tasks, func(t messages.Task) bool { return t.Driver == "raw_exec" })
		}) {
			c.Fail("senders", "a confined sender's %T is carried out on job %s, which has a raw_exec task", cmd, spec.Key)
		}
	}
}
