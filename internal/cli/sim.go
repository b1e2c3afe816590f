package cli

import (
	"bufio"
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

	"github.com/troupe/troupe/internal/cli/console"
	"github.com/troupe/troupe/sim"
)

// faultsFlag is sim.Faults for package pflag.
type faultsFlag struct{ *sim.Faults }

func (faultsFlag) Type() string { return "LIST" }

func (a *app) sim() *cobra.Command {
	command := &cobra.Command{
		Use:   "sim [FILE...]",
		Short: "Run jobs through simulated faults, in virtual time",
		Long: `Runs the real actors on a simulated machine, Consul and Vault, and checks Troupe's
invariants. Without files, the seed makes up jobs. One seed prints its timeline and a
trace hash, the same bytes every time. --seeds sweeps on all cores, and prints the
command that repeats a failure, with only the faults that matter.`,
		Example: "  runtime sim web.nomad.hcl --seed 7\n  runtime sim --seeds 10000",
	}
	reader, flags, options := a.jobReader(command), command.Flags(), sim.RunOptions{}
	flags.Uint64Var(&options.Seed, "seed", 1, "run the seed with this `NUMBER`; with --seeds, the first")
	flags.Var(faultsFlag{&options.Faults}, "faults", "which of the seed's faults to inject: all, none, or numbers such as 2,5")
	flags.BoolVarP(&options.Verbose, "verbose", "v", false, "put every message into the timeline")
	seeds := flags.Uint32("seeds", 0, "sweep this `NUMBER` of seeds")
	quiet := flags.BoolP("quiet", "q", false, "print no timeline and no progress")
	command.RunE = func(command *cobra.Command, paths []string) (err error) {
		if options.Jobs, err = reader.readValid(paths); err != nil {
			return err
		}
		switch {
		case !flags.Changed("seeds"):
			return a.simulate(options, *quiet)
		case *seeds == 0:
			return usageError("--seeds must be at least 1")
		case flags.Changed("faults") || options.Verbose:
			return usageError("--faults and --verbose are for one seed, and cannot go with --seeds")
		}
		sweep := sim.SweepOptions{First: options.Seed, Seeds: int(*seeds), Jobs: options.Jobs}
		if !*quiet {
			sweep.Progress = progressBar(a.err, sweep.Seeds)
		}
		return a.sweep(command.Context(), sweep, reader.commandLine("runtime sim", paths))
	}
	return command
}

func (a *app) simulate(options sim.RunOptions, quiet bool) error {
	if err := checkFaults(options); err != nil {
		return err
	}
	out := bufio.NewWriter(a.out)
	if !quiet {
		options.Timeline = out
	}
	result, err := sim.Run(options)
	if err := cmp.Or(err, out.Flush()); err != nil {
		return err
	}
	a.out.Linef(console.Bold, "seed %d: %d steps and %d faults in %s of simulated time, trace hash %s",
		options.Seed, result.Steps, result.Faults, result.Simulated.Round(time.Millisecond), result.Hash)
	if result.Violation != nil {
		return result.Violation
	}
	return nil
}

// checkFaults refuses a number that the seed has no fault for. Only a run can count them, so it makes one that prints nothing.
func checkFaults(options sim.RunOptions) error {
	if len(options.Faults) == 0 {
		return nil
	}
	result, err := sim.Run(sim.RunOptions{Seed: options.Seed, Jobs: options.Jobs, Faults: sim.Faults{}})
	if last := slices.Max(options.Faults); err == nil && last > result.Faults {
		return usageError("seed %d has %d faults, and no fault %d", options.Seed, result.Faults, last)
	}
	return err
}

func (a *app) sweep(ctx context.Context, options sim.SweepOptions, commandLine string) error {
	ctx, release := signal.NotifyContext(ctx, os.Interrupt)
	defer release()
	start := time.Now()
	report, err := sim.Sweep(ctx, options)
	if options.Progress != nil {
		if a.err.Terminal {
			fmt.Fprint(a.err, "\r\x1b[K")
		}
		took := time.Since(start)
		a.err.Linef(console.Dim, "%d seeds in %s, %.0f a second", report.Seeds, took.Round(time.Millisecond), float64(report.Seeds)/took.Seconds())
	}
	switch {
	case len(report.Failures) > 0:
		failure := report.Failures[0]
		a.out.Linef(console.Red, "seed %d failed: %v", failure.Seed, failure.Violation)
		a.out.Linef(console.Plain, "Repeat it with: %s %s", commandLine, failure.Flags())
		return exitError{code: exitFailed}
	case errors.Is(err, context.Canceled):
		return fmt.Errorf("interrupted after %d seeds, which all passed", report.Seeds)
	case err != nil:
		return err
	}
	a.out.Linef(console.Green, "%d seeds passed: %d steps in %s of simulated time", report.Seeds, report.Steps, report.Simulated.Round(time.Second))
	return nil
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
	plain := regexp.MustCompile(`^[\w./=:,@+-]+$`)
	add := func(flag string, words []string) {
		for _, word := range words {
			if !plain.MatchString(word) {
				word = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
			}
			command += " " + flag + word
		}
	}
	add("", paths)
	add("--var-file ", r.varFiles)
	add("--var ", r.vars)
	return command
}
