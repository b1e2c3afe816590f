package messages

import (
	"fmt"
	"time"
)

// RunRef names one run of a task. Run counts from 1, and no number is used twice.
type RunRef struct {
	Task   TaskRef
	Run    int
	Driver string
}

// PrepareTask makes a task's directories, with secrets/ for its user alone, and
// writes the dispatch payload. What exists is kept.
type PrepareTask struct {
	effect
	Task        TaskRef
	Driver      string
	User        string `json:",omitempty"`
	SecretsMB   int    `json:",omitempty"`
	Payload     Secret `json:",omitempty"`
	PayloadFile string `json:",omitempty"`
}

// FetchArtifact downloads an artifact whose references are resolved.
type FetchArtifact struct {
	effect
	Task     TaskRef
	Artifact Artifact
}

// Environment is a task's environment as far as actors may know it. The world
// builds the real one from these, each overriding the one before: the host's
// variables (unless the driver has images), Vars, the task's tokens, and the
// contents of Files.
type Environment struct {
	Vars  map[string]string
	Files []string `json:",omitempty"` // destinations of env templates, in order
	// VaultToken adds VAULT_TOKEN and VAULT_NAMESPACE.
	VaultToken bool `json:",omitempty"`
	// ConsulToken adds the task's service identity as CONSUL_HTTP_TOKEN, if it has one.
	ConsulToken bool `json:",omitempty"`
}

// StartTask starts a run, unless it has started already. The world resolves the
// references in Config, and those left in Env.Vars, against the real
// environment, the node and the secrets. The result is TaskStarted. NodeTrouble is
// waited out, an Unreachable fault is worth a quick retry, Failed counts against
// the restart policy, and Fatal fails the task.
type StartTask struct {
	effect
	Run       RunRef
	Placement Placement
	Network   Network // Ports is left out
	Config    JSON
	Env       Environment
	User      string `json:",omitempty"`
	Resources Resources
	Logs      Logs
	Mounts    []HostMount `json:",omitempty"`
}

// CheckStart asks, while a task still runs, whether Next would start. It disturbs
// nothing that runs. The fault is the one that PrepareTask or Next would meet, as far as
// that can be known: the node's trouble, or a program, user, image or env file that
// is missing or wrong.
type CheckStart struct {
	effect
	Next StartTask
}

// CheckNode asks whether the node could set up a new allocation now, and start tasks
// of these drivers in it. It leaves nothing behind. Any fault is NodeTrouble.
type CheckNode struct {
	effect
	Drivers []string
	// Tasks is how many tasks with logs there must be room for, beyond those that the node has.
	Tasks int `json:",omitempty"`
}

// HostMount makes a host volume visible to a task.
type HostMount struct {
	Source, Destination string
	ReadOnly            bool
}

// TaskStarted describes a run that has started; it may have ended since.
type TaskStarted struct {
	message
	Fault
	PID      int      `json:",omitempty"`
	Address  string   `json:",omitempty"` // given by the driver
	Warnings []string `json:",omitempty"` // for the task's events
}

// InspectTask asks whether a run has started. The result is TaskStarted, with a
// NotFound fault if it never did, was removed, or was lost with a reboot.
type InspectTask struct {
	effect
	Run RunRef
}

// WaitTask returns when nothing of a run is running. The result is TaskExited;
// for a run that cannot be found, its exit is Unknown and there is no fault.
type WaitTask struct {
	effect
	Run RunRef
}

// TaskExited says how a run ended. With a fault, it may still be running.
type TaskExited struct {
	message
	Fault
	Exit Exit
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

// SignalTask signals a run's main process. An empty Signal is the driver's stop
// signal. The fault is NotFound if the run has ended.
type SignalTask struct {
	effect
	Run    RunRef
	Signal Signal `json:",omitempty"`
}

// KillTask ends every process of a run. A run that has ended is no fault.
type KillTask struct {
	effect
	Run RunRef
}

// RemoveRun forgets a run whose end has been recorded, and kills it if it has none.
type RemoveRun struct {
	effect
	Run RunRef
}

// RunScript runs a change script inside a run. A time-out or an exit code other
// than 0 is a Failed fault, and a run that has ended is NotFound.
type RunScript struct {
	effect
	Run    RunRef
	Script Script
}

// RunCheck runs a check that Consul does not run: a script check inside Run, or
// an http or tcp check of a built-in service. The world keeps the output for
// UpdateCheck and for the API. The result is Checked. A check that ran and timed out is
// critical. One that the node could not run, or not in time, is a NodeTrouble fault, and
// one whose run has ended is NotFound.
type RunCheck struct {
	effect
	Probe Probe
	Run   RunRef `json:",omitzero"`
}

// Checked is the outcome of RunCheck.
type Checked struct {
	message
	Fault
	Status CheckStatus
}

// ProbeEnvoy asks Envoy's admin address, inside the allocation's network,
// whether it is ready. Any fault means not yet.
type ProbeEnvoy struct {
	effect
	Alloc   AllocID
	Admin   string
	Timeout time.Duration
}

// Lane is the task.
func (e PrepareTask) Lane() string { return e.Task.String() }

// Lane is the task.
func (e FetchArtifact) Lane() string { return e.Task.String() }

// Lane is the task.
func (e StartTask) Lane() string { return e.Run.Task.String() }

// Lane is the task.
func (e InspectTask) Lane() string { return e.Run.Task.String() }

// Lane is the task.
func (e SignalTask) Lane() string { return e.Run.Task.String() }

// Lane is the task.
func (e KillTask) Lane() string { return e.Run.Task.String() }

// Lane is the task.
func (e RemoveRun) Lane() string { return e.Run.Task.String() }
