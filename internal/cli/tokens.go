package cli

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/troupe/troupe/internal/agent/access"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/cli/client"
	"github.com/troupe/troupe/internal/cli/console"
)

func (a *app) tokens() *cobra.Command {
	command := parent(&cobra.Command{Use: "token", Short: "Manage the tokens that open the API's TCP address"})
	command.AddCommand(a.createToken(), a.listTokens(), a.revokeToken())
	return command
}

func (a *app) createToken() *cobra.Command {
	r := a.remote(&cobra.Command{
		Use:   "create NAME --role ROLE",
		Short: "Make a token, and print it once",
		Long: `The token is all that goes to standard output. The agent keeps only its hash.

  metrics  reads metrics and health
  read     also sees jobs, events and logs, but no variable, file, or value of env or of a template
  deploy   also submits and controls jobs, and has their variables, files and exec
  admin    can do everything`,
		Example: "  runtime token create ci --role deploy --namespace web --ttl 90d > ci.token",
		Args:    argCount(1, 1),
	}).withJSON()
	var request api.TokenRequest
	flags := r.command.Flags()
	role := flags.String("role", "", "give it this `ROLE`: metrics, read, deploy or admin")
	ttl := flags.String("ttl", "", "let it expire after this `DURATION`, such as 12h or 90d")
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		if strings.HasPrefix(name, "expir") { // --expiry, --expires and the like
			return "ttl"
		}
		return pflag.NormalizedName(name)
	})
	flags.StringVar(&request.Namespace, "namespace", "", "limit it to the namespace with this `NAME`")
	flags.BoolVar(&request.RawExec, "allow-raw-exec", false, "let the role deploy use raw_exec, and so run programs as the agent's user")
	return r.setAction(func(ctx context.Context, args []string) error {
		var valid bool
		request.Name, request.Role = args[0], access.Role(*role)
		// An empty value, as from a variable that is not set, must not make a token without that limit.
		switch request.TTL, valid = parseAge(*ttl); {
		case *role == "":
			return usageError("a token needs a role: give --role metrics, read, deploy or admin")
		case flags.Changed("ttl") && (!valid || request.TTL == 0):
			return usageError("--ttl is %q, but must be a duration such as 12h or 90d", *ttl)
		case flags.Changed("namespace") && request.Namespace == "":
			return usageError("--namespace is empty; for a token of all namespaces, leave it out")
		}
		token, err := client.Call[api.NewToken](ctx, r.Client, http.MethodPut, api.PathTokens, nil, request)
		if err != nil {
			return err
		}
		if token.RawExec {
			r.err.Linef(console.Yellow, "warning: raw_exec runs programs as the agent's user, so whoever has this token can get every other right too")
		}
		return r.show(token, func() {
			r.out.Linef(console.Plain, "%s", token.Secret)
			r.err.Linef(console.Dim, "Token %q has the role %s. It is not shown again.", token.Name, token.Role)
		})
	})
}

func (a *app) listTokens() *cobra.Command {
	r := a.remote(&cobra.Command{
		Use:   "list",
		Short: "List the tokens, without their secrets",
		Long:  `The agent's own, in the file "token" of its data directory, is not listed. Events call it admin.`,
		Args:  argCount(0, 0),
	}).withJSON()
	return r.setAction(func(ctx context.Context, _ []string) error {
		tokens, err := client.Call[[]access.Token](ctx, r.Client, http.MethodGet, api.PathTokens, nil, nil)
		if err != nil {
			return err
		}
		rows := [][]string{{"NAME", "ROLE", "NAMESPACE", "CREATED", "EXPIRES"}}
		for _, t := range tokens {
			role, created, expires := string(t.Role), ago(t.CreatedAt), "never"
			if t.RawExec {
				role += ", raw_exec"
			}
			if t.CreatedBy != "" {
				created += " by " + t.CreatedBy
			}
			if t.Expired() {
				expires = "expired " + ago(t.ExpiresAt)
			} else if t.ExpiresAt != 0 {
				expires = t.ExpiresAt.Std().Format(time.DateTime)
			}
			rows = append(rows, []string{t.Name, role, cmp.Or(t.Namespace, client.AllNamespaces), created, expires})
		}
		return r.show(tokens, func() { r.out.Table(rows) })
	})
}

func (a *app) revokeToken() *cobra.Command {
	r := a.remote(&cobra.Command{
		Use:   "revoke NAME",
		Short: "End a token, with its open requests and its sessions of the web page",
		Long:  "The jobs that it has submitted go on, and so do the tokens that it has made.",
		Args:  argCount(1, 1),
	}).withJSON()
	return r.setAction(func(ctx context.Context, args []string) error {
		token, err := client.Call[access.Token](ctx, r.Client, http.MethodDelete, api.PathToken+url.PathEscape(args[0]), nil, nil)
		if err != nil {
			return err
		}
		return r.show(token, func() { r.out.Linef(console.Green, "Token %q is revoked.", token.Name) })
	})
}
