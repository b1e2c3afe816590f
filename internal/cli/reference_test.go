package cli

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/troupe/troupe/internal/agent/config"
	"github.com/troupe/troupe/internal/test/doctest"
)

func TestTheManualListsEveryCommand(t *testing.T) {
	settings := pflag.NewFlagSet("settings", pflag.ContinueOnError)
	config.AddFlags(settings)
	elsewhere := func(flag *pflag.Flag) bool {
		return settings.Lookup(flag.Name) != nil || slices.Contains([]string{"address", "token-file", "ca-file"}, flag.Name)
	}
	var page strings.Builder
	var describe func(*cobra.Command)
	describe = func(command *cobra.Command) {
		for _, child := range command.Commands() {
			describe(child)
		}
		if command.HasSubCommands() {
			return
		}
		fmt.Fprintf(&page, "\n### `%s`\n\n%s\n", strings.TrimSuffix(command.UseLine(), " [flags]"), strings.TrimSpace(command.Short+". "+command.Long))
		shown := pflag.NewFlagSet("shown", pflag.ContinueOnError)
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			if !elsewhere(flag) {
				shown.AddFlag(flag)
			}
		})
		if block := strings.Trim(command.Example+"\n\n"+shown.FlagUsages(), "\n"); block != "" {
			fmt.Fprintf(&page, "\n```\n%s\n```\n", block)
		}
	}
	describe(new(app).root())
	doctest.Check(t, "cli.md", page.String())
}

func TestTheCommandThatRepeatsASeedSurvivesAShell(t *testing.T) {
	reader := jobReader{vars: []string{"a=it's $HOME"}, varFiles: []string{"prod.vars"}}
	got := reader.commandLine("runtime sim", []string{"my job.hcl", "b.hcl"})
	if want := `runtime sim 'my job.hcl' b.hcl --var-file prod.vars --var 'a=it'\''s $HOME'`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
