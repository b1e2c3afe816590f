// Package command defines the requests that enter a node from outside, and their reply.
package command

import (
	"errors"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/internal/mark"
)

// Command is a request from outside. Each gets exactly one Reply.
type Command interface {
	mark.Message
	// Target is the job that the command is for.
	Target() messages.JobKey
	Sender() Origin
}

// All returns one value of every command, for codecs.
func All() []Command {
	return []Command{
		Submit{}, StopJob{}, RetryFailed{}, Revert{}, Promote{}, FailDeployment{}, SetHealth{}, Dispatch{},
		Place{}, StopAlloc{}, Restart{}, SendSignal{}, Shutdown{}, Flush{}, SetReported{}, SetMeta{}, Scale{},
	}
}

type notice = mark.IsNotice

// ErrClosed says that a node takes no more commands, and that its state will not change again.
var ErrClosed = errors.New("the node is closed")

// Reply answers the command with the same request id. It leaves the loop only
// once what the command changed is on disk.
type Reply struct {
	notice
	// Fault is NotFound for an unknown name, Busy for a conflict, Fatal for a
	// command that makes no sense, and Failed if its outcome is not known.
	Fault   effect.Fault `json:",omitzero"`
	Request uint64

	Job          messages.JobKey `json:",omitzero"`  // the job that was submitted or launched
	Version      int             `json:",omitempty"` // its version now
	Unchanged    bool            `json:",omitempty"` // the job was the same already
	Deployment   string          `json:",omitempty"` // the deployment of that version, if it has one
	NotInPlace   bool            `json:",omitempty"` // a refused placement needs a new allocation
	Outdated     bool            `json:",omitempty"` // the node has had a later generation
	ShuttingDown bool            `json:",omitempty"` // the command was refused because of a Shutdown
}

// ForJob addresses a command to a job. It is empty in a command for the node itself.
type ForJob struct {
	Origin
	Job messages.JobKey
}

// Target implements Command.
func (f ForJob) Target() messages.JobKey { return f.Job }

// Submit runs a job, or a new version of it.
type Submit struct {
	Origin
	Job *messages.Job
	// IfVersion, if set, refuses the job unless this is its current version. -1
	// stands for a job that does not exist.
	IfVersion *int `json:",omitempty"`
}

// Target implements Command.
func (s Submit) Target() messages.JobKey { return s.Job.Key }

// StopJob stops all of a job's allocations.
type StopJob struct {
	ForJob
	messages.StopOptions
	Purge bool `json:",omitempty"` // then remove the job, its children and their files
	// Generation orders it among the job's placements. 0 puts it after all that the node has had.
	Generation uint64 `json:",omitempty"`
}

// RetryFailed replaces a job's failed allocations now, whatever its reschedule policy says.
type RetryFailed struct{ ForJob }

// Revert submits an earlier version of a job again.
type Revert struct {
	ForJob
	Version int
	// IfVersion, if set, refuses the command unless this is the job's current version.
	IfVersion *int `json:",omitempty"`
}

// Scale records an event and, if that has a Count which differs, makes a version with that count.
type Scale struct {
	ForJob
	// Event gets its At, Previous and Version from the node.
	Event messages.ScalingEvent
	// With a Count, the command is refused unless From is the current spec. To is the id of the new one.
	From, To messages.SpecID `json:",omitempty"`
	// IfVersion, if set, refuses the command unless this is the job's current version.
	IfVersion *int `json:",omitempty"`
}

// Promote ends the canary phase of a job's deployment.
type Promote struct {
	ForJob
	// Deployment, if set, refuses the command unless the deployment with this id is the running one.
	Deployment string   `json:",omitempty"`
	Groups     []string `json:",omitempty"` // empty means all
}

// FailDeployment fails a job's running deployment, as an unhealthy allocation would.
type FailDeployment struct {
	ForJob
	Deployment string `json:",omitempty"` // as in Promote
}

// SetHealth judges allocations of a running deployment, for health_check = "manual".
type SetHealth struct {
	ForJob
	Deployment         string `json:",omitempty"` // as in Promote
	Healthy, Unhealthy []messages.AllocID
}

// MaxPayloadSize is the most bytes that a dispatch can carry.
const MaxPayloadSize = 16 << 10

// Dispatch launches a child of a parameterized job, or of a periodic job ahead of
// its schedule.
type Dispatch struct {
	ForJob
	Meta    map[string]string `json:",omitempty"`
	Payload messages.Secret   `json:",omitempty"`
	// SealedMeta has the values of Meta that hold a credential. Meta has only their keys.
	SealedMeta map[string]messages.Secret `json:",omitempty"`
}

// Place runs one allocation that an outside scheduler chose, or updates it in place. A
// job's allocations are either all placed this way or all made by Submit. A
// placed allocation is never replaced by the node.
type Place struct {
	Origin
	Job *messages.Job
	// Alloc needs an ID and a Group. The node fills in Spec, CreatedAt, ServicePrefix and ConfirmedIn, and
	// Version unless the allocation is Decided and has one from 0 up. Of an allocation that exists,
	// only Canary, Deployment, Generation, Data and HoldAfterReboot can be changed.
	Alloc messages.Assignment
}

// Target implements Command.
func (p Place) Target() messages.JobKey { return p.Job.Key }

// StopAlloc stops one allocation. A submitted job then replaces it.
type StopAlloc struct {
	ForJob
	messages.StopOptions
	Alloc messages.AllocID
	Cause string `json:",omitempty"`
	Purge bool   `json:",omitempty"` // then remove it, if a scheduler has placed it
}

// Restart restarts one task or, without Task, the running tasks of an allocation
// in order. It does not count against the restart policy. A failed allocation is
// replaced now, whatever its reschedule policy says.
type Restart struct {
	ForJob
	Alloc messages.AllocID
	Task  string `json:",omitempty"`
	All   bool   `json:",omitempty"` // also run the tasks that have finished
	// InTurn makes it wait until the group can spare the replica.
	InTurn bool `json:",omitempty"`
}

// SendSignal signals one task or, without Task, all that are running.
type SendSignal struct {
	ForJob
	Alloc  messages.AllocID
	Task   string `json:",omitempty"`
	Signal messages.Signal
}

// Flush changes nothing. Like any reply, its own waits for one attempt to write all that the actors have saved.
type Flush struct{ ForJob }

// SetReported gives the actors attributes that have just been read, ahead of a job that refers to them.
type SetReported struct {
	ForJob
	Reported messages.Reported
}

// SetMeta sets and unsets keys of the node's meta, for good.
type SetMeta struct {
	ForJob
	Set   map[string]string `json:",omitempty"`
	Unset []string          `json:",omitempty"`
}

// Shutdown ends a node's work. From then on the node refuses every command that could start
// something, and it sends a ShutdownDone once it may be closed. It lasts for the life of the
// agent process. A second one with Force kills what still runs.
type Shutdown struct {
	ForJob
	Mode ShutdownMode
	messages.StopOptions
}

// ShutdownMode says what a Shutdown does with the tasks.
type ShutdownMode string

// The modes.
const (
	// LeaveTasks leaves them running.
	LeaveTasks ShutdownMode = "leave"
	// StopTasks stops every job.
	StopTasks ShutdownMode = "stop"
	// SuspendTasks stops every task in order and starts none. Jobs stay as they are, so the next agent runs them again.
	SuspendTasks ShutdownMode = "suspend"
)

// ShutdownDone says that a Shutdown has done all that it can.
type ShutdownDone struct {
	notice
	Killed    int `json:",omitempty"` // allocations that were still running when it was forced
	Remaining int `json:",omitempty"` // allocations that did not end even then
}
