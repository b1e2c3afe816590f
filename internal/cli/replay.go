package cli

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/actors"
	"github.com/troupe/troupe/internal/cli/console"
	"github.com/troupe/troupe/internal/engine/journal"
)

func (a *app) replay() *cobra.Command {
	command := &cobra.Command{
		Use:   "replay PATH",
		Short: "Run the actors on a journal again, and print its timeline",
		Long: `PATH is a data directory, its journal folder or one segment. The replay has no side
effects and needs no Consul. It exits 0 if the actors do what they did, and otherwise
shows the first difference. A journal of another release is printed, and not checked.`,
		Example: `  runtime replay /var/lib/troupe --job web
  runtime replay /var/lib/troupe --until 120 --actor server
  runtime replay /var/lib/troupe --task server --mermaid > server.mmd`,
		Args: argCount(1, 1),
	}
	options, flags := journal.Options{}, command.Flags()
	flags.StringVar(&options.Job, "job", "", "show only the job with this `NAME`, and its children")
	flags.StringVar(&options.Task, "task", "", "show only the tasks with this `NAME`")
	flags.Uint64Var(&options.From, "from", 0, "show from the message with this `NUMBER` on")
	flags.Uint64Var(&options.Until, "until", 0, "stop after the message with this `NUMBER`")
	flags.StringVar(&options.Actor, "actor", "", "print the state, where the replay stops, of the actors with this `NAME` in the timeline")
	flags.BoolVar(&options.Force, "force", false, "check a journal of another release too")
	mermaid := flags.Bool("mermaid", false, "print a Mermaid sequence diagram instead of the timeline")
	quiet := flags.BoolP("quiet", "q", false, "only check")
	command.RunE = func(command *cobra.Command, args []string) error {
		out := bufio.NewWriter(a.out)
		options.Kinds = actors.Kinds()
		summary := a.out
		switch {
		case *mermaid:
			options.Mermaid, summary = out, a.err
		case options.Actor != "":
			summary = a.err
		case !*quiet:
			options.Timeline = out
		}
		report, err := journal.Replay(command.Context(), args[0], options)
		err = cmp.Or(err, out.Flush())
		for _, note := range report.Notes {
			summary.Linef(console.Yellow, "note: %s", note)
		}
		if len(report.States) > 0 {
			err = cmp.Or(err, a.printJSON(report.States))
		}
		switch {
		case report.Difference != nil:
			return errors.Join(errors.New(strings.TrimSpace(report.Difference.String())), err)
		case err != nil:
			return err
		case report.Checked == 0:
			summary.Linef(console.Yellow, "Read %d messages, and checked none.", report.Messages)
		default:
			summary.Linef(console.Green, "Replayed messages %d to %d, and checked %d: the actors did the same again.", report.First, report.Last, report.Checked)
		}
		if report.NoMatch {
			return exitError{exitNotFound, fmt.Errorf("no message matches%s", describeFilter(options))}
		}
		return nil
	}
	return command
}

// describeFilter returns the flags that narrow the timeline, each after a space.
func describeFilter(options journal.Options) (flags string) {
	if options.Job != "" {
		flags += fmt.Sprintf(" --job %q", options.Job)
	}
	if options.Task != "" {
		flags += fmt.Sprintf(" --task %q", options.Task)
	}
	if options.From != 0 {
		flags += fmt.Sprintf(" --from %d", options.From)
	}
	return flags
}
