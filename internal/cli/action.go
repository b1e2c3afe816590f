package cli

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/cli/client"
	"github.com/troupe/troupe/internal/cli/console"
	"github.com/troupe/troupe/internal/text/suggest"
)

func (a *app) action() *cobra.Command {
	r := a.remote(&cobra.Command{
		Use:   "action NAME [ACTION]",
		Short: "Run an action that a task defines, or list them",
		Long: `Runs the command of an action block as "runtime exec" would, and exits with its exit
code. Of several replicas it takes the first that runs, unless NAME is an allocation.`,
		Example: "  runtime action web\n  runtime action web flush-cache",
		Args:    argCount(1, 2),
	}).withNames().withTask().withJSON()
	session := r.session()
	return r.setAction(func(ctx context.Context, args []string) error {
		target, err := r.findExact(ctx, args[0])
		if err != nil {
			return err
		}
		actions, err := r.actionsOf(ctx, target)
		if err != nil {
			return err
		}
		if len(args) == 1 {
			return r.show(actions, func() { r.printActions(target, actions) })
		}
		name, names := args[1], []string{}
		for _, action := range actions {
			names = append(names, action.Name)
		}
		if !slices.Contains(names, name) {
			return exitError{exitNotFound, fmt.Errorf("%s has no action %q%s", target, name, suggest.Hint(name, names))}
		}
		task, err := oneTask(target, func(group, task string) bool {
			return slices.ContainsFunc(actions, func(a api.Action) bool { return a.Name == name && a.TaskGroupName == group && a.TaskName == task })
		})
		if err != nil {
			return err
		}
		return session(ctx, func(ctx context.Context, command driver.Command) (int, error) {
			return r.RunAction(ctx, target.Job.Key, task, name, command)
		})
	})
}

// actionsOf lists the actions that the job's current version gives a target's tasks.
func (r *remote) actionsOf(ctx context.Context, target client.Target) ([]api.Action, error) {
	key := target.Job.Key
	actions, err := client.Call[[]api.Action](ctx, r.Client, http.MethodGet, client.JobPath(key, "/actions"), client.In(key.Namespace), nil)
	return slices.DeleteFunc(actions, func(action api.Action) bool {
		inGroup := func(a api.Alloc) bool { return a.Group == action.TaskGroupName }
		return target.Task != "" && target.Task != action.TaskName || !target.Whole() && !slices.ContainsFunc(target.Current(), inGroup)
	}), err
}

func (r *remote) printActions(target client.Target, actions []api.Action) {
	if len(actions) == 0 {
		r.out.Linef(console.Plain, "%s has no actions.", target)
		return
	}
	rows := [][]string{{"ACTION", "TASK", "COMMAND"}}
	for _, a := range actions {
		rows = append(rows, []string{a.Name, taskKind(target.Job.Key, a.TaskGroupName, a.TaskName), strings.Join(append([]string{a.Command}, a.Args...), " ")})
	}
	r.out.Table(rows)
}

// taskKind is the name that the replicas of a task share.
func taskKind(job troupe.JobKey, group, task string) string {
	return fmt.Sprintf("%s.%s/%s", job, group, task)
}
