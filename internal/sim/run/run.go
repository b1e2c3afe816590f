// Package run turns a seed into a whole simulation: a machine, jobs unless some are
// given to be judged, and a few seconds of faults. Then it heals the world and requires the
// node to converge, and at last it stops every job and requires that nothing is left.
package run

import (
	"cmp"
	"fmt"
	"hash"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/engine/view"
	"github.com/troupe/troupe/internal/sim/check"
	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/internal/sim/simnode"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
)

// The streams of a seed.
const (
	machineStream = iota
	jobStream
	planStream
	snapshotStream
	probeStream
	correctionStream
	endStream
	firstFaultStream
)

// These lie beyond those of the faults.
const (
	roomStream = 1<<32 + iota
	schedulerStream
	linkStream
	orderStream
	gateStream
	moveStream
)

// Options say what to run.
type Options struct {
	Kinds []loop.Kind
	Seed  uint64
	Jobs  []*messages.Job // none: the seed makes some up
	// Node, if set, describes the node for Jobs. Otherwise the machine is made to fit them.
	Node *messages.Node
	// Scenario is for Jobs.
	Scenario Scenario
	// Keep says which of the seed's faults happen. They count from 1. Nil keeps all.
	Keep func(fault int) bool
	// Restores is how often the actors are replaced by those of their snapshot, which
	// must make no difference. 0 leaves it to the seed, and -1 means never.
	Restores int

	Record func(simnode.Entry) // may be nil
	Trace  hash.Hash           // may be nil
}

// Outcome is how a run went.
type Outcome struct {
	Violation *check.Violation // the first, or nil
	Faults    int              // how many the seed has, kept or not
	Steps     int
	Simulated time.Duration
	Verdict   *Verdict // nil without given jobs
}

type run struct {
	options Options
	node    *simnode.Node
	jobs    []*messages.Job // the latest version of each

	latency         time.Duration
	faultPeriod     time.Duration // how long faults are injected
	convergeTimeout time.Duration // how long convergence may take
	maxSteps        int           // and how many steps, so that a node that churns fails soon
	crowded         bool          // the node may lack room for the jobs

	// With one of these, the node's own scheduler is idle. decided says that allocations are Decided.
	placer  *placer
	servers *servers
	decided bool

	tally *tally // nil unless given jobs are being judged
	kept  int    // faults

	corrupted []model.Datum
	healed    bool
	sent      int // commands that may have a sender
}

// Run runs one seed.
func Run(options Options) Outcome {
	// Only a run without faults shows whether an upgrade can work. If it cannot, that run is the one to show.
	if s := options.Scenario; s.rehearses() {
		calm := options
		calm.Keep, calm.Record, calm.Trace = func(int) bool { return false }, nil, nil
		if v := runOnce(calm).Verdict; len(v.Problems) > 0 || v.BadKeyUnread {
			options.Keep = calm.Keep
		}
	}
	return runOnce(options)
}

func runOnce(options Options) (o Outcome) {
	r := newRun(options)
	defer r.node.Close()
	if len(options.Jobs) > 0 {
		o.Verdict, o.Faults = r.judgeJobs()
	} else {
		o.Faults = r.begin()
		r.pass(r.faultPeriod + r.faultPeriod/4)
		r.heal()
	}
	if o.Verdict == nil || len(o.Verdict.Problems) == 0 {
		r.await(r.node.Checker.Unsettled)
		r.probe()
		r.starveChecks()
		r.probeCorrection()
		r.probeLink()
	}
	r.end()
	o.Violation, o.Steps, o.Simulated = r.node.Checker.Violation, r.node.Steps, r.node.Elapsed()
	return o
}

func newRun(options Options) *run {
	d := newRNG(options.Seed, machineStream)
	r := &run{options: options, jobs: slices.Clone(options.Jobs), latency: d.millis(1, 2, 10), faultPeriod: time.Minute, convergeTimeout: 3 * time.Hour, maxSteps: 1_000_000}
	r.node = simnode.New(simnode.Options{
		Kinds: options.Kinds, Seed: options.Seed, Latency: r.latency, InventData: true,
		Record: options.Record, Trace: options.Trace, Recode: d.oneIn(16),
	})
	w := r.node.World
	w.Node = *cmp.Or(options.Node, &w.Node)
	w.Node.FollowAddress = true
	w.Consul.Facts.ACLs = d.oneIn(2)
	w.Node.ConsulConnections = pick(d, 100, 100, 12, 8)
	if options.Node != nil {
		return r
	}
	if len(r.jobs) > 0 {
		for _, job := range slices.Concat(r.jobs, options.Scenario.Then) {
			Provide(&w.Node, job)
			satisfy(&w.Node, job)
		}
		return r
	}
	r.jobs, r.faultPeriod, r.convergeTimeout = generateJobs(newRNG(options.Seed, jobStream)), 4*time.Second, 20*time.Minute
	addOrder(newRNG(options.Seed, orderStream), r.jobs)
	r.crowded, r.maxSteps = !joins(options.Seed) && crowd(newRNG(options.Seed, roomStream), &w.Node, r.jobs), 10_000
	if placing := d.oneIn(10); joins(options.Seed) {
		r.join(newRNG(options.Seed, schedulerStream))
	} else if placing {
		r.placer = newPlacer(r, newRNG(options.Seed, schedulerStream))
	}
	w.Node.HostVolumes["data"], w.Node.HostNetworks["private"] = messages.HostVolume{Path: "/srv/data"}, "127.0.0.2"
	w.Node.KeepFor, w.Node.KeepAllocs, w.Node.VaultPoll = pick(d, time.Hour, 2*time.Second), pick(d, 5, 1), 2*time.Second
	w.Node.MaxPort = w.Node.MinPort + pick(d, 40, 12000)
	w.Vault.TokenTTL, w.Vault.LeaseTTL, w.Vault.MaxTTL = d.millis(2000, 5000), d.millis(4000, 60000), d.millis(0, 0, 9000)
	w.Node.VaultToken = d.oneIn(8)
	if d.oneIn(8) {
		w.Consul.Facts.Version, w.Consul.Facts.Envoy = "1.7.3", nil
	}
	w.Consul.DiscardOutput, w.Consul.DownInstances = d.oneIn(4), d.oneIn(4)
	w.Consul.TokenLag, w.Vault.ChildrenOnly, w.Vault.OtherPages = d.millis(0, 50, 700), d.oneIn(4), d.IntN(4)
	w.Vault.Logins = d.oneIn(3) && !w.Node.VaultToken
	return r
}

// begin starts the agent and the jobs, and returns the number of faults to come.
func (r *run) begin() int {
	r.node.Start()
	r.planServices(newRNG(r.options.Seed, gateStream))
	return r.planFaults(r.submit)
}

// planFaults schedules all that a seed does to running jobs, and returns the number of faults. It calls start for each job first.
func (r *run) planFaults(start func(*messages.Job)) int {
	d := newRNG(r.options.Seed, planStream)
	for _, job := range r.jobs {
		start(job)
		if job.Parameterized != nil || job.Periodic != nil || d.oneIn(50) {
			for range 2 {
				own := newRNG(d.Uint64(), 0)
				r.later(d.upTo(r.faultPeriod/2), func() { r.dispatch(own, job) })
			}
		}
	}
	snapshots := newRNG(r.options.Seed, snapshotStream)
	for range cmp.Or(r.options.Restores, snapshots.IntN(9)/8) {
		r.later(snapshots.upTo(pick(snapshots, 20*r.latency, r.faultPeriod, r.faultPeriod)), r.node.Restore)
	}
	return r.plan(d)
}

func (r *run) failed() bool { return r.node.Checker.Violation != nil }

// watch is failed for the loop that lets time pass, which also keeps the tally.
func (r *run) watch() bool {
	if r.tally != nil {
		r.tally.sample()
	}
	return r.failed()
}

func (r *run) pass(d time.Duration) { r.node.RunUntil(d, r.watch) }

func (r *run) heal() {
	if r.healed = true; r.failed() {
		return
	}
	r.node.Note("the faults end")
	r.node.World.Heal()
	r.node.World.Consul.Facts.Version = model.ConsulVersion // an old one refuses some jobs for good
	r.node.ResetBehaviour(messages.TaskRef{})
	r.node.ClearTraps()
	d := newRNG(r.options.Seed, endStream)
	for _, datum := range r.corrupted {
		r.node.Set(datum, freshValue(d))
	}
	if r.node.Checker.Suspended() {
		r.node.Crash()
	}
	if r.startAgent(); r.servers != nil {
		r.servers.wake()
	}
	for _, job := range r.node.View.Jobs() {
		if job.Status.Job != nil && job.Status.Job.Periodic != nil { // or the node would never come to rest
			r.send(command.StopJob{ForJob: command.ForJob{Job: job.Status.Key}})
		}
	}
}

// await lets time pass until there is no violation, and fails the run if that takes too long.
func (r *run) await(pending func() *check.Violation) {
	start, steps := r.node.Elapsed(), r.node.Steps
	for !r.failed() {
		violation, waited := pending(), r.node.Elapsed()-start
		if violation == nil {
			return
		}
		if waited > r.convergeTimeout || r.node.Steps-steps > r.maxSteps {
			r.node.Checker.Fail(violation.Invariant, "after %s without a fault, %s", waited.Round(time.Second), violation.Text)
			return
		}
		if r.unblockDeployments(); r.placer != nil {
			r.placer.confirm()
		}
		if vault := &r.node.World.Vault; r.node.Steps-steps > r.maxSteps/2 && r.restartsInTurnForLeases() {
			vault.LeaseTTL = max(vault.LeaseTTL, time.Minute)
		}
		r.pass(200*time.Millisecond + waited/8)
	}
}

// restartsInTurnForLeases reports whether leases of a few seconds could keep some replica restarting at every moment.
func (r *run) restartsInTurnForLeases() bool {
	return slices.ContainsFunc(r.node.View.Allocs(messages.JobKey{}, ""), func(a view.Alloc) bool {
		return a.Status.Index >= 2 && slices.ContainsFunc(a.Status.Job.Group(a.Status.Group).Tasks, func(t messages.Task) bool {
			return slices.ContainsFunc(t.Templates, func(template messages.Template) bool {
				ref := messages.TaskRef{Alloc: a.Status.ID, Name: t.Name}
				return template.ChangeMode == messages.ChangeRestart && !a.Status.State.Final() && r.node.World.Preview(ref, template).Leased
			})
		})
	})
}

// probe checks how fast a converged node reacts: a changed key is
// rendered, and services are back in an emptied Consul, within two seconds.
func (r *run) probe() {
	const promise = 2 * time.Second
	d, w, checker := newRNG(r.options.Seed, probeStream), r.node.World, r.node.Checker
	if r.failed() || checker.RestartsExhausted() || !d.oneIn(3) {
		return
	}
	pending, datum := checker.Unregistered, pick(d, w.Data()...)
	if datum.Kind != "key" || d.oneIn(2) {
		r.restartConsul()
		r.node.RunUntil(time.Second, func() bool { return w.Consul.Condition() == model.Up })
	}
	if datum.Kind == "key" {
		r.node.Set(datum, freshValue(d))
		pending = checker.Unrendered
	}
	// The world's own slowness is not the node's fault.
	limit := promise + 50*r.latency + checker.LongestWait()
	if slices.ContainsFunc(w.Data(), func(d model.Datum) bool { return d.Kind == "service" }) {
		limit += effect.CatalogSyncGrace
	}
	for waited := time.Duration(0); !r.failed(); waited += promise / 10 {
		violation := pending()
		if violation == nil {
			break
		}
		// An agent that started during an outage cannot tell a down instance from an unchecked one.
		refusing := w.Now().Sub(w.Consul.FirstAnswerRefusedAt) < promise
		if waited > limit && (!refusing || waited > limit+effect.CatalogCheckGrace) {
			checker.Fail("prompt", "%s after the change, %s", waited, violation.Text)
		}
		r.pass(promise / 10)
	}
	r.await(checker.Unsettled)
}

// probeCorrection gives a key a value that crashes its readers. Once that has failed a
// replica, a good value must have it replaced within two seconds.
func (r *run) probeCorrection() {
	const promise = 2 * time.Second
	d, checker := newRNG(r.options.Seed, correctionStream), r.node.Checker
	datum := pick(d, r.node.World.Data()...)
	if r.failed() || checker.RestartsExhausted() || datum.Kind != "key" || !d.oneIn(4) {
		return
	}
	r.node.Set(datum, model.Crashing)
	for range 20 {
		if r.pass(r.faultPeriod / 16); checker.Uncorrected() != nil {
			break
		}
	}
	r.node.Set(datum, freshValue(d))
	r.pass(promise + 50*r.latency)
	if violation := checker.Uncorrected(); violation != nil && !r.failed() {
		checker.Fail("prompt", "%s after the correction, %s", promise, violation.Text)
	}
	r.await(checker.Unsettled)
}

func (r *run) end() {
	d := newRNG(r.options.Seed, endStream)
	if !r.failed() && d.oneIn(3) {
		r.send(command.Shutdown{Mode: command.StopTasks})
		r.await(func() *check.Violation {
			if r.node.View.ShutdownDone() == nil {
				return &check.Violation{Invariant: "shutdown", Text: "the shutdown has not ended"}
			}
			return nil
		})
	}
	for _, purge := range []bool{false, true} {
		if r.failed() || !purge && d.oneIn(2) {
			continue
		}
		if r.servers != nil {
			r.endJoined(purge)
			continue
		}
		asked := map[messages.JobKey]bool{}
		r.await(func() *check.Violation {
			// A job whose actor waits to be restarted after its panics shows up late.
			for _, job := range r.node.View.Jobs() {
				if key := job.Status.Key; !asked[key] {
					asked[key] = true
					r.send(command.StopJob{ForJob: command.ForJob{Job: key}, Purge: purge})
				}
			}
			if jobs := r.node.View.Jobs(); purge && len(jobs) > 0 {
				return &check.Violation{Invariant: "converges", Text: fmt.Sprintf("job %s has not been purged", jobs[0].Status.Key)}
			}
			return r.node.Checker.Leaked()
		})
	}
}
