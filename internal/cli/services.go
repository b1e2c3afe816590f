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
	"github.com/troupe/troupe/internal/agent/explain"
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
	// Healthy says that its allocation is, as every other command counts that.
	Healthy bool
	Failing []api.FailingCheck `json:",omitempty"`

	checked bool   // it has checks
	label   string // of its allocation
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
		} else if len(i.Failing) == 0 && (!i.checked || i.Checks == messages.Passing) {
			failing = append(failing, fmt.Sprintf("%s is not healthy; see `runtime why %s`", i.label, i.Job))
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
				Job: a.Placement.Job, Alloc: a.ID, Healthy: a.Healthy(), label: explain.Label(a, ""),
			}
			for _, check := range a.Checks {
				if !slices.ContainsFunc(e.Probes, func(p messages.Probe) bool { return p.ID == check.ID }) {
					continue
				}
				if !i.checked || slices.Index(severity, check.Status) > slices.Index(severity, i.Checks) {
					i.Checks, i.checked = check.Status, true
				}
				if check.Failing() {
					i.Failing = append(i.Failing, api.FailingCheck{Alloc: a.ID, Group: a.Group, Index: a.Index, Check: check})
				}
			}
			if slices.Contains(a.Services.Maintenance, e.ID) {
				i.Checks, i.checked = "maintenance", true
			}
			found = append(found, i)
		}
	}
	slices.SortStableFunc(found, func(a, b instance) int { return cmp.Compare(a.Service, b.Service) })
	return found
}
