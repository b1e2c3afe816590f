package peer

import (
	"time"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
)

// Actors talk in orders and reports. An order goes to a child, and is the whole state that
// its parent wants of it. A report goes to the parent, and is the child's whole actual state.
// Each replaces the one before, so a receiver that has been restarted needs only the latest.

// JobReport is the state of a job, for the node actor.
type JobReport struct {
	message
	Key    messages.JobKey
	Parent string        `json:",omitempty"`
	DeadAt messages.Time `json:",omitempty"`
	Empty  bool          `json:",omitempty"` // nothing is left of it, and it can be erased
	// Remaining counts, during a shutdown, the allocations that it still waits for.
	Remaining int `json:",omitempty"`
	// Sources are those of the node's attributes that the job refers to.
	Sources []string `json:",omitempty"`
	// Versions and Stopped are as in its status.
	Versions []messages.Version `json:",omitempty"`
	Stopped  bool               `json:",omitempty"`
	// Run is set for a child that this node has launched.
	Run messages.JobRun `json:",omitzero"`
}

// JobRuns tells a job what has become of its launches.
type JobRuns struct {
	message
	messages.RunHistory
}

// AllocClaim tells the node that the sending job has an allocation id, or has it no more. The cluster actor is told the latter too.
type AllocClaim struct {
	message
	Job      messages.JobKey
	Alloc    messages.AllocID
	Released bool `json:",omitempty"`
}

// ServerReport tells the node what a shared actor has yet to write or remove.
type ServerReport struct {
	message
	Pending int    `json:",omitempty"`
	Trouble string `json:",omitempty"`
}

// Launch asks the node to run a child of the sending job.
type Launch struct {
	message
	Job *messages.Job
	// Alone skips the launch while another child of the same parent is alive.
	Alone bool `json:",omitempty"`
	// Missed stands for the launches since the last one that are not made up for.
	Missed messages.JobRun `json:",omitzero"`
}

// AllocOrder is the desired state of an allocation.
type AllocOrder struct {
	message
	messages.Assignment
	Watch
	Purge bool `json:",omitempty"` // the job is being removed

	// InheritFrom lists the allocations that may have its sticky data, the latest
	// first. InheritLater says that one of them has yet to finish.
	InheritFrom  []messages.AllocID `json:",omitempty"`
	InheritLater bool               `json:",omitempty"`
	After        *Failure           `json:",omitempty"`
}

// Failure is how the allocation ended that another, of the same version, replaces.
type Failure struct {
	Crash      *messages.Crash
	Correction messages.Cause `json:",omitzero"` // as in DataChanges
}

// Watch is what a job wants to know of an allocation, and what it holds back meanwhile.
type Watch struct {
	WatchHealth    bool `json:",omitempty"` // report Healthy
	WatchCondition bool `json:",omitempty"` // report Condition and Passing
	WatchData      bool `json:",omitempty"` // report Corrected, once it has failed
	// AwaitTurn holds back planned restarts, and the files that would call for one, until the
	// job lets this replica be unavailable. That permission is called its turn.
	AwaitTurn bool `json:",omitempty"`
}

// AllocReport is the actual state of an allocation, for its job.
type AllocReport struct {
	message
	Version    int
	State      messages.AllocState
	Reason     string        `json:",omitempty"`
	FinishedAt messages.Time `json:",omitempty"`
	Prepared   bool          `json:",omitempty"` // it has had directories, and has any data that it was to inherit
	NeverRan   bool          `json:",omitempty"` // it has ended, and none of its tasks had started
	TimedOut   bool          `json:",omitempty"` // as in its status
	Awaits     bool          `json:",omitempty"` // a task waits for the services of troupe_wait_for
	Active     bool          `json:",omitempty"` // a task may have a process; set only during a shutdown

	Condition Condition       `json:",omitempty"`
	Passing   bool            `json:"Fit,omitempty"`    // its tasks run and are up to date, and its checks pass
	Healthy   bool            `json:"Steady,omitempty"` // it has been passing for min_healthy_time
	HealthNow messages.Health `json:",omitempty"`       // as in its status
	// NotPassing says why not, while its health is watched.
	NotPassing string `json:",omitempty"`
	// Unknown says that the node cannot tell whether one of its tasks still runs.
	Unknown bool `json:",omitempty"`
	// Crash is the one that it has failed with.
	Crash     *messages.Crash `json:",omitempty"`
	WantsTurn bool            `json:",omitempty"`
	DataChanges
}

// Condition is whether a replica can be counted on. Empty means that nobody has asked.
type Condition string

// The conditions.
const (
	// Up: it serves.
	Up Condition = "up"
	// Unconfirmed: it may serve, but has only just restarted, or its checks have not been read yet.
	Unconfirmed Condition = "unconfirmed"
	// Failing: it does not serve, but may come back by itself.
	Failing Condition = "failing"
	// Down: it has not served for long, or keeps crashing.
	Down Condition = "down"
)

// DataChanges describes changes of the data that a task's templates read, or a whole allocation's.
type DataChanges struct {
	// Withheld names the renders that wait for a turn. It differs for different data.
	Withheld effect.Rev    `json:",omitempty"`
	Splay    time.Duration `json:",omitempty"` // the largest among those templates
	// Corrected says that a setting differs from what the last run had.
	Corrected bool `json:",omitempty"`
	// Correction is that change, once the task has failed for good.
	Correction messages.Cause `json:",omitzero"`
	// SecretChanges grows when somebody changes a secret in Vault.
	SecretChanges int `json:",omitempty"`
}

// RestartRequest is a restart that was asked for and has not begun.
type RestartRequest struct {
	All    bool `json:",omitempty"`
	InTurn bool `json:",omitempty"`
}

// Join merges a request with one that may be waiting already.
func (r *RestartRequest) Join(m command.Restart) *RestartRequest {
	if r == nil {
		return &RestartRequest{m.All, m.InTurn}
	}
	return &RestartRequest{r.All || m.All, r.InTurn && m.InTurn}
}

// Want is what an allocation wants of a task.
type Want string

// The things that an allocation can want.
const (
	WantHold Want = "hold" // start no process, and leave a running one alone
	WantRun  Want = "run"
	WantStop Want = "stop"
)

// TaskOrder is the desired state of a task.
type TaskOrder struct {
	message
	Spec      messages.SpecID
	Placement messages.Placement
	Want      Want
	Cause     string               `json:",omitempty"` // of a stop, or of a new round
	Held      string               `json:",omitempty"` // what a hold waits for
	Stop      messages.StopOptions `json:",omitzero"`

	// Round grows when the allocation restarts. A dead task runs again in a new
	// round, except that with Resume a batch task that has succeeded stays so.
	Round  int  `json:",omitempty"`
	Resume bool `json:",omitempty"`
	// Again says that an ordered stop is under way, after which the task runs anew.
	Again bool `json:",omitempty"`
	// Over says that no task will run again, so credentials can go.
	Over bool `json:",omitempty"`

	// Restart says that the whole allocation restarts once every running task reports CanRestart.
	Restart *RestartRequest `json:",omitempty"`

	AwaitTurn bool         `json:",omitempty"` // as in Watch
	WatchData bool         `json:",omitempty"` // likewise
	Services  TaskServices `json:",omitzero"`
	After     *Failure     `json:",omitempty"` // if it was of the task with this name
}

// TaskServices is the state of a task's services.
type TaskServices struct {
	Withdrawn  int    `json:",omitempty"` // the draining run that no service leads to any more
	Registered bool   `json:",omitempty"` // a proxy's service is in Consul
	Trouble    string `json:",omitempty"` // why it is not
	FailedRun  int    `json:",omitempty"` // the run that check_restart has given up on
	FailedWhy  string `json:",omitempty"`
}

// TaskReport is the actual state of a task, for its allocation.
type TaskReport struct {
	message
	Round     int `json:",omitempty"`
	Phase     messages.TaskPhase
	Run       int           `json:",omitempty"`
	StartedAt messages.Time `json:",omitempty"` // of the latest run, if it was in this round
	Address   string        `json:",omitempty"`
	Advertise bool          `json:",omitempty"` // its services have Address by default
	Ready     bool          `json:",omitempty"` // running and, if it is Envoy, configured
	Failure   string        `json:",omitempty"` // why it is dead, if it failed
	Done      bool          `json:",omitempty"` // it is dead because it has finished its work by itself
	Unknown   bool          `json:",omitempty"` // the node cannot tell whether its process still runs
	Stray     bool          `json:",omitempty"` // a start that failed may have left a process, which is yet to be removed
	Awaits    string        `json:",omitempty"` // what it lacks of troupe_wait_for, before its first start
	Crashes   int           `json:",omitempty"` // grows with each failure that the restart policy is asked about
	Behind    bool          `json:",omitempty"` // it has yet to get what an update in place has changed, or to restart for a file

	// SecretsUnknown says that it has been adopted, and that this agent has not read all that is in its files.
	SecretsUnknown bool `json:",omitempty"`
	// AfterCrash says that its latest run has followed a failure.
	AfterCrash bool `json:",omitempty"`
	// Crash is the one that it has failed with for good.
	Crash *messages.Crash `json:",omitempty"`

	WantsTurn  bool `json:",omitempty"`
	CanRestart bool `json:",omitempty"`
	DataChanges
}

// TemplateOrder is what a task wants of its template manager. Lists of revisions have
// one entry for each template.
type TemplateOrder struct {
	message
	Spec       messages.SpecID
	Placement  messages.Placement
	Task       string
	Active     bool          `json:",omitempty"` // keep the files up to date
	Token      effect.Rev    `json:",omitempty"` // of the task's Vault token
	TokenUseBy messages.Time `json:",omitempty"` // as in TokenState
	// Identities changes with the workload identities in the task's environment. It is empty while they are not known.
	Identities effect.Rev `json:",omitempty"`

	// SecretsBy is, for the manager of the task's secret blocks, when a start stops waiting for newer values than it has.
	SecretsBy messages.Time `json:",omitempty"`

	// Withhold keeps the last good files in place where a new render would restart or fail the task.
	Withhold bool `json:",omitempty"`
	// Repair, whenever it grows, has files that are missing or altered written again.
	Repair int `json:",omitempty"`
	// DirsLost, whenever it grows, says that no file can be counted on to be there.
	DirsLost int `json:",omitempty"`
	// WatchData asks, of a task that has ended, whether a setting changes. No file is written.
	WatchData bool `json:",omitempty"`

	// Starting is the run that is about to start. The manager brings the files up
	// to date, says so, and then leaves them alone, so that the task knows exactly
	// what the run has read.
	Starting int `json:",omitempty"`
	// Running is the run that changes are for, and Seen is what it knows of.
	Running int          `json:",omitempty"`
	Seen    []effect.Rev `json:",omitempty"`
	// Unproven says that the run is young, and follows a crash. It may yet crash on the files that it
	// has started with, so a value that it is only told of does not count as tried.
	Unproven bool `json:",omitempty"`
}

// TemplateReport is the state of a task's templates.
type TemplateReport struct {
	message
	ReadyFor int           `json:",omitempty"` // the run that may start, with Files
	Files    []effect.Rev  `json:",omitempty"`
	Change   *Change       `json:",omitempty"`
	Behind   bool          `json:",omitempty"` // the run has yet to get a template's new text, or to restart for a file
	Waiting  string        `json:",omitempty"`
	Held     messages.Held `json:",omitzero"`
	Stale    string        `json:",omitempty"`
	Failure  string        `json:",omitempty"`
	// FailedAfter is the change of data that led to the Failure, if one did.
	FailedAfter messages.Cause `json:",omitzero"`
	// Expiring says that a credential which the run has from a file is revoked or
	// about to expire, and that the file on disk has a new one.
	Expiring bool `json:",omitempty"`
	// Unwritable is why a file that the next start needs cannot be written.
	Unwritable string `json:",omitempty"`
	// Executed says that this incarnation has executed every template with the data that the task has.
	Executed bool                      `json:",omitempty"`
	Statuses []messages.TemplateStatus `json:",omitempty"`
	DataChanges
}

// Change is one decision over all of a task's templates. It is reported until the run
// has seen the files, or has ended.
type Change struct {
	Run     int
	Seen    []effect.Rev      // what the run knows of
	Files   []effect.Rev      // what it will know of
	Restart bool              `json:",omitempty"`
	Signals []messages.Signal `json:",omitempty"`
	Scripts []messages.Script `json:",omitempty"`
	// Partial is what the run knows of after the signals and scripts alone. A restart
	// makes those needless, unless it has to wait for long.
	Partial []effect.Rev
	Chain   []string // its causes, in order
}

// ServicesOrder is the desired state of an allocation's services.
type ServicesOrder struct {
	message
	Spec        messages.SpecID
	Placement   messages.Placement
	Advertise   bool         `json:",omitempty"` // false withdraws all but a poststop task's services
	Canary      bool         `json:",omitempty"`
	WatchHealth bool         `json:",omitempty"`
	Over        bool         `json:",omitempty"` // no task of the allocation will run again
	Tasks       []TaskReport // in the order of the group's tasks
}

// ServicesReport is the actual state of an allocation's services.
type ServicesReport struct {
	message
	Tasks     []TaskServices
	Withdrawn bool            `json:",omitempty"` // nothing is advertised, or Consul cannot be told
	Healthy   bool            `json:",omitempty"`
	HealthNow messages.Health `json:",omitempty"` // by all its checks, as last read
	Why       string          `json:",omitempty"` // it is not Healthy
	Failing   bool            `json:",omitempty"` // a check that counts is critical
	Failure   string          `json:",omitempty"` // why a service can never be registered
}

// SocketOrder is the desired state of a socket proxy. Close is final.
type SocketOrder struct {
	message
	Socket    effect.SocketRef
	Close     bool `json:",omitempty"`
	Placement messages.Placement
}

// SocketReport is the actual state of a socket proxy.
type SocketReport struct {
	message
	Listening bool         `json:",omitempty"`
	Closed    bool         `json:",omitempty"`
	Fault     effect.Fault `json:",omitzero"`
}

// CorrectionDelay is how soon after a failure a changed setting brings another try, if
// so many in a row have not helped. Data that keeps changing must not cancel every delay.
func CorrectionDelay(tries int) time.Duration {
	const free = 3
	if tries < free {
		return 0
	}
	return time.Second << min(tries-free, 12)
}

// CorrectionReset is how long a try must last for the count to start over.
const CorrectionReset = time.Minute
