package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/actors"
	"github.com/troupe/troupe/internal/agent/ui/timeline"
	"github.com/troupe/troupe/internal/cli/console"
	"github.com/troupe/troupe/internal/engine/journal"
	"github.com/troupe/troupe/messages"
)

func (a *app) replay() *cobra.Command {
	command := &cobra.Command{
		Use:   "replay PATH",
		Short: "Print a journal's events with their causes, and check that the actors decide the same again",
		Long: `PATH is a data directory, its journal folder or one segment. The replay has no side
effects and needs no Consul. It exits 0 if the actors do what they did, and otherwise
shows the first difference. A journal of another release is printed, and not checked.
--since counts back from the journal's last message, or from that of --until.`,
		Example: `  runtime replay /var/lib/troupe --job web --since 30m
  runtime replay /var/lib/troupe --since 03:00 --html incident.html
  runtime replay /var/lib/troupe -v --from 100 --until 120
  runtime replay /var/lib/troupe --until 120 --actor server
  runtime replay /var/lib/troupe --task server --mermaid > server.mmd`,
		Args: argCount(1, 1),
	}
	options, flags, since := journal.Options{}, command.Flags(), sinceFlag{}
	flags.StringVar(&options.Job, "job", "", "show only the job with this `NAME`, and its children")
	flags.StringVar(&options.Task, "task", "", "show only the tasks with this `NAME`")
	flags.Var(&since, "since", "show from this time on, such as 10m, 15:04 or 2006-01-02T15:04:05Z")
	flags.Uint64Var(&options.From, "from", 0, "show from the message with this `NUMBER` on")
	flags.Uint64Var(&options.Until, "until", 0, "stop after the message with this `NUMBER`")
	flags.StringVar(&options.Actor, "actor", "", "print the state, where the replay stops, of the actors with this `NAME` in the timeline")
	flags.BoolVar(&options.Force, "force", false, "check a journal of another release too")
	flags.BoolVarP(&options.Verbose, "verbose", "v", false, "put every message into the timeline, with its number")
	flags.BoolVar(&a.json, "json", false, "print each event as a line of JSON instead of the timeline")
	html := flags.String("html", "", "write the timeline to this `FILE`, as a page that needs no server")
	mermaid := flags.Bool("mermaid", false, "print a Mermaid sequence diagram instead of the timeline")
	quiet := flags.BoolP("quiet", "q", false, "only check")
	command.RunE = func(command *cobra.Command, args []string) (err error) {
		ctx, path := command.Context(), args[0]
		switch {
		case a.json && (*mermaid || options.Verbose):
			return usageError("--json prints only events, and cannot go with --mermaid or --verbose")
		case flags.Changed("html") && *html == "", *html == "-":
			return usageError("--html needs the name of a file")
		case flags.Changed("since"):
			// A journal may have been copied days ago, so its own end stands for the present.
			end, err := journal.End(ctx, path, options.Until)
			if err != nil {
				return err
			}
			options.Since, _ = parseSince(since.text, cmp.Or(end, time.Now()).Local())
		}

		out, summary, printJSON := bufio.NewWriter(a.out), a.out, false
		switch {
		case *mermaid:
			options.Mermaid, summary = out, a.err
		case options.Actor != "":
			summary = a.err
		case a.json:
			printJSON, summary = !*quiet, a.err
		case !*quiet && (*html == "" || options.Verbose):
			options.Timeline = out
		}
		var events []messages.Event
		if options.Kinds = actors.Kinds(); printJSON || *html != "" {
			options.OnEvent = func(e journal.Event) {
				if *html != "" {
					events = append(events, e.Event)
				}
				if printJSON && !e.Early {
					a.printLine(e)
				}
			}
		}
		report, err := journal.Replay(ctx, path, options)
		err = cmp.Or(err, out.Flush())
		failure := a.conclude(summary, report, err)
		switch {
		case failure == nil && report.NoMatch:
			return exitError{exitNotFound, fmt.Errorf("no message matches%s", describeFilter(options))}
		case *html == "":
			return failure
		case err != nil || report.CutShort:
			return errors.Join(failure, fmt.Errorf("%s was not written, as it would lack what follows", *html))
		}
		if err := writePage(*html, events, options, report); err != nil {
			return errors.Join(failure, fmt.Errorf("%s was not written: %w", *html, err))
		}
		summary.Linef(console.Plain, "Wrote %s.", *html)
		return failure
	}
	return command
}

// conclude says how a replay went, and returns its failure.
func (a *app) conclude(summary *console.Console, report journal.Report, err error) error {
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
	return nil
}

func writePage(path string, events []messages.Event, options journal.Options, report journal.Report) error {
	title := "Timeline"
	if subject := strings.Trim(options.Job+"/"+options.Task, "/"); subject != "" {
		title += " of " + subject
	}
	var page bytes.Buffer
	if err := timeline.Page(&page, events, timeline.Options{Title: title, From: report.Began, To: report.Ended, Notes: report.Notes}); err != nil {
		return err
	}
	return replaceFile(path, page.Bytes())
}

// replaceFile writes a file that only this user can read, whole or not at all.
func replaceFile(path string, content []byte) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return errors.New("it is not a regular file")
	}
	draft, err := os.CreateTemp(filepath.Dir(path), ".timeline-*")
	if err != nil {
		return fmt.Errorf("cannot create a file in %s: %w", filepath.Dir(path), errors.Unwrap(err))
	}
	defer os.Remove(draft.Name())
	_, err = draft.Write(content)
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), path)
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
	if !options.Since.IsZero() {
		flags += " --since " + options.Since.Format(time.RFC3339)
	}
	return flags
}
