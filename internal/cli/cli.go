// Package cli is the runtime command.
package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/config"
	"github.com/troupe/troupe/internal/cli/client"
	"github.com/troupe/troupe/internal/cli/console"
	"github.com/troupe/troupe/internal/sys/logqueue"
	"github.com/troupe/troupe/internal/text/suggest"
	"github.com/troupe/troupe/internal/version"
	"github.com/troupe/troupe/jobspec"
)

// The exit codes. exec and action pass on their command's own.
const (
	exitFailed   = 1
	exitUsage    = 2
	exitNotFound = 3
	exitNoAgent  = 4
)

// exitError is an error with an exit code. If cause is nil, the failure has been printed already.
type exitError struct {
	code  int
	cause error
}

func (c exitError) Error() string { return fmt.Sprint(c.cause) }
func (c exitError) Unwrap() error { return c.cause }

func usageError(format string, args ...any) error {
	return exitError{exitUsage, fmt.Errorf(format, args...)}
}

// app is what the commands share.
type app struct {
	env      config.Env
	stdin    io.Reader
	out, err *console.Console
	json     bool            // --json
	errQueue *logqueue.Queue // buffers stderr, in the commands that run a node
}

// Run runs the command, and returns its exit code.
func Run(args, environ []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{env: environ, stdin: stdin}
	a.out, a.err = console.New(stdout, a.env.Get), console.New(stderr, a.env.Get)
	defer func() {
		if a.errQueue != nil {
			a.errQueue.Flush()
		}
	}()
	root := a.root()
	root.SetArgs(append([]string{}, args...)) // for nil, cobra would read os.Args
	command, err := root.ExecuteContextC(context.Background())
	if err == nil && a.out.Err() != nil {
		err = fmt.Errorf("cannot write the output: %w", a.out.Err())
	}
	if err == nil {
		return 0
	}
	failure, ok := errors.AsType[exitError](err)
	switch {
	case ok:
	case errors.Is(err, troupe.ErrNotFound):
		failure = exitError{exitNotFound, err}
	case errors.Is(err, client.ErrNoAgent):
		failure = exitError{exitNoAgent, err}
	default:
		failure = exitError{exitFailed, err}
	}
	if failure.cause != nil {
		a.report(err)
	}
	if failure.cause != nil && failure.code == exitUsage {
		a.err.Linef(console.Plain, "Run '%s --help' for usage.", command.CommandPath())
	}
	return failure.code
}

func (a *app) report(err error) {
	if problems, ok := err.(jobspec.Problems); ok { //nolint:errorlint // a wrapping error adds text that must be printed
		a.printProblems(problems)
		return
	}
	for line := range strings.Lines(err.Error()) {
		fmt.Fprintln(a.err, a.err.Paint(console.Red, "error:"), console.Escape(strings.TrimSuffix(line, "\n")))
	}
}

func (a *app) printProblems(problems jobspec.Problems) {
	for _, p := range problems {
		style := console.Red
		if p.Warning {
			style = console.Yellow
		}
		a.err.Linef(style, "%s", p)
	}
}

// printJSON prints a value as one indented document.
func (a *app) printJSON(value any) error { return a.encode(value, "  ") }

// show prints a value as JSON with --json, and otherwise calls asText.
func (a *app) show(value any, asText func()) error {
	if a.json {
		return a.printJSON(value)
	}
	asText()
	return nil
}

// printLine prints one of a series of plain values as a line of JSON. Run reports a failed write.
func (a *app) printLine(value any) { _ = a.encode(value, "") }

func (a *app) encode(value any, indent string) error {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	return a.out.Copy(&text)
}

func (a *app) root() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := parent(&cobra.Command{
		Use:           "runtime",
		Short:         "Troupe runs Nomad job files on one machine",
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	})
	root.SetIn(a.stdin)
	root.SetOut(a.out)
	root.SetErr(a.err)
	root.SetFlagErrorFunc(flagError)
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, command := range commands {
			command.GroupID = title
			root.AddCommand(command)
		}
	}
	group("Run jobs", a.up(), a.agent(), a.suspend(), a.backup(), a.restore())
	group("Check job files", a.validate(), a.parse(), a.render(), a.sim())
	group("Change what an agent runs", a.run(), a.stop(), a.start(), a.scale(), a.restart(), a.signal(), a.exec(), a.action(), a.promote(), a.revert(), a.dispatch(), a.variables(), a.keyring())
	group("See what it does", a.status(), a.why(), a.top(), a.ui(), a.logs(), a.events(), a.services(), a.history(), a.replay())
	group("Say who may use an agent", a.tokens())
	root.AddCommand(a.version())
	return root
}

// parent makes a command that only holds others.
func parent(command *cobra.Command) *cobra.Command {
	command.RunE = func(command *cobra.Command, _ []string) error { return command.Help() }
	// With this, a misspelt command is reported, and not the flags that follow it.
	command.Flags().SetInterspersed(false)
	command.Args = func(command *cobra.Command, args []string) error {
		if len(args) == 0 {
			return nil
		}
		var names []string
		for _, child := range command.Commands() {
			names = append(names, child.Name())
		}
		return usageError("unknown command %q%s", args[0], suggest.Hint(args[0], names))
	}
	return command
}

// anyNumber tells argCount that there is no maximum.
const anyNumber = -1

// argCount bounds the number of a command's arguments.
func argCount(minArgs, maxArgs int) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		usage := strings.TrimSuffix(command.UseLine(), " [flags]")
		switch {
		case len(args) < minArgs:
			return usageError("an argument is missing: %s", usage)
		case maxArgs != anyNumber && len(args) > maxArgs:
			return usageError("unexpected argument %q: %s", args[maxArgs], usage)
		}
		return nil
	}
}

// flagError suggests a flag for a misspelt one, and for one with Nomad's single dash.
func flagError(command *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return exitError{exitUsage, err}
	}
	given := "--" + unknown.GetSpecifiedName()
	if letters := unknown.GetSpecifiedShortnames(); letters != "" {
		given, _, _ = strings.Cut("-"+letters, "=")
	}
	var known []string
	command.Flags().VisitAll(func(flag *pflag.Flag) { known = append(known, "--"+flag.Name) })
	return usageError("unknown flag %s%s", given, suggest.Hint(given, known))
}

func (a *app) version() *cobra.Command {
	command := &cobra.Command{Use: "version", Short: "Print the version", Args: argCount(0, 0)}
	a.jsonFlag(command)
	command.RunE = func(*cobra.Command, []string) error {
		return a.show(struct{ Version string }{version.String()}, func() { a.out.Linef(console.Plain, "Troupe %s", version.String()) })
	}
	return command
}

func (a *app) jsonFlag(command *cobra.Command) {
	command.Flags().BoolVar(&a.json, "json", false, "print JSON")
}
