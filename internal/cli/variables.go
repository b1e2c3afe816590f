package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/spf13/cobra"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/cli/client"
	"github.com/troupe/troupe/internal/cli/console"
	"github.com/troupe/troupe/messages"
)

// maxItem is above the agent's limit, so that the agent reports an item that is too large.
const maxItem = 1 << 20

func (a *app) variables() *cobra.Command {
	command := parent(&cobra.Command{
		Use:   "var",
		Short: "Manage the variables that templates read with nomadVar",
	})
	command.AddCommand(a.putVariable(), a.getVariable(), a.listVariables(), a.purgeVariable())
	return command
}

func (a *app) variableCommand(command *cobra.Command) *remote {
	r := a.remote(command).withJSON()
	command.Flags().StringVar(&r.namespace, "namespace", "", "use the namespace with this `NAME`, and not the token's own or else default")
	return r
}

func (r *remote) withCheckIndex() *remote {
	r.command.Flags().Uint64("check-index", 0, "fail unless the variable has this `INDEX`; 0 is one that does not exist")
	return r
}

// variable makes a request about one variable. A GET ignores --check-index.
func (r *remote) variable(ctx context.Context, method, path string, body any) (nomad.Variable, error) {
	query := client.In(r.namespace)
	if flags := r.command.Flags(); flags.Changed("check-index") {
		query.Set("cas", flags.Lookup("check-index").Value.String())
	}
	variable, err := client.Call[nomad.Variable](ctx, r.Client, method, "/v1/var/"+url.PathEscape(path), query, body)
	if errors.Is(err, troupe.ErrConflict) { // Its text is the whole variable, with its secrets.
		err = fmt.Errorf("variable %q does not have that index; read it again", path)
	}
	return variable, err
}

func (a *app) putVariable() *cobra.Command {
	r := a.variableCommand(&cobra.Command{
		Use:     "put PATH [NAME=VALUE...]",
		Short:   "Save a variable, replacing all its items",
		Long:    "A task may read nomad/jobs, and below that JOB, JOB/GROUP and JOB/GROUP/TASK.",
		Example: "  runtime var put nomad/jobs/web user=app --file password=-",
		Args:    argCount(1, anyNumber),
	}).withCheckIndex()
	files := r.command.Flags().StringArray("file", nil, "take an item from a file, as `NAME=FILE`; - is standard input")
	return r.setAction(func(ctx context.Context, args []string) error {
		items, err := assignments(slices.Concat(args[1:], *files))
		if err != nil {
			return err
		}
		if len(items) == 0 {
			return usageError("a variable needs at least one item, as NAME=VALUE or --file NAME=FILE")
		}
		for _, pair := range *files {
			name, path, _ := strings.Cut(pair, "=")
			data, err := a.readData(path, maxItem)
			if items[name] = string(data); err != nil {
				return err
			}
		}
		for name, value := range items {
			if !utf8.ValidString(name + value) {
				return fmt.Errorf("item %q is not UTF-8 text; encode it first, for example with base64", name)
			}
		}
		saved, err := r.variable(ctx, http.MethodPut, args[0], nomad.Variable{Items: items})
		if err != nil {
			return err
		}
		return r.show(saved.Metadata(), func() {
			r.out.Linef(console.Green, "Variable %q is saved, with index %d.", saved.Path, saved.ModifyIndex)
		})
	})
}

func (a *app) getVariable() *cobra.Command {
	r := a.variableCommand(&cobra.Command{
		Use:   "get PATH [ITEM]",
		Short: "Print a variable's items, or the value of one",
		Args:  argCount(1, 2),
	})
	return r.setAction(func(ctx context.Context, args []string) error {
		variable, err := r.variable(ctx, http.MethodGet, args[0], nil)
		if err != nil {
			return err
		}
		names := slices.Sorted(maps.Keys(variable.Items))
		switch one := len(args) == 2; {
		case one && !slices.Contains(names, args[1]):
			return exitError{exitNotFound, fmt.Errorf("variable %q has no item %q; its items are %q", variable.Path, args[1], names)}
		case one && r.json:
			return r.printJSON(variable.Items[args[1]])
		case one:
			return r.out.Copy(strings.NewReader(variable.Items[args[1]]))
		}
		return r.show(variable, func() {
			for _, name := range names {
				r.out.Linef(console.Plain, "%s=%s", name, variable.Items[name])
			}
		})
	})
}

func (a *app) listVariables() *cobra.Command {
	r := a.variableCommand(&cobra.Command{
		Use:   "list [PREFIX]",
		Short: "List variables, without their items",
		Long:  `The namespace "*" is all of them.`,
		Args:  argCount(0, 1),
	})
	return r.setAction(func(ctx context.Context, args []string) error {
		query := url.Values{"namespace": {r.namespace}, "prefix": args}
		variables, err := client.Call[[]nomad.VariableMetadata](ctx, r.Client, http.MethodGet, "/v1/vars", query, nil)
		if err != nil {
			return err
		}
		rows := [][]string{{"PATH", "NAMESPACE", "INDEX", "CHANGED"}}
		for _, v := range variables {
			rows = append(rows, []string{v.Path, v.Namespace, strconv.FormatUint(v.ModifyIndex, 10), ago(messages.Time(v.ModifyTime))})
		}
		return r.show(variables, func() { r.out.Table(rows) })
	})
}

func (a *app) purgeVariable() *cobra.Command {
	r := a.variableCommand(&cobra.Command{
		Use:   "purge PATH",
		Short: "Delete a variable",
		Args:  argCount(1, 1),
	}).withCheckIndex()
	return r.setAction(func(ctx context.Context, args []string) error {
		// Deleting a missing variable succeeds, so read it first to report a misspelt path.
		variable, err := r.variable(ctx, http.MethodGet, args[0], nil)
		if err == nil {
			_, err = r.variable(ctx, http.MethodDelete, args[0], nil)
		}
		if err != nil {
			return err
		}
		return r.show(variable.Metadata(), func() { r.out.Linef(console.Green, "Variable %q is purged.", variable.Path) })
	})
}
