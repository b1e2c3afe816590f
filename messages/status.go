package messages

import (
	"cmp"
	"fmt"
	"time"
)

// Time is an instant in Unix nanoseconds. Zero means never.
type Time int64

// Add returns the instant d later.
func (t Time) Add(d time.Duration) Time { return t + Time(d) }

// Sub returns the time from u until t.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }

// Std converts t for the time package.
func (t Time) Std() time.Time {
	if t == 0 {
		return time.Time{}
	}
	return time.Unix(0, int64(t))
}

// JobState is the overall state of a job.
type JobState string

// The states of a job.
const (
	JobPending JobState = "pending" // it wants allocations, and none runs yet
	JobRunning JobState = "running"
	JobDead    JobState = "dead" // nothing runs, and nothing will
)

// JobStatus is the state of a job. It is published whenever it changes.
type JobStatus struct {
	notice
	Key       JobKey
	Job       *Job `json:"-"`
	State     JobState
	Stopped   bool `json:",omitempty"`
	Placed    bool `json:",omitempty"` // a scheduler places its allocations
	Failed    bool `json:",omitempty"` // it is dead because an allocation failed for good
	CreatedAt Time

	Versions      []Version      // the current one first
	Deployments   []Deployment   `json:",omitempty"` // the latest first
	ScalingEvents []ScalingEvent `json:",omitempty"` // the latest first
	// Unplaced says, for each group that does not fit this node, what it lacks.
	Unplaced map[string]string `json:",omitempty"`
	// Recovering lists the allocations that have been restarted or placed in their turn, and are not healthy yet.
	Recovering []AllocID `json:",omitempty"`
	// Notes say in plain words what the job is waiting for.
	Notes      []string `json:",omitempty"`
	NextLaunch Time     `json:",omitempty"`
	RunHistory
}

// Version is one version of a job.
type Version struct {
	Number      int
	Spec        SpecID
	SubmittedAt Time
	Stable      bool   `json:",omitempty"` // its deployment succeeded
	By          string `json:",omitempty"` // as in Event
	// Reason says what it does, unless it was submitted or placed, such as "reverts to version 2".
	Reason string `json:",omitempty"`
}

// ScalingEvent is a request to scale a group or, without a Count, a note of an autoscaler's.
type ScalingEvent struct {
	At       Time
	Group    string
	Count    *int   `json:",omitempty"`
	Previous int    // the count before it
	Version  int    // of the job after it
	Error    bool   `json:",omitempty"`
	Message  string `json:",omitempty"`
	Meta     JSON   `json:",omitempty"`
}

// Changes reports whether the event has made a new version.
func (e ScalingEvent) Changes() bool { return e.Count != nil && *e.Count != e.Previous }

// DeploymentState is the state of a deployment.
type DeploymentState string

// The states of a deployment. Only the first is not final.
const (
	DeploymentRunning    DeploymentState = "running"
	DeploymentSuccessful DeploymentState = "successful"
	DeploymentFailed     DeploymentState = "failed"
	DeploymentCancelled  DeploymentState = "cancelled"
)

// Deployment is the rollout of one version.
type Deployment struct {
	ID          string
	Version     int
	State       DeploymentState
	Description string
	Groups      []GroupRollout
}

// GroupRollout is one group's part in a deployment.
type GroupRollout struct {
	Group      string
	Desired    int
	Canaries   int  `json:",omitempty"` // how many it needs before promotion
	Promoted   bool `json:",omitempty"`
	Placed     int  `json:",omitempty"`
	Healthy    int  `json:",omitempty"`
	Unhealthy  int  `json:",omitempty"`
	ProgressBy Time `json:",omitempty"` // it fails unless another allocation is healthy by then
}

// AwaitsPromotion reports whether the group has canaries that have not been promoted.
func (g GroupRollout) AwaitsPromotion() bool { return g.Canaries > 0 && !g.Promoted }

// AllocState is the overall state of an allocation, in Nomad's words.
type AllocState string

// The states of an allocation. The last two are final: nothing of it runs, and
// all that it held is free.
const (
	AllocPending  AllocState = "pending"
	AllocRunning  AllocState = "running"
	AllocComplete AllocState = "complete"
	AllocFailed   AllocState = "failed"
)

// Final reports whether the allocation has finished.
func (s AllocState) Final() bool { return s == AllocComplete || s == AllocFailed }

// Health is a verdict on an allocation.
type Health string

// The verdicts. Empty means that there is none yet.
const (
	Healthy   Health = "healthy"
	Unhealthy Health = "unhealthy"
)

// StopOptions say how gently to stop.
type StopOptions struct {
	NoDelay bool `json:",omitempty"` // skip shutdown_delay
	Force   bool `json:",omitempty"` // kill at once, and run no poststop task
}

// Join returns options that are as hasty as either.
func (o StopOptions) Join(other StopOptions) StopOptions {
	return StopOptions{NoDelay: o.NoDelay || other.NoDelay, Force: o.Force || other.Force}
}

// Assignment is what a job has decided about one of its allocations.
type Assignment struct {
	ID        AllocID
	Group     string
	Index     int
	Spec      SpecID
	Version   int
	CreatedAt Time
	Previous  AllocID `json:",omitempty"` // the allocation that this one replaces
	Next      AllocID `json:",omitempty"` // the one that replaces it
	Inherits  AllocID `json:",omitempty"` // the one whose sticky disk it takes over

	// Migrate says that its sticky disk follows it from one node of a cluster to another.
	Migrate bool `json:",omitempty"`

	// ChosenPorts and ChosenIPs are what a scheduler asked for, by label or by TASK/LABEL. The Placement has all that it holds.
	ChosenPorts map[string]int    `json:",omitempty"`
	ChosenIPs   map[string]string `json:",omitempty"`
	// Cores are those that a scheduler has reserved, by task.
	Cores map[string][]int `json:",omitempty"`

	// ServicePrefix begins the ids of its services in Consul, and never changes. Empty
	// means NomadServicePrefix, as in the allocations that earlier releases placed.
	ServicePrefix string `json:",omitempty"`

	Deployment string `json:",omitempty"`
	Canary     bool   `json:",omitempty"`
	Health     Health `json:",omitempty"`
	// WhyUnhealthy is what it lacked when it got that verdict.
	WhyUnhealthy string `json:",omitempty"`

	// These are as a scheduler has given them. See troupe.Placement.
	Generation      uint64 `json:",omitempty"`
	Data            string `json:",omitempty"`
	Decided         bool   `json:",omitempty"`
	HoldAfterReboot bool   `json:",omitempty"`
	// ConfirmedIn is the boot in which its scheduler last placed it, with HoldAfterReboot.
	ConfirmedIn string `json:",omitempty"`
	// Refusal is why the node cannot run an allocation that is Decided. It fails at once.
	Refusal string `json:",omitempty"`

	// Stop is why the allocation must stop; empty while it is wanted.
	Stop        string      `json:",omitempty"`
	StopOptions StopOptions `json:",omitzero"`
}

// Current reports whether the allocation is the one for its index, or a canary that is meant
// to become that: it has been neither stopped nor replaced. It may have finished.
func (a *Assignment) Current() bool { return a.Stop == "" && a.Next == "" }

// Unconfirmed reports whether the allocation starts no task until its scheduler has placed it again.
func (a *Assignment) Unconfirmed(node *Node) bool {
	return a.HoldAfterReboot && a.ConfirmedIn != node.BootID
}

// Chosen returns the number and the address that a scheduler has chosen for a port. Each is zero if it has not.
func (a *Assignment) Chosen(port Port) (number int, ip string) {
	own := port.Task + "/" + port.Label
	return cmp.Or(a.ChosenPorts[own], a.ChosenPorts[port.Label]), cmp.Or(a.ChosenIPs[own], a.ChosenIPs[port.Label])
}

// In returns which allocation of a job this is, without its ports and address.
func (a *Assignment) In(job JobKey) Placement {
	return Placement{ID: a.ID, Job: job, Group: a.Group, Index: a.Index}
}

// AllocStatus is the state of an allocation. It is published whenever it changes.
type AllocStatus struct {
	notice
	Assignment
	Job       *Job `json:"-"`
	Placement Placement
	State     AllocState
	// HealthNow is healthy while its main tasks and proxies run, nothing is stopping it, its checks pass, and it has run for
	// min_healthy_time since any crash. It is empty while the node cannot tell, as before a check's first run, or while
	// Consul or a driver is down. Health is a rollout's verdict, which stays.
	HealthNow  Health `json:",omitempty"`
	Waiting    string `json:",omitempty"` // what holds it up
	Reason     string `json:",omitempty"` // why it ended, or is ending
	TimedOut   bool   `json:",omitempty"` // that is max_run_duration; as on Nomad, it still ends as complete
	MovedAt    Time   `json:",omitempty"` // when its ports last followed the node to another address
	FinishedAt Time   `json:",omitempty"`
}

// TaskPhase is where a task is in its life.
type TaskPhase string

// The phases of a task.
const (
	// TaskWaiting: no process; the allocation has not yet let it start.
	TaskWaiting TaskPhase = "waiting"
	// TaskPreparing: no process; its directories, tokens, artifacts, templates and
	// bootstrap are being made.
	TaskPreparing TaskPhase = "preparing"
	// TaskStarting: the run is on disk as an intent, and its process may exist.
	TaskStarting TaskPhase = "starting"
	// TaskRunning: the process runs, and its services are wanted.
	TaskRunning TaskPhase = "running"
	// TaskDraining: the process runs, while its services go and shutdown_delay passes.
	TaskDraining TaskPhase = "draining"
	// TaskStopping: the process has been signalled, and is killed after kill_timeout.
	TaskStopping TaskPhase = "stopping"
	// TaskBackoff: no process; the restart policy's delay is passing.
	TaskBackoff TaskPhase = "backoff"
	// TaskDead: no process, and none will come unless the whole allocation restarts.
	TaskDead TaskPhase = "dead"
)

// Alive reports whether the task is known to have a process.
func (p TaskPhase) Alive() bool { return p == TaskRunning || p == TaskDraining || p == TaskStopping }

// Active reports whether the task has a process, or may have one because it is starting.
func (p TaskPhase) Active() bool { return p == TaskStarting || p.Alive() }

// Stalled says what keeps an allocation's task from its restart, if none of its tasks has a process.
// Such an allocation counts as pending, although its state is AllocRunning.
func Stalled(tasks []TaskStatus) (why string) {
	for _, t := range tasks {
		if t.Phase.Alive() {
			return ""
		}
		if why == "" && t.Restarts > 0 && t.Phase != TaskDead {
			why = t.Waiting
		}
	}
	return why
}

// TaskStatus is the state of a task. It is published whenever it changes.
type TaskStatus struct {
	notice
	Task       TaskRef
	Driver     string
	Essential  bool `json:",omitempty"` // as [Task.Essential]
	Phase      TaskPhase
	Failed     bool  `json:",omitempty"`
	Run        int   `json:",omitempty"`
	PID        int   `json:",omitempty"`
	Restarts   int   `json:",omitempty"`
	StartedAt  Time  `json:",omitempty"`
	FinishedAt Time  `json:",omitempty"`
	Exit       *Exit `json:",omitempty"` // of the last run that ended

	Waiting string     `json:",omitempty"` // what holds it up
	Stale   string     `json:",omitempty"` // why its templates or its Vault token may be out of date
	Held    Held       `json:",omitzero"`
	Signals Signalling `json:",omitzero"`

	// Unknown is why the node cannot tell whether the process still runs, as while its driver does not answer.
	Unknown string `json:",omitempty"`
	// OOMAt is when the kernel last killed one of this run's processes for lack of memory, and the run went on.
	OOMAt Time `json:",omitempty"`

	Templates []TemplateStatus `json:",omitempty"`
	NextStart Time             `json:",omitempty"` // in TaskBackoff
	// Crash is its latest, or else the one that ended the allocation which this one replaces.
	Crash *Crash `json:",omitempty"`

	RestartedAt Time `json:",omitempty"`
	// RestartChain is what led to the last restart, from the first cause on.
	RestartChain []string `json:",omitempty"`
	Events       []Event  `json:",omitempty"` // the latest few, oldest first
}

// TemplateStatus is the state of one of a task's templates.
type TemplateStatus struct {
	Destination string
	// Watches names the data that it reads, up to MaxWatchesShown. MoreWatches counts the rest.
	Watches     []string `json:",omitempty"`
	MoreWatches int      `json:",omitempty"`
	RenderedAt  Time     `json:",omitempty"` // when its file last changed
	// Cause is what changed at ChangedAt, and led to that. Both are empty for the first file.
	Cause     string `json:",omitempty"`
	ChangedAt Time   `json:",omitempty"`
}

// MaxWatchesShown keeps the status of a template that reads very much small.
const MaxWatchesShown = 20

// Crash is a run that has failed: it ended by itself, did not start, or was ended by check_restart or by a template that fails.
type Crash struct {
	Task   TaskRef
	Run    int
	At     Time
	Uptime time.Duration `json:",omitempty"`
	Exit   Exit          `json:",omitzero"`
	// Causes end with the failure itself. They begin with a change of the task's files, if no run has lasted since that.
	Causes []Cause
	// ChangeSince is the change of data, if any, that a later run has started with.
	ChangeSince Cause `json:",omitzero"`
}

// Signalling is the fate of the signals that were asked for by hand.
type Signalling struct {
	Pending int    `json:",omitempty"`
	Failure string `json:",omitempty"` // of the latest, or of one that was pending with it
}

// Held is a change that a running task has yet to get, because of a template's wait or splay.
type Held struct {
	Text  string // empty if there is none
	Until Time
}

// ServicesStatus is the state of an allocation's services. It is published
// whenever it changes, and is the catalogue of built-in services too.
type ServicesStatus struct {
	notice
	Alloc     AllocID
	Endpoints []Endpoint             `json:",omitempty"` // those that are wanted now
	Checks    map[string]CheckStatus `json:",omitempty"` // by probe id, as far as they are known
	Outputs   map[string]string      `json:",omitempty"` // of those that do not pass, redacted and cut short
	Trouble   string                 `json:",omitempty"` // why some are not registered, or cannot be updated
	// Maintenance lists the endpoints that get no traffic, since Consul has them or their node in maintenance mode.
	Maintenance []string `json:",omitempty"`
}

// Removed says that a job, or one of its allocations, is gone for good.
type Removed struct {
	notice
	Job   JobKey
	Alloc AllocID `json:",omitempty"`
}

// ConsulStatus says whether Consul is out of step with the node.
type ConsulStatus struct {
	notice
	Pending int    `json:",omitempty"` // registrations and tokens still to write or remove
	Trouble string `json:",omitempty"`
}

// VaultStatus says whether Vault is out of step with the node.
type VaultStatus struct {
	notice
	Pending int    `json:",omitempty"` // tokens still to revoke
	Trouble string `json:",omitempty"`
}

// DriversStatus says which of the drivers that unfinished tasks need do not work.
type DriversStatus struct {
	notice
	Trouble map[string]string `json:",omitempty"` // by driver
}

// ClusterStatus is the state of a joined node's link to Nomad's servers.
type ClusterStatus struct {
	notice
	Server  string `json:",omitempty"` // the one that answers its heartbeats
	Pending int    `json:",omitempty"` // allocations whose state or services the servers have yet to get
	Trouble string `json:",omitempty"`
}

// StoreStatus says why the durable store cannot be written; empty if it can.
type StoreStatus struct {
	notice
	Trouble string `json:",omitempty"`
}

// Exit is how a run ended.
type Exit struct {
	Code    int    `json:",omitempty"`
	Signal  Signal `json:",omitempty"`
	OOM     bool   `json:",omitempty"`
	Unknown bool   `json:",omitempty"` // nobody saw it end

	// ChildOOM says that one of its processes was killed for lack of memory, and that the run ended in another way.
	ChildOOM bool `json:",omitempty"`
}

// Success reports whether the run ended with exit code 0.
func (e Exit) Success() bool { return e == Exit{ChildOOM: e.ChildOOM} }

func (e Exit) String() string {
	switch {
	case e.ChildOOM:
		e.ChildOOM = false
		return e.String() + "; a process of the task was killed for lack of memory"
	case e.Unknown:
		return "exit status unknown"
	case e.OOM:
		return "killed for passing its memory limit"
	case e.Signal != "":
		return "killed by " + string(e.Signal)
	default:
		return fmt.Sprintf("exit code %d", e.Code)
	}
}
