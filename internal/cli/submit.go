package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/spf13/cobra"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/cli/client"
	"github.com/troupe/troupe/internal/cli/console"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
)

func (a *app) run() *cobra.Command {
	command := &cobra.Command{
		Use:   "run FILE...",
		Short: "Submit jobs, and show their progress",
		Long: `Waits until a service job is healthy, its canaries are, or a batch job has finished.
It fails, and says why, once an allocation has failed or is unhealthy or a group
does not fit; the agent goes on by the job's own policies. Ctrl-C ends only the wait.`,
		Example: "  runtime run --var image=web:2 web.nomad.hcl",
		Args:    argCount(1, anyNumber),
	}
	reader, m := a.jobReader(command), a.remote(command).monitor()
	preserve := command.Flags().Bool("preserve-counts", false, "keep the counts that the groups have now, as after \"runtime scale\"")
	return m.setAction(func(ctx context.Context, paths []string) error {
		files, err := reader.readValid(paths)
		if err != nil {
			return err
		}
		var receipts []api.Registered
		var errs []error
		for _, file := range files {
			request := nomad.JobRegisterRequest{Job: file.Job, PreserveCounts: *preserve}
			receipt, err := client.Call[api.Registered](ctx, m.Client, http.MethodPut, "/v1/jobs", nil, request)
			if errs = append(errs, err); err == nil {
				a.printWarnings(file, receipt)
				receipts = append(receipts, receipt)
			}
		}
		for _, receipt := range receipts {
			errs = append(errs, m.awaitOutcome(ctx, reportOf(receipt)))
		}
		return errors.Join(errs...)
	})
}

func reportOf(receipt api.Registered) report {
	return report{Job: receipt.Job, Version: receipt.Version, Unchanged: receipt.Unchanged}
}

// printWarnings prefers the warnings of the local file, which have line numbers. It leaves out
// those about consents, since the agent has accepted the job.
func (a *app) printWarnings(file *jobspec.File, receipt api.Registered) {
	own := slices.DeleteFunc(file.Validate(), func(p jobspec.Problem) bool { return p.Consent != "" })
	a.printProblems(own)
	for line := range strings.Lines(receipt.Warnings) {
		if line = strings.TrimSpace(line); !strings.Contains(own.Error(), line) {
			a.err.Linef(console.Yellow, "warning: %s", line)
		}
	}
}

func (a *app) revert() *cobra.Command {
	m := a.remote(&cobra.Command{
		Use:   "revert JOB VERSION",
		Short: "Submit an earlier version of a job again",
		Long:  `"runtime history" lists the versions. It waits as "runtime run" does.`,
		Args:  argCount(2, 2),
	}).withNames().monitor()
	return m.setAction(func(ctx context.Context, args []string) error {
		version, err := strconv.Atoi(args[1])
		if err != nil {
			return usageError("%q is not the number of a version", args[1])
		}
		target, err := m.findJob(ctx, args[0])
		if err != nil {
			return err
		}
		return m.newVersion(ctx, target.Job.Key, "/revert", struct{ JobVersion int }{version})
	})
}

func (a *app) start() *cobra.Command {
	m := a.remote(&cobra.Command{
		Use:   "start JOB",
		Short: "Run a stopped job again",
		Long:  `It runs the job as it was when it stopped, as a new version, and waits as "runtime run" does.`,
		Args:  argCount(1, 1),
	}).withNames().monitor()
	return m.setAction(onTarget(m.findJob, func(ctx context.Context, target client.Target) error {
		job := target.Job
		switch current := job.Versions[0].Number; {
		case job.Stopped:
			return m.newVersion(ctx, job.Key, "/revert", struct{ JobVersion, EnforcePriorVersion int }{current, current})
		case job.State == messages.JobDead:
			return fmt.Errorf("job %q has ended without being stopped; to run it again, use `runtime stop %[1]s` first", job.Key)
		default:
			return m.awaitOutcome(ctx, report{Job: job.Key, Version: current, Unchanged: true})
		}
	}))
}

// newVersion sends a request to a route of a job that makes a version, and waits for the outcome.
func (m *monitor) newVersion(ctx context.Context, key troupe.JobKey, route string, request any) error {
	receipt, err := client.Call[api.Registered](ctx, m.Client, http.MethodPut, client.JobPath(key, route), client.In(key.Namespace), request)
	if err != nil {
		return err
	}
	return m.awaitOutcome(ctx, reportOf(receipt))
}

func (a *app) promote() *cobra.Command {
	m := a.remote(&cobra.Command{
		Use:   "promote JOB",
		Short: "Let a rollout go on past its canaries",
		Long:  `It waits as "runtime run" does.`,
		Args:  argCount(1, 1),
	}).withNames().monitor()
	groups := m.command.Flags().StringArray("group", nil, "promote only the group with this `NAME`; may be repeated")
	return m.setAction(onTarget(m.findJob, func(ctx context.Context, target client.Target) error {
		job := target.Job
		if len(job.Deployments) == 0 || job.Deployments[0].State != messages.DeploymentRunning {
			return fmt.Errorf("job %q has no rollout under way, so there is nothing to promote", job.Key)
		}
		request := nomad.DeploymentPromoteRequest{All: len(*groups) == 0, Groups: *groups}
		if err := m.Do(ctx, http.MethodPut, "/v1/deployment/promote/"+job.Deployments[0].ID, nil, request); err != nil {
			return err
		}
		return m.awaitOutcome(ctx, report{Job: job.Key, Version: job.Deployments[0].Version})
	}))
}

func (a *app) dispatch() *cobra.Command {
	m := a.remote(&cobra.Command{
		Use:     "dispatch JOB [PAYLOAD_FILE]",
		Short:   "Run a parameterized job once, or a periodic one now",
		Long:    `The payload file may be - for standard input. It waits as "runtime run" does.`,
		Example: "  runtime dispatch --meta size=small resize photo.json",
		Args:    argCount(1, 2),
	}).withNames().monitor()
	pairs := m.command.Flags().StringArray("meta", nil, "give the job a meta value, as `NAME=VALUE`; may be repeated")
	return m.setAction(func(ctx context.Context, args []string) error {
		meta, err := assignments(*pairs)
		if err != nil {
			return err
		}
		var payload []byte
		if len(args) == 2 {
			if payload, err = a.readData(args[1], command.MaxPayloadSize); err != nil {
				return err
			}
		}
		target, err := m.findJob(ctx, args[0])
		if err != nil {
			return err
		}
		job, route := target.Job, "/dispatch"
		if job.Periodic && !job.Parameterized && len(meta)+len(payload) == 0 {
			route = "/periodic/force"
		}
		request := nomad.JobDispatchRequest{Meta: meta, Payload: payload}
		child, err := client.Call[nomad.JobDispatchResponse](ctx, m.Client, http.MethodPut, client.JobPath(job.Key, route), client.In(job.Key.Namespace), request)
		if err != nil {
			return err
		}
		return m.awaitOutcome(ctx, report{Job: troupe.JobKey{Namespace: job.Key.Namespace, ID: child.DispatchedJobID}})
	})
}

// assignments reads NAME=VALUE pairs. Its errors quote no value, which may be a secret.
func assignments(pairs []string) (map[string]string, error) {
	values := map[string]string{}
	for i, pair := range pairs {
		name, value, ok := strings.Cut(pair, "=")
		if !ok || name == "" {
			return nil, usageError("item %d is not of the form NAME=VALUE", i+1)
		}
		if _, again := values[name]; again {
			return nil, usageError("%q is given twice", name)
		}
		values[name] = value
	}
	return values, nil
}

// readData reads a file, or standard input, byte for byte.
func (a *app) readData(path string, limit int64) ([]byte, error) {
	from := a.stdin
	if path != stdinArg {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		from = file
	}
	data, err := io.ReadAll(io.LimitReader(from, limit+1))
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("%s has more than the limit of %d bytes", path, limit)
	}
	return data, err
}
