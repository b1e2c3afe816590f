package cli

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/internal/agent"
	"github.com/troupe/troupe/internal/agent/config"
	"github.com/troupe/troupe/internal/cli/client"
)

// remote is a command that talks to an agent.
type remote struct {
	*app
	*client.Client // once it has connected
	command        *cobra.Command

	dataDir, address, tokenFile, caFile string
	namespace, task                     string
}

// remote gives a command the flags that choose the agent.
func (a *app) remote(command *cobra.Command) *remote {
	r := &remote{app: a, command: command}
	flags := command.Flags()
	flags.StringVar(&r.dataDir, "data-dir", "", "reach the agent of this data `DIR`")
	flags.StringVar(&r.address, "address", "", "reach the agent at this `URL` or HOST:PORT, with its token")
	flags.StringVar(&r.tokenFile, "token-file", "", "read the token for --address from this `FILE`")
	flags.StringVar(&r.caFile, "ca-file", "", "trust the CA in this PEM `FILE` for --address")
	return r
}

func (r *remote) withJSON() *remote {
	r.jsonFlag(r.command)
	return r
}

// withNames is for a command whose first argument names a job or a part of one.
func (r *remote) withNames() *remote {
	r.command.Flags().StringVar(&r.namespace, "namespace", client.AllNamespaces, "look only in the namespace with this `NAME`")
	r.command.ValidArgsFunction = r.completeJobs
	return r
}

func (r *remote) withTask() *remote {
	r.command.Flags().StringVar(&r.task, "task", "", "only the task with this `NAME`")
	return r
}

type action func(ctx context.Context, args []string) error

// setAction sets the command to connect to the agent and run work, and returns it.
func (r *remote) setAction(work action) *cobra.Command {
	r.command.RunE = func(command *cobra.Command, args []string) error {
		if err := r.connect(); err != nil {
			return err
		}
		return work(command.Context(), args)
	}
	return r.command
}

// connect chooses the agent: by flags, else by the environment, else the one on this machine.
func (r *remote) connect() (err error) {
	address := r.address
	if r.dataDir == "" {
		address = cmp.Or(address, r.env.Get("TROUPE_AGENT"))
	}
	dir := cmp.Or(r.dataDir, r.env.Get("TROUPE_DATA_DIR"))
	if address == "" {
		r.Client = client.Local(r.socket(dir))
		return nil
	}
	token := r.env.Get("TROUPE_TOKEN")
	// Send a data directory's token only if --data-dir names it, never one from the environment.
	if r.tokenFile == "" && r.dataDir != "" {
		r.tokenFile = filepath.Join(r.dataDir, agent.TokenName)
	}
	if r.tokenFile != "" {
		if token, err = config.ReadToken(r.tokenFile); err != nil {
			return err
		}
	}
	r.Client, err = client.Remote(address, token, cmp.Or(r.caFile, r.env.Get("TROUPE_CA_FILE")))
	return err
}

// socket returns the agent's socket in dir. Without a dir, it is that of the user's own agent
// if that exists, else root's.
func (r *remote) socket(dir string) string {
	if dir != "" {
		return filepath.Join(dir, agent.SocketName)
	}
	own, _ := config.DefaultDataDir(os.Geteuid(), r.env)
	sockets := []string{r.socket(cmp.Or(own, config.SystemDataDir)), r.socket(config.SystemDataDir)}
	return sockets[max(0, slices.IndexFunc(sockets, func(socket string) bool {
		_, err := os.Stat(socket)
		return err == nil
	}))]
}

// find resolves a name for a command that only reads, so a prefix of a job's name will do.
func (r *remote) find(ctx context.Context, name string) (client.Target, error) {
	return r.Find(ctx, client.Lookup{Name: name, Namespace: r.namespace, Task: r.task, JobPrefix: true})
}

// findExact resolves a name for a command that changes something.
func (r *remote) findExact(ctx context.Context, name string) (client.Target, error) {
	return r.Find(ctx, client.Lookup{Name: name, Namespace: r.namespace, Task: r.task})
}

// findJob is findExact for a command that applies to whole jobs.
func (r *remote) findJob(ctx context.Context, name string) (client.Target, error) {
	target, err := r.findExact(ctx, name)
	if err == nil && !target.Whole() {
		err = usageError("%s is a part of job %q, and %s takes a whole job", target, target.Job.Key, r.command.Name())
	}
	return target, err
}

// onTarget makes the action of a command whose first argument is a name, which find resolves.
func onTarget(find func(context.Context, string) (client.Target, error), work func(context.Context, client.Target) error) action {
	return func(ctx context.Context, args []string) error {
		target, err := find(ctx, args[0])
		if err != nil {
			return err
		}
		return work(ctx, target)
	}
}

func (r *remote) completeJobs(command *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	if len(args) == 0 && r.connect() == nil {
		ctx, cancel := context.WithTimeout(command.Context(), 2*time.Second)
		defer cancel()
		jobs, _ := r.Jobs(ctx, r.namespace)
		for _, job := range jobs {
			names = append(names, job.Key.String())
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
