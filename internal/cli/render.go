package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/agent/config"
	"github.com/troupe/troupe/internal/cli/client"
	"github.com/troupe/troupe/internal/cli/console"
	"github.com/troupe/troupe/jobspec"
)

func (a *app) render() *cobra.Command {
	command := &cobra.Command{
		Use:   "render FILE",
		Short: "Print what a job's templates render to",
		Long: `Renders against the live Consul and Vault, and runs nothing. It exits 0 only if every
template is complete, and otherwise says what is missing. The output holds whatever
secrets the templates read.

It needs no agent, and is configured as one is. With the flag --data-dir or --address,
that agent renders in its place, with its own settings, variables and services.

A cluster's variables and services cannot be previewed, so a joined agent refuses.
Without those flags, if the settings or their data directory are a joined node's,
a template that reads the cluster is reported as incomplete.`,
		Args: argCount(1, 1),
	}
	reader, r := a.jobReader(command), a.remote(command).withJSON()
	config.AddFlags(command.Flags(), "data-dir", "dev-consul", "http", "http-cert", "http-key", "http-insecure", "servers", "intro-token-file")
	command.RunE = func(command *cobra.Command, paths []string) error {
		files, err := reader.readValid(paths)
		if err != nil {
			return err
		}
		var previews []troupe.Preview
		if r.dataDir == "" && r.address == "" {
			previews, err = a.preview(command, files[0])
		} else if err = r.connect(); err == nil {
			previews, err = client.Call[[]troupe.Preview](command.Context(), r.Client, http.MethodPut, api.PathPreview, nil, withJob{files[0].Job})
		}
		if err != nil {
			return err
		}
		if r.json {
			err = a.printJSON(append([]troupe.Preview{}, previews...))
		} else {
			err = a.printPreviews(previews)
		}
		if err == nil && slices.ContainsFunc(previews, func(p troupe.Preview) bool { return renderProblem(p) != "" }) {
			return exitError{code: exitFailed}
		}
		return err
	}
	return command
}

// preview renders on a temporary node.
func (a *app) preview(command *cobra.Command, file *jobspec.File) (previews []troupe.Preview, err error) {
	config, err := config.Load(command.Flags(), a.env, a.stdin)
	if err != nil {
		return nil, err
	}
	if a.joins(config) { // With a task API, a preview reports what it would read there as missing.
		config.Node.TaskAPI = http.NotFoundHandler()
		config.Node.IdentityFunc = func(context.Context, troupe.IdentityRequest) (string, time.Time, error) {
			return "", time.Time{}, errors.ErrUnsupported
		}
	}
	// Only the holder of the token sees the output, and no task runs.
	config.Node.Consul.TemplateToken = cmp.Or(config.Node.Consul.TemplateToken, config.Node.Consul.Token)
	stop, _, release := a.signalContexts(command.Context())
	defer release()
	dir, remove, err := agent.TempDir()
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, remove()) }()
	config.Node.DataDir, config.Node.DisableJournal, config.Node.Cluster = dir, true, troupe.ClusterConfig{}
	config.Node.Logger = a.logger(config).Level(max(config.LogLevel, zerolog.WarnLevel))
	node, err := troupe.Open(stop, config.Node)
	if err != nil {
		return nil, err
	}
	previews, err = node.Preview(stop, file)
	return previews, errors.Join(err, node.Close(context.WithoutCancel(stop), troupe.StopTasks))
}

// joins reports whether the agent that has these settings is a client of a cluster.
func (a *app) joins(cfg config.Config) bool {
	usual, _ := config.DefaultDataDir(os.Geteuid(), a.env)
	dir := cmp.Or(cfg.Node.DataDir, usual)
	return cfg.Clustered || dir != "" && troupe.HasJoined(dir)
}

func renderProblem(p troupe.Preview) string {
	if p.Error == "" && len(p.Missing) > 0 {
		return "missing " + strings.Join(p.Missing, "; ")
	}
	return p.Error
}

func (a *app) printPreviews(previews []troupe.Preview) error {
	if len(previews) == 0 {
		a.err.Linef(console.Plain, "The job has no templates.")
	}
	for _, p := range previews {
		title := fmt.Sprintf("==> %s/%s %s", p.Group, p.Task, p.Destination)
		if renderProblem(p) != "" {
			a.out.Linef(console.Red, "%s: %s", title, renderProblem(p))
			continue
		}
		a.out.Linef(console.Bold, "%s", title)
		if err := a.out.Copy(strings.NewReader(strings.TrimSuffix(p.Text, "\n") + "\n")); err != nil {
			return err
		}
	}
	return nil
}
