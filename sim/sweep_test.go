package sim_test

import (
	"flag"
	"os"
	"testing"
	"time"

	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/sim"
)

var (
	seed     = flag.Uint64("seed", 0, "the seed that TestSeed shows")
	verbose  = flag.Bool("all", false, "TestSeed shows every message")
	jobFile  = flag.String("job", "", "a job file for TestSeed, in place of generated jobs")
	faults   sim.Faults
	from     = flag.Uint64("from", 1, "the first seed of TestSweep")
	stride   = flag.Uint64("stride", 1, "the distance between the seeds of TestSweep")
	seeds    = flag.Int("seeds", defaultSeeds, "how many seeds TestSweep runs")
	failures = flag.Int("failures", 10, "how many failures end TestSweep")
)

func init() { flag.Var(&faults, "faults", "the faults of TestSeed: all, none, or numbers such as 2,5") }

func TestSweep(t *testing.T) {
	start := time.Now()
	report, err := sim.Sweep(t.Context(), sim.SweepOptions{First: *from, Seeds: *seeds, Stride: *stride, MaxFailures: *failures})
	if err != nil {
		t.Fatal(err)
	}
	for _, f := range report.Failures {
		t.Errorf("%s: %v", f.Flags(), f.Violation)
	}
	if len(report.Failures) == 0 && report.Seeds != *seeds {
		t.Errorf("%d seeds ran, want %d", report.Seeds, *seeds)
	}
	t.Logf("%d seeds, %d steps and %s of simulated time in %s", report.Seeds, report.Steps, report.Simulated.Round(time.Second), time.Since(start))
}

// TestSeed shows one run: go test ./sim -run 'TestSeed$' -v -seed 17 -faults 2,5
func TestSeed(t *testing.T) {
	if *seed == 0 {
		t.Skip("no -seed is given")
	}
	options := sim.RunOptions{Seed: *seed, Faults: faults, Timeline: os.Stdout, Verbose: *verbose}
	if *jobFile != "" {
		file, err := jobspec.ParseFile(*jobFile, jobspec.Options{})
		if err != nil {
			t.Fatal(err)
		}
		options.Jobs = append(options.Jobs, file)
	}
	result, err := sim.Run(options)
	if err != nil {
		t.Fatal(err)
	}
	if result.Violation != nil {
		t.Error(result.Violation)
	}
}
