package calls

import (
	"fmt"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/sys/taskio"
	"github.com/troupe/troupe/internal/world/nomad/acl"
	"github.com/troupe/troupe/messages"
)

// none is the result of a call that only succeeds or fails.
type none struct{}

func restart(c *call, r struct {
	AllocRequest
	TaskName string
	AllTasks bool
}) (none, error) {
	if _, err := c.allowAlloc(r.AllocRequest, acl.Lifecycle); err != nil {
		return none{}, err
	}
	return none{}, c.Node.RestartTasks(c.ctx, messages.TaskRef{Alloc: r.AllocID, Name: r.TaskName}, r.AllTasks)
}

func signal(c *call, r struct {
	AllocRequest
	Task, Signal string
}) (none, error) {
	if _, err := c.allowAlloc(r.AllocRequest, acl.Lifecycle); err != nil {
		return none{}, err
	}
	return none{}, c.Node.Signal(c.ctx, messages.TaskRef{Alloc: r.AllocID, Name: r.Task}, r.Signal)
}

func listChecks(c *call, r AllocRequest) (result struct{ Results api.AllocCheckStatuses }, err error) {
	a, err := c.allowAlloc(r, acl.ReadJob)
	if err != nil {
		return result, err
	}
	result.Results = taskio.Checks(a.Group, a.Services, func(probe string) string { return c.Node.CheckOutput(a.ID, probe) })
	return result, nil
}

func allocStats(c *call, r struct {
	AllocRequest
	Task string
}) (result struct{ Stats *api.AllocResourceUsage }, err error) {
	if _, err := c.allowAlloc(r.AllocRequest, acl.ReadJob); err != nil {
		return result, err
	}
	used, err := c.Node.Usage(c.ctx, r.AllocID)
	if result.Stats = used.Nomad(r.Task); len(result.Stats.Tasks) > 0 { // One driver's failure does not hide the others' tasks.
		return result, nil
	}
	return result, err
}

func collect(c *call, r AllocRequest) (none, error) {
	switch a, err := c.allowAlloc(r, acl.SubmitJob, acl.Collect); {
	case err != nil:
		return none{}, err
	case !a.State.Final():
		return none{}, fmt.Errorf("allocation %s is %s, and only one that has ended can be collected", a.ID.Short(), a.State)
	}
	return none{}, c.Node.Collect(c.ctx, r.AllocID)
}

func collectAll(c *call, r NodeRequest) (none, error) {
	if err := c.allowNode(r, acl.Write); err != nil {
		return none{}, err
	}
	return none{}, c.Node.Collect(c.ctx, c.Node.Finished()...)
}
