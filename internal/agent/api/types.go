package api

import (
	"cmp"
	"slices"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/messages"
)

// The routes that Nomad does not have. All but PathHealth take namespace=, whose
// default is "default"; "*" is all of them. Those that read jobs and allocations
// are blocking queries, so nomad/api's Raw().Query fits them.
const (
	// PathJobs answers GET with []Job, without Allocs. It takes prefix=.
	PathJobs = "/v1/troupe/jobs"
	// PathJob, followed by a job's whole id, answers GET with a Job.
	PathJob = "/v1/troupe/job/"
	// PathAllocs answers GET with []Alloc, oldest first. It takes prefix= and job=.
	PathAllocs = "/v1/troupe/allocations"
	// PathAlloc, followed by an allocation's whole id, answers GET with an Alloc that has its Checks.
	PathAlloc = "/v1/troupe/allocation/"
	// PathEvents answers GET with one troupe.Event on each line. It takes job=, children=true, alloc=,
	// backlog=N, since=, after= with epoch=, and follow=false. While nothing happens it sends empty lines.
	PathEvents = "/v1/troupe/events"
	// PathHealth answers GET with a Health, and with status 503 unless that is OK.
	PathHealth = "/v1/troupe/health"
	// PathUsage answers GET with a Usage. It takes job=, which covers that job's children too.
	PathUsage = "/v1/troupe/usage"
	// PathLink answers a PUT of a LinkRequest with a Link.
	PathLink = "/v1/troupe/link"
	// PathBackup answers GET with a backup of the whole node. It takes data=true.
	PathBackup = "/v1/troupe/backup"
	// PathTokens answers GET with []access.Token, and a PUT of a TokenRequest with a NewToken.
	PathTokens = "/v1/troupe/tokens"
	// PathToken, followed by a token's name, answers DELETE with the access.Token that it has revoked.
	PathToken = "/v1/troupe/token/"
	// PathPreview answers a PUT of {"Job": JOB} with []troupe.Preview.
	PathPreview = "/v1/troupe/preview"
)

// Job is all that the node knows about a job.
type Job struct {
	troupe.Job
	Name          string
	Type          messages.JobType
	Parent        string `json:",omitempty"`
	Periodic      bool   `json:",omitempty"`
	Parameterized bool   `json:",omitempty"`
	// Groups has the groups of the current version, in order.
	Groups []Group
	// WaitsFor has the services of troupe_wait_for. BuiltinServices and ConsulServices are the job's own.
	WaitsFor, BuiltinServices, ConsulServices []string `json:",omitempty"`
	// Failing lists the checks that do not pass.
	Failing []FailingCheck `json:",omitempty"`
	// Allocs is oldest first.
	Allocs []Alloc `json:",omitempty"`
}

// CanRestart reports whether a restart of an allocation does anything. It replaces a
// finished one that has failed, and has been neither stopped nor replaced.
func (j Job) CanRestart(a Alloc) bool {
	return !a.State.Final() || !j.Placed && a.Current() && (a.State == messages.AllocFailed || !j.Type.Finite())
}

// FailingCheck is a check of one of a job's allocations.
type FailingCheck struct {
	Alloc troupe.AllocID
	Group string
	Index int
	troupe.Check
}

// Group counts the allocations of a group by their state. One whose main tasks do not all run is pending.
type Group struct {
	Name string
	messages.Replicas
	Pending, Running, Complete, Failed int
	// IgnoresChecks says that its rollouts go by the states of tasks, or by hand.
	IgnoresChecks bool `json:",omitempty"`
	// ProgressDeadline is how long a rollout may go without a healthy replica, or 0.
	ProgressDeadline time.Duration `json:",omitempty"`
}

// Alloc is all that the node knows about an allocation. Placement.Job names its job.
type Alloc struct {
	troupe.Alloc
	Checks []troupe.Check `json:",omitempty"`
}

// Health lists the problems of the agent itself.
type Health struct {
	// OK is false while the store, Consul, Vault, the cluster or a driver has trouble.
	OK      bool
	Version string
	troupe.Health
}

// Registered answers PUT /v1/jobs. It is Nomad's answer, and the node's receipt.
type Registered struct {
	EvalID                                 string
	EvalCreateIndex, JobModifyIndex, Index uint64
	// Warnings has one on each line.
	Warnings string

	Job     troupe.JobKey
	Version int
	// Unchanged says that the node had this very job already.
	Unchanged bool
	// DeploymentID is empty if the version has no rollout.
	DeploymentID string
}

// Current returns, by group and index, the allocations that have not been replaced or retired.
func Current(allocs []Alloc) []Alloc {
	allocs = slices.DeleteFunc(slices.Clone(allocs), func(a Alloc) bool { return a.Next != "" && a.State.Final() })
	if slices.ContainsFunc(allocs, func(a Alloc) bool { return a.Stop == "" }) {
		allocs = slices.DeleteFunc(allocs, func(a Alloc) bool { return a.Stop != "" && a.State.Final() })
	}
	slices.SortStableFunc(allocs, func(a, b Alloc) int { return cmp.Or(cmp.Compare(a.Group, b.Group), a.Index-b.Index) })
	return allocs
}
