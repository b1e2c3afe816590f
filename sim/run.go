package sim

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/actors"
	"github.com/troupe/troupe/internal/engine/backend"
	"github.com/troupe/troupe/internal/engine/timeline"
	"github.com/troupe/troupe/internal/sim/run"
	"github.com/troupe/troupe/internal/sim/simnode"
	engine "github.com/troupe/troupe/internal/sim/trial"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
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
	Jobs []*jobspec.File
	// Node is the config of the node that runs Jobs, as in [Config]. If it is nil, the
	// machine also meets their = constraints.
	Node   *troupe.Config
	Faults Faults
	// Scenario is for Jobs.
	Scenario Scenario

	// Timeline, if set, gets a line for each fault, event and change in the world.
	Timeline io.Writer
	// Verbose puts every message into the timeline.
	Verbose bool
	// OnEvent, if set, gets each event.
	OnEvent func(messages.Event)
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
	// Verdict is on the given jobs, and nil without any.
	Verdict *Verdict `json:",omitempty"`
	// Failure is set if the verdict has failed. It has only the faults that matter.
	Failure *Failure `json:",omitempty"`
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

// Run submits jobs to a simulated node and injects a seed's faults. Then it
// ends the faults and waits for the node to converge, stops the jobs, and looks for leaks.
//
// Given jobs must become healthy before the faults and the scenario begin, and get a [Verdict].
// Their templates are executed in a helper process, which needs [troupe.RunHelper]. Without
// that they are taken to work, and the verdict has a note.
//
// The error is for a job, a config or a scenario that is refused, or a timeline that cannot be written.
func Run(options RunOptions) (Result, error) {
	base, err := admit(options.Node, options.Jobs, options.Scenario)
	if err != nil {
		return Result{}, err
	}
	defer base.Scenario.Templates.Close()
	base.Seed, base.Keep = options.Seed, options.Faults.keeps
	o, trace, lines := base, sha256.New(), &printer{to: options.Timeline, verbose: options.Verbose}
	if o.Trace = trace; options.Timeline != nil || options.OnEvent != nil {
		o.Record = func(e simnode.Entry) {
			if event, ok := e.Output.(messages.Event); ok && options.OnEvent != nil {
				options.OnEvent(event)
			}
			lines.print(e)
		}
	}
	outcome := run.Run(o)
	result := Result{
		Violation: (*Violation)(outcome.Violation), Hash: hex.EncodeToString(trace.Sum(nil)[:16]),
		Faults: outcome.Faults, Steps: outcome.Steps, Simulated: outcome.Simulated, Verdict: options.Scenario.judged(outcome),
	}
	if result.Violation == nil && result.Verdict.Failed() {
		result.Failure = new(shrink(context.Background(), base, &options.Scenario, outcome))
	}
	return result, cmp.Or(options.Scenario.unread(outcome), lines.err)
}

// admit compiles and checks jobs as a node with that config does, and returns the options for
// running them. The caller closes their Templates.
func admit(config *troupe.Config, files []*jobspec.File, scenario Scenario) (run.Options, error) {
	c := &collector{simulation: newSimulation(Config{Node: config})}
	node, err := c.attach(Config{Node: config}, c)
	if err != nil {
		return run.Options{}, err
	}
	for _, file := range slices.Concat(files, scenario.Then) {
		if _, err := node.Submit(context.Background(), file); err != nil {
			return run.Options{}, err
		}
	}
	options := run.Options{Kinds: actors.Kinds(), Jobs: c.jobs[:len(files)]}
	if options.Scenario, err = scenario.compile(options.Jobs, c.jobs[len(files):]); err != nil {
		return run.Options{}, err
	}
	options.Scenario.Templates = engine.New(options.Scenario.Data, c.secrets.Reveal, config == nil || slices.Contains(config.Templates.AllowFunctions, "writeToFile"))
	if config != nil && len(files) > 0 {
		options.Node = new(node.Info())
	}
	return options, nil
}

// collector is a backend that keeps the submitted jobs instead of running them.
type collector struct {
	*simulation
	jobs []*messages.Job
}

func (c *collector) Call(_ context.Context, cmd command.Command, _ *backend.Attachments) (command.Reply, error) {
	c.jobs = append(c.jobs, jobOf(cmd))
	return command.Reply{}, nil
}

// printer writes a timeline until the first error.
type printer struct {
	to      io.Writer
	verbose bool
	err     error
}

func (p *printer) print(e simnode.Entry) {
	if p.to != nil && p.err == nil && (p.verbose || e.Notable()) {
		_, p.err = fmt.Fprintln(p.to, e)
	}
}
