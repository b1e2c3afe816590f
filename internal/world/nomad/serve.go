package nomad

import (
	"context"

	"github.com/troupe/troupe/internal/world/nomad/acl"
	"github.com/troupe/troupe/internal/world/nomad/calls"
	"github.com/troupe/troupe/internal/world/nomad/rpc"
	"github.com/troupe/troupe/messages"
)

// newCalls makes what answers the servers' calls.
func (w *World) newCalls() *calls.Server {
	tokens := acl.Resolver{Region: w.config.Node.Region, Call: func(ctx context.Context, method string, argument, result any) error {
		return w.call(ctx, callTimeout, method, argument, result)
	}}
	return calls.New(calls.Config{Node: w.node, Rights: tokens.Resolve, Action: w.action, Log: w.config.Log})
}

// action reads an action's command from the servers' copy of the job, as specs have no actions.
func (w *World) action(ctx context.Context, ref messages.TaskRef, name string) ([]string, error) {
	allocs, err := w.getAllocs(ctx, []messages.AllocID{ref.Alloc}, 0)
	if err != nil || len(allocs) == 0 {
		return nil, err
	}
	var job struct {
		TaskGroups []struct {
			Name  string
			Tasks []struct {
				Name    string
				Actions []struct {
					Name, Command string
					Args          []string
				}
			}
		}
	}
	err = rpc.Unmarshal(allocs[0].Job, &job)
	for _, group := range job.TaskGroups {
		for _, task := range group.Tasks {
			for _, action := range task.Actions {
				if group.Name == allocs[0].TaskGroup && task.Name == ref.Name && action.Name == name {
					return append([]string{action.Command}, action.Args...), err
				}
			}
		}
	}
	return nil, err
}
