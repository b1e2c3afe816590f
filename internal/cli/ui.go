package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/agent/ui"
	"github.com/troupe/troupe/internal/agent/ui/login"
	"github.com/troupe/troupe/internal/cli/client"
	"github.com/troupe/troupe/internal/cli/console"
)

// pageOpener is the command ui.
type pageOpener struct {
	*remote
	noOpen bool
	listen string
}

func (a *app) ui() *cobra.Command {
	p := &pageOpener{remote: a.remote(&cobra.Command{
		Use:   "ui [NAME]",
		Short: "Open the web page",
		Long: `Prints a link that logs one browser in, and opens it if there is a desktop or
BROWSER is set. With a name, it leads to the page of that job or task.

If the agent has a TCP address, the link leads there. Otherwise, or with --listen,
ui serves the page on a loopback port until it is interrupted.`,
		Example: "  runtime ui web\n  ssh -t -L 4747:127.0.0.1:4747 HOST runtime ui --listen 127.0.0.1:4747",
		Args:    argCount(0, 1),
	}).withNames()}
	p.command.Flags().BoolVar(&p.noOpen, "no-open", false, "only print the link")
	p.command.Flags().StringVar(&p.listen, "listen", "", "serve the page at this loopback `HOST:PORT`")
	return p.setAction(p.run)
}

func (p *pageOpener) run(ctx context.Context, args []string) error {
	if host, _, err := net.SplitHostPort(p.listen); p.listen != "" && (err != nil || !agent.IsLoopback(host)) {
		return usageError("--listen is %q, but must be a loopback address such as 127.0.0.1:4747; for other machines, use an SSH tunnel or the agent's --http", p.listen)
	}
	path := login.Prefix
	if len(args) > 0 {
		target, err := p.find(ctx, args[0])
		if err != nil {
			return err
		}
		path = pagePath(target)
	}
	if p.listen == "" {
		link, err := p.newLink(ctx, "")
		if err != nil {
			return err
		}
		if origin := cmp.Or(p.Origin(), link.Origin); origin != "" {
			p.offer(origin+path, link)
			return nil
		}
	}
	return p.forward(ctx, path)
}

func (p *pageOpener) forward(ctx context.Context, path string) error {
	listener, err := net.Listen("tcp", cmp.Or(p.listen, "127.0.0.1:0"))
	if err != nil {
		return fmt.Errorf("cannot serve the page: %w; choose another address with --listen", err)
	}
	defer listener.Close()
	scope := rand.Text()
	link, err := p.newLink(ctx, scope)
	if err != nil {
		return err
	}
	stop, _, release := p.signalContexts(ctx)
	defer release()
	p.offer("http://"+listener.Addr().String()+path, link)
	p.err.Linef(console.Dim, "The page is served until you press Ctrl-C.")
	base, transport := p.WithoutToken()
	return agent.Forward(stop, listener.(*net.TCPListener), base, transport, scope)
}

func (p *pageOpener) newLink(ctx context.Context, scope string) (api.Link, error) {
	return client.Call[api.Link](ctx, p.Client, http.MethodPut, api.PathLink, nil, api.LinkRequest{Scope: scope})
}

// offer puts the code in the fragment, which a browser sends to no server.
func (p *pageOpener) offer(page string, link api.Link) {
	page += "#link=" + link.Code
	p.out.Linef(console.Plain, "%s", page)
	p.err.Linef(console.Dim, "This link logs one browser in, until %s.", link.Expires.Std().Local().Format(time.TimeOnly))
	if p.noOpen {
		return
	}
	if err := openBrowser(p.env, page); err != nil {
		p.err.Linef(console.Yellow, "warning: cannot open a browser, so open the link yourself: %v", err)
	}
}

// pagePath leads to a task's page if the target is a part of a job with just one, and else to the job's.
func pagePath(target client.Target) string {
	var tasks []troupe.Task
	for _, alloc := range target.Current() {
		tasks = append(tasks, target.Tasks(alloc)...)
	}
	if len(tasks) == 1 && !target.Whole() {
		return ui.TaskURL(tasks[0].Task)
	}
	return ui.JobURL(target.Job.Key)
}
