package sim

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/troupe/troupe/actors"
	"github.com/troupe/troupe/internal/engine/timeline"
	"github.com/troupe/troupe/internal/sim/check"
	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/internal/sim/run"
	"github.com/troupe/troupe/internal/sim/simnode"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
)

// Faults chooses among a seed's faults by their numbers, which count from 1. Nil
// means all of them, and an empty list none. It is a flag.Value.
type Faults []int

// String returns "all", "none", or numbers with commas between them.
func (f Faults) String() string {
	switch {
	case f == nil:
		return "all"
	case len(f) == 0:
		return "none"
	}
	numbers := make([]string, len(f))
	for i, n := range f {
		numbers[i] = strconv.Itoa(n)
	}
	return strings.Join(numbers, ",")
}

// Set reads what String returns.
func (f *Faults) Set(text string) error {
	switch text {
	case "all":
		*f = nil
		return nil
	case "none":
		*f = Faults{}
		return nil
	}
	var numbers Faults
	for word := range strings.SplitSeq(text, ",") {
		n, err := strconv.Atoi(strings.TrimSpace(word))
		if err != nil || n < 1 {
			return fmt.Errorf("%q is not the number of a fault; give all, none, or numbers such as 2,5", word)
		}
		numbers = append(numbers, n)
	}
	*f = numbers
	return nil
}

func (f Faults) keeps(fault int) bool { return f == nil || slices.Contains(f, fault) }

// RunOptions say what [Run] does.
type RunOptions struct {
	Seed uint64
	// Jobs are the jobs to run. Without any, the seed makes some up.
	Jobs   []*jobspec.File
	Faults Faults

	// Timeline, if set, gets a line for each fault, event and change in the world.
	Timeline io.Writer
	// Verbose puts every message into the timeline.
	Verbose bool
}

// Result is how a run went.
type Result struct {
	// Violation is the first invariant that broke, or nil.
	Violation *Violation
	// Hash covers every input and output of the actors. Equal hashes mean equal runs.
	Hash      string
	Faults    int // how many the seed has, chosen or not
	Steps     int
	Simulated time.Duration
}

// Violation is a broken invariant: a bug in Troupe or in its model, never in a job.
type Violation struct {
	At        time.Duration // since the start
	Invariant string
	Text      string
}

func (v *Violation) Error() string {
	return fmt.Sprintf("invariant %q broke at %s: %s", v.Invariant, timeline.Elapsed(v.At), v.Text)
}

func newViolation(v *check.Violation) *Violation {
	if v == nil {
		return nil
	}
	return &Violation{v.At.Sub(model.Epoch), v.Invariant, v.Text}
}

// Run submits jobs to a simulated node and lets a seed's faults strike. Then it
// ends the faults and waits for the node to converge, stops the jobs, and looks for
// leaks. Whatever a template reads gets a made-up value.
//
// The error is for a job that is not valid, or a timeline that cannot be written.
func Run(options RunOptions) (Result, error) {
	jobs, err := compileAll(options.Jobs)
	if err != nil {
		return Result{}, err
	}
	trace, lines := sha256.New(), &printer{to: options.Timeline, verbose: options.Verbose}
	outcome := run.Run(run.Options{
		Kinds: actors.Kinds(), Seed: options.Seed, Jobs: jobs, Keep: options.Faults.keeps, Record: lines.recorder(), Trace: trace,
	})
	return Result{newViolation(outcome.Violation), hex.EncodeToString(trace.Sum(nil)[:16]), outcome.Faults, outcome.Steps, outcome.Simulated}, lines.err
}

func compileAll(files []*jobspec.File) (jobs []*messages.Job, err error) {
	for _, file := range files {
		job, problems := compile(file)
		if job == nil {
			return nil, problems.Err()
		}
		jobs = append(jobs, job)
	}
	return jobs, nil
}

func compile(file *jobspec.File) (*messages.Job, jobspec.Problems) {
	if file == nil {
		file = jobspec.FromAPI(nil)
	}
	return file.Compile(jobspec.CompileOptions{})
}

// printer writes a timeline until the first error.
type printer struct {
	to      io.Writer
	verbose bool
	err     error
}

func (p *printer) recorder() func(simnode.Entry) {
	if p.to == nil {
		return nil
	}
	return func(e simnode.Entry) {
		if p.err == nil && (p.verbose || e.Notable()) {
			_, p.err = fmt.Fprintln(p.to, e)
		}
	}
}
