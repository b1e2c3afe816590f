package api

import (
	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe"
)

// Action is an entry of /v1/job/ID/actions.
type Action struct {
	nomad.Action
	TaskGroupName, TaskName string
}

func listActions(c *call, job troupe.Job) error {
	shown, err := c.jobVersion(job, job.Versions[0].Number, job.Job)
	if err != nil {
		return err
	}
	actions := []Action{}
	for _, group := range shown.TaskGroups {
		for _, task := range group.Tasks {
			for _, action := range task.Actions {
				actions = append(actions, Action{*action, *group.Name, task.Name})
			}
		}
	}
	return c.respond(filtered(c, actions))
}

// runAction is exec with a command that the job has named. Nomad's CLI also sends an empty command, which is ignored.
func runAction(c *call, job troupe.Job) error {
	id, name := troupe.AllocID(c.query.Get("allocID")), c.query.Get("action")
	if id == "" || name == "" {
		return badRequest("the parameters allocID and action are required")
	}
	alloc, err := c.node.Alloc(c.ctx, id)
	if err != nil || alloc.Job.Key != job.Key {
		return notFound("job %q has no allocation %.80q", job.Key, id)
	}
	task, err := c.node.Task(c.ctx, troupe.TaskRef{Alloc: id, Name: c.query.Get("task")})
	if err != nil {
		return err
	}
	args, err := c.node.ActionCommand(c.ctx, task.Task, name)
	if err != nil {
		return err
	}
	return c.serveExec(task, args)
}
