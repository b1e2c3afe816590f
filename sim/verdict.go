package sim

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/engine/timeline"
	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/internal/sim/run"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
)

// Scenario says what happens to given jobs besides faults, and what is required of them.
type Scenario struct {
	// Then are the next versions of some of the jobs, which are submitted once all are healthy.
	// One that equals the first version replaces every replica.
	Then []*jobspec.File
	// Data is what templates read. A name is a Consul key, or else secret:PATH or nomadVar:PATH
	// with a JSON object of strings as its value. What is not here gets a made-up value that works.
	Data map[string]string
	// BadKey is a name as in Data. Once the jobs are healthy, or after an upgrade, it gets a value
	// that crashes the tasks which start with it. It is corrected a minute after the jobs' longest deadline.
	BadKey string
	// BadVersion makes the main tasks of the groups that Then changes crash. Without Then, it does that to all groups.
	BadVersion bool
	// MinHealthy is how many healthy replicas every group must keep, once it has been healthy.
	MinHealthy int
}

// Verdict is how given jobs fared in a run. No program runs in a simulation, so it takes every
// task to start, pass its checks and obey signals, unless a fault or the [Scenario] says otherwise.
type Verdict struct {
	Groups []GroupVerdict
	// Problems are the jobs that do not become healthy even without a fault.
	Problems []Problem `json:",omitempty"`
	// Shortfalls are the groups that had fewer healthy replicas than [Scenario.MinHealthy].
	Shortfalls []Shortfall `json:",omitempty"`
	// Notes say what the simulation had to assume about these jobs.
	Notes []string `json:",omitempty"`
}

// Failed reports whether there is a problem or a shortfall. A nil verdict has none.
func (v *Verdict) Failed() bool { return v != nil && len(v.Problems)+len(v.Shortfalls) > 0 }

// GroupVerdict is how one group fared. Its replicas are counted from when all are first healthy,
// except while a simulated operator has stopped the job or scaled it down.
type GroupVerdict struct {
	Job   messages.JobKey
	Group string
	Count int // of the last version that is given
	// Finite is set for a batch job, whose replicas are not counted.
	Finite bool
	// WasHealthy says that all replicas were healthy once. Without it, Fewest and WithNone are 0.
	WasHealthy bool
	Fewest     int           // healthy replicas
	FewestAt   time.Duration // since the start
	WithNone   time.Duration // in all
	AtEnd      int           // healthy replicas, after the faults
	// Deployments are those that the group took part in, oldest first.
	Deployments []messages.Deployment
}

// Problem is a version of a job that does not become healthy, or a batch job that does not complete.
type Problem struct {
	Job     messages.JobKey
	Upgrade bool // it is the version in [Scenario.Then]
	// Outcome is what becomes of it, and Causes say why, in the terms of the job file.
	Outcome string
	Causes  []string
}

func (p Problem) String() string {
	subject := "job " + p.Job.String()
	if p.Upgrade {
		subject = "the next version of " + subject
	}
	return strings.Join(append([]string{subject + " fails even without faults: " + p.Outcome}, p.Causes...), "\n  ")
}

// Shortfall is a group that had too few healthy replicas.
type Shortfall struct {
	Job             messages.JobKey
	Group           string
	Healthy, Needed int
	At              time.Duration // since the start
}

func (s Shortfall) String() string {
	return fmt.Sprintf("%s.%s has %d healthy at %s, and must have %d", s.Job, s.Group, s.Healthy, strings.TrimSpace(timeline.Elapsed(s.At)), s.Needed)
}

// judged returns a run's verdict, or nil if it had no given jobs.
func (s *Scenario) judged(outcome run.Outcome) *Verdict {
	if outcome.Verdict == nil {
		return nil
	}
	v := &Verdict{Notes: outcome.Verdict.Notes}
	for _, p := range outcome.Verdict.Problems {
		v.Problems = append(v.Problems, Problem(p))
	}
	for _, g := range outcome.Verdict.Groups {
		if v.Groups = append(v.Groups, GroupVerdict(g)); g.WasHealthy && g.Fewest < s.MinHealthy {
			v.Shortfalls = append(v.Shortfalls, Shortfall{g.Job, g.Group, g.Fewest, s.MinHealthy, g.FewestAt})
		}
	}
	return v
}

// unread is the error for a run in which BadKey could have no effect.
func (s *Scenario) unread(outcome run.Outcome) error {
	if outcome.Verdict != nil && outcome.Verdict.BadKeyUnread {
		return invalidf("no template reads %s, so a bad value would change nothing", s.BadKey)
	}
	return nil
}

// compile checks the scenario. then are its files, as a node has admitted them.
func (s *Scenario) compile(jobs, then []*messages.Job) (run.Scenario, error) {
	compiled := run.Scenario{Then: then, BadVersion: s.BadVersion, Data: map[model.Datum]string{}}
	switch {
	case s.MinHealthy < 0:
		return compiled, invalidf("the number of healthy replicas cannot be %d", s.MinHealthy)
	case len(jobs) == 0 && (len(then)+len(s.Data)+len(s.BadKey)+s.MinHealthy > 0 || s.BadVersion):
		return compiled, invalidf("an upgrade, data, a bad key or version, and a number of healthy replicas all need a job file")
	}
	for _, list := range [][]*messages.Job{jobs, then} {
		for i, job := range list {
			same := func(other *messages.Job) bool { return other.Key == job.Key }
			if slices.ContainsFunc(list[:i], same) {
				return compiled, invalidf("job %s is given twice; give a next version as the upgrade", job.Key)
			} else if !slices.ContainsFunc(jobs, same) {
				return compiled, invalidf("the upgrade is for job %s, which has no first version", job.Key)
			}
		}
	}
	if s.BadKey != "" {
		compiled.BadKey = datum(s.BadKey)
	}
	for _, name := range slices.Sorted(maps.Keys(s.Data)) {
		d, fields := datum(name), map[string]string(nil)
		if d.Name == "" {
			return compiled, invalidf("%q is not the name of a key, a secret or a variable", name)
		} else if d.Kind != "key" && (json.Unmarshal([]byte(s.Data[name]), &fields) != nil || fields == nil) {
			return compiled, invalidf(`the value of %s must be a JSON object of strings, such as {"user":"app"}`, name)
		}
		compiled.Data[d] = s.Data[name]
	}
	return compiled, nil
}

func datum(name string) model.Datum {
	if kind, path, ok := strings.Cut(name, ":"); ok && (kind == "secret" || kind == "nomadVar") {
		return model.Datum{Kind: kind, Name: strings.Trim(path, "/")}
	}
	return model.Datum{Kind: "key", Name: strings.TrimPrefix(name, "/")}
}

// invalidError is a [troupe.ErrInvalid] with a text of its own.
type invalidError string

func (e invalidError) Error() string { return string(e) }
func (invalidError) Unwrap() error   { return troupe.ErrInvalid }

func invalidf(format string, args ...any) error { return invalidError(fmt.Sprintf(format, args...)) }

// GroupSummary is the worst that a group met in a sweep.
type GroupSummary struct {
	Job    messages.JobKey
	Group  string
	Count  int
	Finite bool
	// WasHealthy, Fewest and WithNone are as in [GroupVerdict]. Each seed is the lowest that shows its figure.
	WasHealthy   bool
	Fewest       int
	FewestSeed   uint64
	WithNone     time.Duration
	WithNoneSeed uint64
	// Deployments counts them by how they ended.
	Deployments map[messages.DeploymentState]int
}

// add gives the same summary in whatever order seeds come.
func (s *GroupSummary) add(seed uint64, g GroupVerdict) {
	if s.Deployments == nil {
		*s = GroupSummary{Job: g.Job, Group: g.Group, Count: g.Count, Finite: g.Finite, Deployments: map[messages.DeploymentState]int{}}
	}
	for _, d := range g.Deployments {
		s.Deployments[d.State]++
	}
	if !g.WasHealthy {
		return
	}
	if !s.WasHealthy || g.Fewest < s.Fewest || g.Fewest == s.Fewest && seed < s.FewestSeed {
		s.Fewest, s.FewestSeed = g.Fewest, seed
	}
	if !s.WasHealthy || g.WithNone > s.WithNone || g.WithNone == s.WithNone && seed < s.WithNoneSeed {
		s.WithNone, s.WithNoneSeed = g.WithNone, seed
	}
	s.WasHealthy = true
}
