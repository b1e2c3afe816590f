package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/troupe/troupe/internal/agent"
	"github.com/troupe/troupe/internal/agent/config"
	"github.com/troupe/troupe/internal/cli/foreground"
	"github.com/troupe/troupe/internal/sys/logqueue"
)

func (a *app) up() *cobra.Command {
	command := &cobra.Command{
		Use:   "up FILE...",
		Short: "Run jobs in the foreground, with no daemon",
		Long: `Shows the jobs' events and their tasks' output: stdout behind "|", stderr behind "!".

Ctrl-C, SIGTERM or SIGHUP stops everything in order, and a second signal kills what
still runs. up also ends once every job is dead or cannot be placed. It exits 0 after
an orderly stop, but for a run of batch jobs alone only if all have succeeded. A batch
job that fails is first retried by its restart and reschedule blocks, or their defaults.

With --log-format json, each event and line of output is one JSON object on stdout.

The data directory is a temporary one unless one is given. A given one keeps the
journal and the logs, and lets the other commands reach the run. The next up on
it runs its jobs afresh, with their sticky data. It removes the earlier allocations
of a job that has none.`,
		Example: "  runtime up --dev-consul examples/greeter.nomad.hcl",
		Args:    argCount(1, anyNumber),
	}
	reader := a.jobReader(command)
	config.AddFlags(command.Flags(), "servers", "intro-token-file")
	command.RunE = func(command *cobra.Command, paths []string) error {
		files, err := reader.readAll(paths)
		if err != nil {
			return err
		}
		config, err := config.Load(command.Flags(), a.env, a.stdin)
		if err != nil {
			return err
		}
		if len(config.Node.Cluster.Servers) > 0 {
			return errors.New("up runs job files on a lone node, and cluster.servers is set; use runtime agent to join a cluster")
		}
		a.queueStderr(config)
		stop, force, release := a.signalContexts(command.Context())
		defer release()
		return a.logFinalError(config, foreground.Run(stop, force, config, files, a.out, a.err))
	}
	return command
}

func (a *app) agent() *cobra.Command {
	command := &cobra.Command{
		Use:   "agent",
		Short: "Run the daemon",
		Long: `Runs the jobs that are submitted to its API, which is on a unix socket in the data
directory. With --servers it is a client of a Nomad cluster instead, and runs what the
servers assign. Flags override the environment, which overrides the config file.

SIGTERM or Ctrl-C ends the agent and leaves its tasks running. The next agent on
the data directory adopts them. Under systemd, a shutdown of the machine stops the
tasks in order, and the next agent starts them again.`,
		Example: "  runtime agent --config /etc/troupe/agent.hcl\n  runtime agent --servers 10.0.0.1,10.0.0.2,10.0.0.3",
		Args:    argCount(0, 0),
	}
	return a.asDaemon(command, func(ctx context.Context, config config.Config) error {
		if err := config.CheckServers(); err != nil {
			return err
		}
		return agent.Run(ctx, config, a.env.Get("NOTIFY_SOCKET"), a.logger(config))
	})
}

func (a *app) suspend() *cobra.Command {
	command := &cobra.Command{
		Use:   "suspend",
		Short: "Stop the tasks of a stopped agent, until the next agent starts",
		Long: `Give it the agent's settings. Tasks stop in order, each with its
kill_signal and kill_timeout, and the next agent starts them again. It is for a machine that
shuts down. SIGTERM or Ctrl-C kills what still runs.`,
		Example: "  runtime suspend --config /etc/troupe/agent.hcl",
		Args:    argCount(0, 0),
	}
	return a.asDaemon(command, func(ctx context.Context, config config.Config) error {
		return agent.Suspend(ctx, config, a.logger(config))
	})
}

// asDaemon gives a command the agent's settings, log and signals.
func (a *app) asDaemon(command *cobra.Command, run func(context.Context, config.Config) error) *cobra.Command {
	config.AddFlags(command.Flags())
	command.RunE = func(command *cobra.Command, _ []string) error {
		cfg, err := config.Load(command.Flags(), a.env, a.stdin)
		if err == nil && cfg.Node.DataDir == "" {
			cfg.Node.DataDir, err = config.DefaultDataDir(os.Geteuid(), a.env)
		}
		if err != nil {
			return err
		}
		a.queueStderr(cfg)
		ctx, release := signal.NotifyContext(command.Context(), os.Interrupt, syscall.SIGTERM)
		defer release()
		catchSignals(syscall.SIGHUP, syscall.SIGPIPE)
		return a.logFinalError(cfg, run(ctx, cfg))
	}
	return command
}

// queueStderr buffers stderr, so that the node is not blocked if nobody reads it.
func (a *app) queueStderr(config config.Config) {
	config.LogLevel = min(config.LogLevel, zerolog.WarnLevel) // Dropped lines are always reported.
	a.errQueue = logqueue.New(a.err, a.logger(config))
	a.err = a.err.Through(a.errQueue)
}

// logFinalError logs the final error if the log is JSON, so that every line of stderr is JSON.
func (a *app) logFinalError(config config.Config, err error) error {
	if err == nil || !config.LogJSON {
		return err
	}
	log := a.logger(config)
	log.Error().Msg(err.Error())
	return exitError{code: exitFailed}
}

func (a *app) logger(config config.Config) zerolog.Logger {
	var to io.Writer = a.err
	if !config.LogJSON {
		to = a.err.LogWriter()
	}
	return zerolog.New(to).Level(config.LogLevel).With().Timestamp().Logger()
}
