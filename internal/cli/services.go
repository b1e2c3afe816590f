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
	"github.com/troupe/troupe/internal/cli/console"
	"github.com/troupe/troupe/messages"
)

// instance is a service of one allocation.
type instance struct {
	Service, Provider, Address string
	Port                       int
	Tags                       []string
	Job                        troupe.JobKey
	Alloc                      troupe.AllocID
	// Checks is the worst of their statuses, empty if one is not known, and "maintenance" in Consul's maintenance mode.
	Checks messages.CheckStatus
	// Healthy says that its allocation runs, and that none of the service's own checks fails or is unknown.
	Healthy bool
	Failing []api.FailingCheck `json:",omitempty"`

	checked bool // it has checks
}

func (a *app) services() *cobra.Command {
	r := a.remote(&cobra.Command{
		Use:   "services [SERVICE]",
		Short: "List the services of the running tasks",
		Long: `Lists those in Consul and those with provider = "nomad", with how many instances of
each are healthy, and the checks that fail.`,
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
			checks := "-"
			if i.checked {
				checks = cmp.Or(string(i.Checks), "unknown")
			}
			rows = append(rows, []string{i.Service, i.Provider, address, checks, i.Job.String(), i.Alloc.Short(), strings.Join(i.Tags, ",")})
		}
		return r.show(found, func() {
			r.out.Table(rows)
			r.printServiceHealth(found)
		})
	})
}

// printServiceHealth sums up the instances of each service, which are in order.
func (r *remote) printServiceHealth(found []instance) {
	if len(found) > 0 {
		fmt.Fprintln(r.out)
	}
	healthy, count, failing := 0, 0, []string(nil)
	for n, i := range found {
		if count++; i.Healthy {
			healthy++
		}
		failing = append(failing, failingChecks(i.Job, i.Failing, len(i.Failing))...)
		if n+1 < len(found) && found[n+1].Service == i.Service {
			continue
		}
		r.out.Linef(console.Plain, "%s: %d of %d instances are healthy", i.Service, healthy, count)
		for _, line := range failing {
			r.out.Linef(console.Red, "  %s", line)
		}
		healthy, count, failing = 0, 0, nil
	}
}

func instances(allocs []api.Alloc) []instance {
	found := []instance{}
	severity := []messages.CheckStatus{messages.Passing, "", messages.Warning, messages.Critical}
	for _, a := range allocs {
		for _, e := range a.Services.Endpoints {
			i := instance{
				Service: e.Service.Name, Provider: string(e.Service.Provider), Address: e.Address, Port: e.Port, Tags: e.Service.Tags,
				Job: a.Placement.Job, Alloc: a.ID, Healthy: runs(a, e) && a.Services.Trouble == "", checked: len(e.Probes) > 0,
			}
			for n, probe := range e.Probes {
				status := a.Services.Checks[probe.ID]
				if n == 0 || slices.Index(severity, status) > slices.Index(severity, i.Checks) {
					i.Checks = status
				}
				i.Healthy = i.Healthy && status != "" && !probe.Check.Fails(status)
				if check := (troupe.Check{ID: probe.ID, Name: probe.Check.Name, Service: i.Service, Task: e.Task, Status: status, Output: a.Services.Outputs[probe.ID]}); check.Failing() {
					i.Failing = append(i.Failing, api.FailingCheck{Alloc: a.ID, Group: a.Group, Index: a.Index, Check: check})
				}
			}
			if slices.Contains(a.Services.Maintenance, e.ID) {
				i.Checks, i.Healthy, i.checked = "maintenance", false, true
			}
			found = append(found, i)
		}
	}
	slices.SortStableFunc(found, func(a, b instance) int { return cmp.Compare(a.Service, b.Service) })
	return found
}

// runs reports whether what serves an endpoint is known to run: its own task, or else the main tasks of its group.
func runs(a api.Alloc, e troupe.Service) bool {
	unknown := slices.ContainsFunc(a.Tasks, func(t troupe.Task) bool {
		return t.Unknown != "" && (t.Task.Name == e.Task || e.Task == "" && t.Essential)
	})
	return !unknown && (e.Task != "" || a.Running())
}
