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

// remote is a command that speaks to an agent.
type remote struct {
	*app
	*client.Client // once it has connected
	command        *cobra.Command

	dataDir, address, tokenFile, caFile string
	namespace, task                     string
	json                                bool
}

// remote gives a command the flags that choose the agent.
func (a *app) remote(command *cobra.Command) *remote {
	r := &remote{app: a, command: command}
	flags := command.Flags()
	flags.StringVar(&r.dataDir, "data-dir", "", "reach the agent of this data `DIR`")
	flags.StringVar(&r.address, "address", "", "reach the agent at this `URL` or HOST:PORT, with its token")
	flags.StringVar(&r.tokenFile, "token-file", "", "read the token for --address from this `FILE`")
	flags.StringVar(&r.caFile, "ca-file", "", "trust the PEM authority in this `FILE` for --address")
	return r
}

func (r *remote) withJSON() *remote {
	r.command.Flags().BoolVar(&r.json, "json", false, "print JSON")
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

// does finishes the command with its work.
func (r *remote) does(work func(ctx context.Context, args []string) error) *cobra.Command {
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
	// Only a directory that is named beside the address gives up its token to it.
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

// socket is that in dir or, without one, that of the user's own agent, else of root's.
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

// look resolves a name for a command that only reads.
func (r *remote) look(ctx context.Context, name string) (client.Target, error) {
	return r.Find(ctx, client.Lookup{Name: name, Namespace: r.namespace, Task: r.task, JobPrefix: true})
}

// pick resolves a name for a command that changes something.
func (r *remote) pick(ctx context.Context, name string) (client.Target, error) {
	return r.Find(ctx, client.Lookup{Name: name, Namespace: r.namespace, Task: r.task})
}

// pickJob is pick for a command that applies to whole jobs.
func (r *remote) pickJob(ctx context.Context, name string) (client.Target, error) {
	target, err := r.pick(ctx, name)
	if err == nil && !target.Whole() {
		err = usageError("%s is a part of job %q, and %s takes a whole job", target, target.Job.Key, r.command.Name())
	}
	return target, err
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
