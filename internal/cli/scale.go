package cli

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/spf13/cobra"
)

func (a *app) scale() *cobra.Command {
	m := a.remote(&cobra.Command{
		Use:   "scale JOB [GROUP] COUNT",
		Short: "Change the number of a group's replicas",
		Long: `Makes a new version of the job, and restarts no replica. The count must be within the
group's scaling block, if it has one. A job with one group needs no GROUP. It waits
as "runtime run" does, which sets the file's count again unless it has --preserve-counts.`,
		Example: "  runtime scale web 5",
		Args:    argCount(2, 3),
	}).withNames().monitor()
	return m.setAction(func(ctx context.Context, args []string) error {
		count, err := strconv.ParseInt(args[len(args)-1], 10, 64)
		if err != nil || count < 0 {
			return usageError("%q is not a count; give a whole number from 0 up", args[len(args)-1])
		}
		target, err := m.findJob(ctx, args[0])
		if err != nil {
			return err
		}
		var groups []string
		for _, group := range target.Job.Groups {
			groups = append(groups, group.Name)
		}
		switch {
		case len(args) == 2 && len(groups) != 1:
			return usageError("job %q has several groups; name one of %q before the count", target.Job.Key, groups)
		case len(args) == 3 && !slices.Contains(groups, args[1]):
			return exitError{exitNotFound, fmt.Errorf("job %q has no group %q, only %q", target.Job.Key, args[1], groups)}
		case len(args) == 3:
			groups = args[1:2]
		}
		request := nomad.ScalingRequest{Count: &count, Target: map[string]string{"Group": groups[0]}, Message: "runtime scale"}
		return m.newVersion(ctx, target.Job.Key, "/scale", request)
	})
}
