package sim_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/sim"
)

// runs returns all that some seeds print.
func runs(t *testing.T) []byte {
	t.Helper()
	var out bytes.Buffer
	hashes := map[string]bool{}
	const count = 20
	for seed := range uint64(count) {
		result, err := sim.Run(sim.RunOptions{Seed: seed, Timeline: &out, Verbose: seed%10 == 0})
		if err != nil {
			t.Fatal(err)
		}
		hashes[result.Hash] = true
		fmt.Fprintln(&out, result.Hash)
	}
	if len(hashes) != count {
		t.Errorf("%d seeds gave %d hashes", count, len(hashes))
	}
	return out.Bytes()
}

func TestASeedGivesTheSameBytesInAnyProcess(t *testing.T) {
	const variable = "TROUPE_SIM_TEST_OUTPUT"
	want := runs(t)
	if path := os.Getenv(variable); path != "" {
		if err := os.WriteFile(path, want, 0o600); err != nil {
			t.Fatal(err)
		}
		return
	}
	for _, procs := range []string{"1", "8"} {
		path := filepath.Join(t.TempDir(), "timeline")
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), variable+"="+path, "GOMAXPROCS="+procs, "TZ=Asia/Tokyo")
		if output, err := child.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		if got, err := os.ReadFile(path); err != nil || !bytes.Equal(got, want) {
			t.Errorf("a process with GOMAXPROCS=%s printed something else (%v)", procs, err)
		}
	}
}

func TestPublicJobFilesBreakNoInvariant(t *testing.T) {
	paths, _ := filepath.Glob("../../shared/jobs/*.nomad.hcl")
	if len(paths) == 0 {
		t.Skip("the public job files are not beside this checkout")
	}
	ran := 0
	for i, path := range paths {
		file, err := jobspec.ParseFile(path, jobspec.Options{})
		if err != nil || slices.ContainsFunc(file.Validate(), func(p jobspec.Problem) bool { return !p.Warning || p.Refused }) {
			continue
		}
		ran++
		options := sim.SweepOptions{First: *from + uint64(i*100), Seeds: max(1, *seeds/1000), Jobs: []*jobspec.File{file}}
		report, err := sim.Sweep(t.Context(), options)
		if err != nil {
			t.Fatal(err)
		}
		for _, f := range report.Failures {
			if f.Violation != nil {
				t.Errorf("%s %s: %v", filepath.Base(path), f.Flags(), f.Violation)
			}
		}
	}
	if ran < len(paths)/2 {
		t.Errorf("only %d of %d files are valid", ran, len(paths))
	}
	t.Logf("%d files ran", ran)
}

func TestOnlyTheChosenFaultsStrike(t *testing.T) {
	for seed := range uint64(20) {
		var out strings.Builder
		if _, err := sim.Run(sim.RunOptions{Seed: seed, Faults: sim.Faults{2}, Timeline: &out}); err != nil {
			t.Fatal(err)
		}
		if text := out.String(); strings.Count(text, " fault ") != strings.Count(text, " fault 2: ") {
			t.Errorf("seed %d has other faults:\n%s", seed, text)
		}
	}
}

func TestFaultsAsAFlag(t *testing.T) {
	for _, text := range []string{"all", "none", "2,5"} {
		f := sim.Faults{9}
		if err := f.Set(text); err != nil || f.String() != text {
			t.Errorf("%q reads as %q (%v)", text, f, err)
		}
	}
	for _, text := range []string{"", "0", "1,,2", "x"} {
		if err := new(sim.Faults).Set(text); err == nil {
			t.Errorf("%q is accepted", text)
		}
	}
}

func TestASweepReportsProgressAndEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var progress []int
	report, err := sim.Sweep(ctx, sim.SweepOptions{Seeds: 1 << 30, Progress: func(done int) {
		if progress = append(progress, done); done == 5 {
			cancel()
		}
	}})
	if !errors.Is(err, context.Canceled) || report.Seeds != len(progress) || !slices.Equal(progress[:5], []int{1, 2, 3, 4, 5}) {
		t.Errorf("got %v after %d seeds, with progress %v", err, report.Seeds, progress)
	}
}

func TestAnInvalidJobIsRefused(t *testing.T) {
	_, err := sim.Run(sim.RunOptions{Jobs: []*jobspec.File{parse(t, `job "empty" {}`)}})
	if _, ok := errors.AsType[jobspec.Problems](err); !ok {
		t.Errorf("got %v, want the job's problems", err)
	}
}
