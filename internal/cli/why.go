package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/internal/agent/explain"
	"github.com/troupe/troupe/internal/cli/client"
	"github.com/troupe/troupe/internal/cli/console"
)

func (a *app) why() *cobra.Command {
	r := a.remote(&cobra.Command{
		Use:   "why NAME",
		Short: "Explain what a task waits for, or why it restarted",
		Long: `Says what holds up a job and each of its tasks: missing data, a halted
rollout, a group that does not fit. For a task that has restarted, it gives the
chain of causes.`,
		Args: argCount(1, 1),
	}).withNames().withTask().withJSON()
	return r.setAction(onTarget(r.find, func(ctx context.Context, target client.Target) error {
		defer r.printHealthWarnings(ctx)
		findings := explain.WhyPart(target.Job, target.Current(), target.Task, time.Now())
		return r.show(findings, func() { printFindings(r.out, findings) })
	}))
}

func printFindings(to *console.Console, findings []explain.Finding) {
	for _, f := range findings {
		to.Linef(console.Bold, "%s %s", f.Subject, f.State)
		for _, detail := range f.Details {
			to.Linef(console.Plain, "  %s", detail)
		}
		if len(f.Restart) > 0 {
			to.Linef(console.Plain, "  what led to its last restart, at %s:", console.Clock(f.RestartedAt))
		}
		for i, cause := range f.Restart {
			to.Linef(console.Plain, "    %d. %s", i+1, cause)
		}
	}
}
