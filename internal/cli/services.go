package cli

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/messages"
)

// instance is a service of one allocation.
type instance struct {
	Service, Provider, Address string
	Port                       int
	Tags                       []string
	Job                        troupe.JobKey
	Alloc                      troupe.AllocID
	// Checks is the worst of their statuses, and empty if one is not known.
	Checks messages.CheckStatus
}

func (a *app) services() *cobra.Command {
	r := a.remote(&cobra.Command{
		Use:   "services [SERVICE]",
		Short: "List the services of the running tasks",
		Long: `Lists those in Consul and those with provider = "nomad". Consul runs the HTTP, TCP and
gRPC checks of its services, so their status is mostly known only there.`,
		Args: argCount(0, 1),
	}).withNames().withJSON()
	r.command.ValidArgsFunction = cobra.NoFileCompletions
	return r.setAction(func(ctx context.Context, names []string) error {
		allocs, err := r.Allocs(ctx, r.namespace)
		if err != nil {
			return err
		}
		found := slices.DeleteFunc(instances(allocs), func(i instance) bool { return len(names) > 0 && i.Service != names[0] })
		if len(found) == 0 && len(names) > 0 {
			return exitError{exitNotFound, fmt.Errorf("no running task has a service named %q", names[0])}
		}
		defer r.printHealthWarnings(ctx)
		rows := [][]string{{"SERVICE", "PROVIDER", "ADDRESS", "CHECKS", "JOB", "ALLOCATION", "TAGS"}}
		for _, i := range found {
			address := cmp.Or(i.Address, "-")
			if i.Port != 0 {
				address = net.JoinHostPort(i.Address, strconv.Itoa(i.Port))
			}
			rows = append(rows, []string{i.Service, i.Provider, address, cmp.Or(string(i.Checks), "-"), i.Job.String(), i.Alloc.Short(), strings.Join(i.Tags, ",")})
		}
		return r.show(found, func() { r.out.Table(rows) })
	})
}

func instances(allocs []api.Alloc) []instance {
	found := []instance{}
	severity := []messages.CheckStatus{messages.Passing, "", messages.Warning, messages.Critical}
	for _, a := range allocs {
		for _, e := range a.Services.Endpoints {
			i := instance{e.Service.Name, string(e.Service.Provider), e.Address, e.Port, e.Service.Tags, a.Placement.Job, a.ID, ""}
			for n, probe := range e.Probes {
				if status := a.Services.Checks[probe.ID]; n == 0 || slices.Index(severity, status) > slices.Index(severity, i.Checks) {
					i.Checks = status
				}
			}
			found = append(found, i)
		}
	}
	slices.SortStableFunc(found, func(a, b instance) int { return cmp.Compare(a.Service, b.Service) })
	return found
}
