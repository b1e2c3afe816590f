package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/internal/agent/ui/timeline"
	"github.com/troupe/troupe/internal/cli/console"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/sim"
)

// faultsFlag is sim.Faults for package pflag.
type faultsFlag struct{ *sim.Faults }

func (faultsFlag) Type() string { return "LIST" }

func (a *app) sim() *cobra.Command {
	command := &cobra.Command{
		Use:   "sim [FILE...]",
		Short: "Run jobs through simulated faults, in virtual time",
		Long: `Runs the real actors on a simulated machine, Consul and Vault. For each group of the
given jobs it reports the fewest healthy replicas, the time with none, and how each
deployment ended. It exits 1 if a job cannot become healthy even without faults, if a
group falls below --min-healthy, or if Troupe breaks one of its own invariants.

Without files, the seed makes up jobs. One seed prints its timeline and a trace hash, the
same bytes every time. --seeds sweeps on all cores, and prints the command that repeats
a failure, with only the faults that matter.`,
		Example: `  runtime sim web.nomad.hcl --seeds 1000
  runtime sim web.nomad.hcl --then web-2.nomad.hcl --faults none --min-healthy 2
  runtime sim web.nomad.hcl --set web/pool=8 --bad-key web/pool --html timeline.html
  runtime sim --seeds 10000`,
	}
	reader, flags, s := a.jobReader(command), command.Flags(), &simulation{app: a}
	options, scenario := &s.options, &s.options.Scenario
	flags.Uint64Var(&options.Seed, "seed", 1, "run the seed with this `NUMBER`; with --seeds, the first")
	flags.Var(faultsFlag{&options.Faults}, "faults", "which of the seed's faults to inject: all, none, or numbers such as 2,5")
	flags.BoolVarP(&options.Verbose, "verbose", "v", false, "put every message into the timeline")
	seeds := flags.Uint32("seeds", 0, "sweep this `NUMBER` of seeds")
	flags.BoolVarP(&s.quiet, "quiet", "q", false, "print no timeline and no progress")
	then := flags.StringArray("then", nil, "upgrade to the version in this `FILE` once the jobs are healthy; may be repeated for other jobs")
	data := flags.StringArray("set", nil, "give templates data, as `KEY=VALUE`, secret:PATH=JSON or nomadVar:PATH=JSON; may be repeated")
	flags.StringVar(&scenario.BadKey, "bad-key", "", "change this `KEY` to a value that crashes its readers, and correct it later")
	flags.BoolVar(&scenario.BadVersion, "bad-version", false, "upgrade to a version whose tasks crash")
	flags.IntVar(&scenario.MinHealthy, "min-healthy", 0, "fail if a group that was healthy ever has fewer than this `NUMBER` of healthy replicas")
	flags.BoolVar(&a.json, "json", false, "print the result as JSON, and no timeline")
	flags.StringVar(&s.html, "html", "", "write the timeline to this `FILE`, as a page; with --seeds, that of the failure or the worst seed")
	command.RunE = func(command *cobra.Command, paths []string) error {
		switch sweeps := flags.Changed("seeds"); {
		case sweeps && *seeds == 0:
			return usageError("--seeds must be at least 1")
		case sweeps && (len(options.Faults) > 0 || options.Verbose):
			return usageError("--verbose and the numbers of faults are for one seed, and cannot go with --seeds")
		case a.json && options.Verbose:
			return usageError("--json prints no timeline, and cannot go with --verbose")
		case flags.Changed("html") && s.html == "", s.html == "-":
			return usageError("--html needs the name of a file")
		case flags.Changed("bad-key") && scenario.BadKey == "":
			return usageError("--bad-key needs the name of a key")
		}
		scenario.Data = map[string]string{}
		for _, pair := range *data {
			name, value, ok := strings.Cut(pair, "=")
			if !ok {
				return usageError("--set takes KEY=VALUE, and %q has no =", pair)
			}
			scenario.Data[name] = value
		}
		files, err := reader.readValid(slices.Concat(paths, *then))
		if err != nil {
			return err
		}
		options.Jobs, scenario.Then = files[:len(paths)], files[len(paths):]
		s.command = reader.commandLine("runtime sim", paths) + shellWords("--then ", *then...) + shellWords("--set ", *data...)
		for _, name := range []string{"bad-key", "min-healthy"} {
			if flags.Changed(name) {
				s.command += shellWords("--"+name+" ", flags.Lookup(name).Value.String())
			}
		}
		if scenario.BadVersion {
			s.command += " --bad-version"
		}
		if *seeds > 0 {
			return s.sweep(command.Context(), int(*seeds))
		}
		return s.run()
	}
	return command
}

// simulation is one call of `runtime sim`.
type simulation struct {
	*app
	options sim.RunOptions
	quiet   bool
	html    string
	command string // that repeats it, but for the seed and the faults
}

func (s *simulation) run() error {
	options := s.options
	if err := checkFaults(options); err != nil {
		return err
	}
	out := bufio.NewWriter(s.out)
	if !s.quiet && !s.json && (s.html == "" || options.Verbose) {
		options.Timeline = out
	}
	result, err := sim.Run(options)
	if err := cmp.Or(err, out.Flush()); err != nil {
		return err
	}
	if s.json {
		err = s.printJSON(struct {
			Seed uint64
			sim.Result
			Repeat string `json:",omitempty"`
		}{options.Seed, result, s.repeat(result.Failure)})
	} else {
		s.printVerdict(result.Verdict)
		s.out.Linef(console.Bold, "seed %d: %d steps and %d faults in %s of simulated time, trace hash %s",
			options.Seed, result.Steps, result.Faults, result.Simulated.Round(time.Millisecond), result.Hash)
		s.printRepeat(result.Failure)
	}
	switch err = cmp.Or(err, s.writePage(options.Seed, options.Faults)); {
	case result.Violation != nil:
		return errors.Join(result.Violation, err)
	case err == nil && result.Failure != nil:
		return exitError{code: exitFailed}
	}
	return err
}

// repeat returns the command that shows a failure, or "" if there is none.
func (s *simulation) repeat(failure *sim.Failure) string {
	if failure == nil {
		return ""
	}
	return s.command + " " + failure.Flags()
}

func (s *simulation) printRepeat(failure *sim.Failure) {
	if failure != nil {
		s.out.Linef(console.Plain, "Repeat it with: %s", s.repeat(failure))
	}
}

// writePage runs a seed again for its events, if --html is given. The page leaves out the command, which may hold values.
func (s *simulation) writePage(seed uint64, faults sim.Faults) error {
	if s.html == "" {
		return nil
	}
	var events []messages.Event
	options := s.options
	options.Seed, options.Faults, options.Scenario.MinHealthy = seed, faults, 0
	options.OnEvent = func(e messages.Event) { events = append(events, e) }
	_, err := sim.Run(options)
	var page bytes.Buffer
	if err == nil {
		err = timeline.Page(&page, events, timeline.Options{Title: fmt.Sprintf("Simulation of seed %d, with faults: %s", seed, faults)})
	}
	if err == nil {
		err = replaceFile(s.html, page.Bytes())
	}
	if err != nil {
		return fmt.Errorf("%s was not written: %w", s.html, err)
	}
	s.err.Linef(console.Plain, "Wrote %s.", s.html)
	return nil
}

// checkFaults refuses a number that the seed has no fault for. Only a run can count them, so it makes one that prints nothing.
func checkFaults(options sim.RunOptions) error {
	if len(options.Faults) == 0 {
		return nil
	}
	result, err := sim.Run(sim.RunOptions{Seed: options.Seed, Jobs: options.Jobs, Scenario: options.Scenario, Faults: sim.Faults{}})
	if last := slices.Max(options.Faults); err == nil && last > result.Faults {
		return usageError("seed %d has %d faults, and no fault %d", options.Seed, result.Faults, last)
	}
	return err
}

func (s *simulation) sweep(ctx context.Context, seeds int) error {
	ctx, release := signal.NotifyContext(ctx, os.Interrupt)
	defer release()
	start := time.Now()
	options := sim.SweepOptions{First: s.options.Seed, Seeds: seeds, Jobs: s.options.Jobs, Scenario: s.options.Scenario, NoFaults: s.options.Faults != nil}
	if !s.quiet {
		options.Progress = progressBar(s.err, seeds)
	}
	report, err := sim.Sweep(ctx, options)
	if !s.quiet {
		if s.err.Terminal {
			fmt.Fprint(s.err, "\r\x1b[K")
		}
		took := time.Since(start)
		s.err.Linef(console.Dim, "%d seeds in %s, %.0f a second", report.Seeds, took.Round(time.Millisecond), float64(report.Seeds)/took.Seconds())
	}
	var failure *sim.Failure
	seed, faults := worstSeed(report, options.First), s.options.Faults
	switch {
	case len(report.Failures) > 0:
		failure = &report.Failures[0]
		seed, faults, err = failure.Seed, failure.Faults, nil
	case errors.Is(err, context.Canceled):
		return fmt.Errorf("interrupted after %d seeds, which all passed", report.Seeds)
	case err != nil:
		return err
	}
	switch {
	case s.json:
		err = s.printJSON(struct {
			sim.Report
			Repeat string `json:",omitempty"`
		}{report, s.repeat(failure)})
	case failure == nil:
		s.printSummary(report)
		s.out.Linef(console.Green, "%d seeds passed: %d steps in %s of simulated time", report.Seeds, report.Steps, report.Simulated.Round(time.Second))
	case failure.Violation != nil:
		s.out.Linef(console.Red, "seed %d failed: %v", failure.Seed, failure.Violation)
		s.printRepeat(failure)
	default:
		s.printVerdict(failure.Verdict)
		s.printRepeat(failure)
	}
	if err = cmp.Or(err, s.writePage(seed, faults)); err == nil && failure != nil {
		return exitError{code: exitFailed}
	}
	return err
}

// worstSeed returns the seed with the longest time without a healthy replica, or else with the fewest.
func worstSeed(report sim.Report, first uint64) uint64 {
	groups := slices.DeleteFunc(slices.Clone(report.Groups), func(g sim.GroupSummary) bool { return !g.WasHealthy })
	if len(groups) == 0 {
		return first
	}
	worst := slices.MaxFunc(groups, func(a, b sim.GroupSummary) int {
		return cmp.Or(cmp.Compare(a.WithNone, b.WithNone), cmp.Compare(b.Fewest, a.Fewest))
	})
	if worst.WithNone > 0 {
		return worst.WithNoneSeed
	}
	return worst.FewestSeed
}

// progressBar redraws one line on a terminal. Anywhere else it prints a line for each tenth.
func progressBar(to *console.Console, total int) func(done int) {
	const width = 30
	var drawn time.Time
	return func(done int) {
		filled := done * width / total
		bar := fmt.Sprintf("[%s%s] %d/%d", strings.Repeat("#", filled), strings.Repeat(".", width-filled), done, total)
		switch {
		case to.Terminal && time.Since(drawn) > 100*time.Millisecond:
			drawn = time.Now()
			fmt.Fprint(to, "\r"+bar)
		case !to.Terminal && done*10/total > (done-1)*10/total:
			fmt.Fprintln(to, bar)
		}
	}
}

// commandLine returns a command for a shell that reads the same jobs again.
func (r *jobReader) commandLine(command string, paths []string) string {
	return command + shellWords("", paths...) + shellWords("--var-file ", r.varFiles...) + shellWords("--var ", r.vars...)
}

// shellWords returns each word after a space and a flag, quoted for a shell.
func shellWords(flag string, words ...string) (line string) {
	plain := regexp.MustCompile(`^[\w./=:,@+-]+$`)
	for _, word := range words {
		if !plain.MatchString(word) {
			word = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
		line += " " + flag + word
	}
	return line
}
