package cli

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/spf13/cobra"

	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/cli/client"
	"github.com/troupe/troupe/internal/cli/console"
	"github.com/troupe/troupe/messages"
)

func (a *app) keyring() *cobra.Command {
	command := parent(&cobra.Command{
		Use:   "keyring",
		Short: "Manage the keys that sign workload identities",
	})
	command.AddCommand(a.listKeys(), a.rotateKey(), a.removeKey())
	return command
}

func (a *app) listKeys() *cobra.Command {
	r := a.remote(&cobra.Command{
		Use:   "list",
		Short: "List the published keys",
		Long:  "There is none until an identity or the key set is first asked for. An inactive key goes once no token needs it.",
		Args:  argCount(0, 0),
	}).withJSON()
	return r.setAction(func(ctx context.Context, _ []string) error {
		keys, err := client.Call[[]nomad.RootKeyMeta](ctx, r.Client, http.MethodGet, api.PathKeys, nil, nil)
		if err != nil {
			return err
		}
		rows := [][]string{{"KEY", "STATE", "CREATED"}}
		for _, key := range keys {
			rows = append(rows, []string{key.KeyID, keyState(key), ago(messages.Time(key.CreateTime))})
		}
		return r.show(keys, func() { r.out.Table(rows) })
	})
}

func keyState(key nomad.RootKeyMeta) string {
	if key.State == nomad.RootKeyStatePrepublished {
		return "prepublished, and signs from " + time.Unix(0, key.PublishTime).Format(time.RFC3339)
	}
	return string(key.State)
}

func (a *app) rotateKey() *cobra.Command {
	r := a.remote(&cobra.Command{
		Use:   "rotate",
		Short: "Sign with a new key",
		Long:  "No task restarts, and the tokens that tasks have stay valid. The node also does this by itself, after identity.rotate_after.",
		Args:  argCount(0, 0),
	}).withJSON()
	delay := r.command.Flags().Duration("prepublish", 0, "publish the key for this `DURATION` before it signs, for verifiers that cache the keys")
	return r.setAction(func(ctx context.Context, _ []string) error {
		query := url.Values{}
		if *delay < 0 {
			return usageError("--prepublish must not be negative")
		} else if *delay > 0 {
			query.Set("publish_time", strconv.FormatInt(time.Now().Add(*delay).UnixNano(), 10))
		}
		answer, err := client.Call[struct{ Key nomad.RootKeyMeta }](ctx, r.Client, http.MethodPut, api.PathRotateKey, query, nil)
		if err != nil {
			return err
		}
		return r.show(answer.Key, func() { r.out.Linef(console.Green, "Key %s is %s.", answer.Key.KeyID, keyState(answer.Key)) })
	})
}

func (a *app) removeKey() *cobra.Command {
	r := a.remote(&cobra.Command{
		Use:   "remove KEY",
		Short: "Stop publishing a key that may have leaked",
		Long:  "The tokens that it has signed are then no longer valid. A task gets new ones when they are due, or when it restarts.",
		Args:  argCount(1, 1),
	})
	force := r.command.Flags().Bool("force", false, "remove it although tokens may need it")
	return r.setAction(func(ctx context.Context, args []string) error {
		query := url.Values{"force": {strconv.FormatBool(*force)}}
		_, err := client.Call[struct{}](ctx, r.Client, http.MethodDelete, api.PathKey+url.PathEscape(args[0]), query, nil)
		if err == nil {
			r.out.Linef(console.Green, "Key %s is removed.", args[0])
		}
		return err
	})
}
