package command

import (
	"fmt"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/internal/mark"
)

// Origin says who has sent a command. Every command embeds it.
type Origin struct {
	mark.IsMessage
	// By names the sender, if the node was told. The events of the command's step get it.
	By string `json:",omitempty"`
	// Confined refuses the command, unless it is a StopJob, for a job that has a task without isolation or could go back to one.
	Confined bool `json:",omitempty"`
}

// Sender implements Command.
func (o Origin) Sender() Origin { return o }

// Refusal says why the sender may not use a job, or is empty.
func (o Origin) Refusal(node *messages.Node, job *messages.Job) string {
	for _, group := range job.Groups {
		for _, task := range group.Tasks {
			if o.Confined && !node.Drivers[task.Driver].Isolated {
				return fmt.Sprintf("task %q of job %q uses the driver %s, which does not isolate it, and %q has not been allowed raw_exec", task.Name, job.Key, task.Driver, o.By)
			}
		}
	}
	return ""
}
