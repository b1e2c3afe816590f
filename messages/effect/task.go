package effect

import (
	"time"

	"github.com/troupe/troupe/messages"
)

var taskEffects = []Effect{
	PrepareTask{}, FetchArtifact{}, StartTask{}, CheckStart{}, CheckNode{}, InspectTask{}, WaitTask{},
	SignalTask{}, KillTask{}, RemoveRun{}, RunScript{}, RunCheck{}, ProbeEnvoy{},
	WatchImages{}, RemoveImage{}, PingDriver{},
}

// RunRef names one run of a task. Run counts from 1, and no number is used twice.
type RunRef struct {
	Task   messages.TaskRef
	Run    int
	Driver string
}

// PrepareTask makes a task's directories, with secrets/ for its user alone, and
// writes the dispatch payload. What exists is kept.
type PrepareTask struct {
	returns[Done]
	Task        messages.TaskRef
	Driver      string
	User        string          `json:",omitempty"`
	SecretsMB   int             `json:",omitempty"`
	Payload     messages.Secret `json:",omitempty"`
	PayloadFile string          `json:",omitempty"`
	// Existing asks for a NotFound fault, and no change, if they have been released or removed since they were made.
	Existing bool `json:",omitempty"`
}

func (e PrepareTask) Route() Route { return Route{e.Task.String(), PreparePool, noTask} }

// FetchArtifact downloads an artifact whose references are resolved.
type FetchArtifact struct {
	returns[Done]
	Task     messages.TaskRef
	Artifact messages.Artifact
}

func (e FetchArtifact) Route() Route { return Route{e.Task.String(), DownloadPool, noTask} }

// Environment is a task's environment without its secrets, which actors never see. The world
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
	// Identities adds the workload identities of these names.
	Identities []string `json:",omitempty"`
	// Secrets are the task's secret blocks. They add no variable, and without one of their keys there is no environment.
	Secrets []messages.SecretBlock `json:",omitempty"`
}

// StartTask starts a run, unless it has started already. The world resolves the
// references in Config, and those left in Env.Vars, against the real
// environment, the node and the secrets. NodeTrouble is
// waited out, an Unreachable fault is worth a quick retry, Failed counts against
// the restart policy, and Fatal fails the task.
type StartTask struct {
	returns[TaskStarted]
	Run       RunRef
	Traits    messages.DriverTraits `json:",omitzero"`
	Placement messages.Placement
	Network   messages.Network // Ports is left out
	Config    messages.JSON
	Env       Environment
	User      string `json:",omitempty"`
	Resources messages.Resources
	Logs      messages.Logs
	Mounts    []HostMount `json:",omitempty"`
}

func (e StartTask) Route() Route { return Route{e.Run.Task.String(), e.pool(StartPool), e.Run.Task} }

// pool sets no limit for a driver that may spend minutes on a download.
func (e StartTask) pool(limited Pool) Pool {
	if e.Traits.QuickStart {
		return limited
	}
	return Unlimited
}

// CheckStart is a dry run of Next, while the task still runs. It disturbs
// nothing that runs. The fault is the one that PrepareTask or Next would return, as far as
// that can be known: node trouble, or a program, user, image or env file that
// is missing or wrong.
type CheckStart struct {
	returns[Done]
	Next StartTask
}

func (e CheckStart) Route() Route { return Route{unordered, e.Next.pool(DryRunPool), e.Next.Run.Task} }

// CheckNode asks whether the node could set up a new allocation now, and start tasks
// of these drivers in it. It leaves nothing behind. Any fault is NodeTrouble.
type CheckNode struct {
	returns[Done]
	Drivers []string
	// Tasks is how many tasks with logs there must be descriptors for, beyond those that the node has.
	Tasks int `json:",omitempty"`
	// Secrets must be readable, and have their keys.
	Secrets []SecretCheck `json:",omitempty"`
}

// SecretCheck has the secret blocks of a task that is to replace Task. Nothing that it reads is kept.
type SecretCheck struct {
	Task    messages.TaskRef
	Job     messages.JobKey
	Group   string
	Secrets []messages.SecretBlock
	// Vault and Audiences are the successor's. Vault is asked with a token that is made from them, and revoked at once.
	Vault     messages.Vault `json:",omitzero"`
	Audiences []string       `json:",omitempty"`
}

func (CheckNode) Route() Route { return Route{unordered, DryRunPool, noTask} }

// PingDriver asks whether a driver works, and the keeper, which has its tasks' logs. Any fault is NodeTrouble.
type PingDriver struct {
	returns[DriverPinged]
	Driver  string
	Timeout time.Duration // for each answer
	// Every, if set, makes it ask at that interval and return only with a fault, so that
	// a driver which works costs no step and no line of the journal.
	Every time.Duration `json:",omitempty"`
}

func (PingDriver) Route() Route { return Route{unordered, Unlimited, noTask} }

// DriverPinged is the outcome of PingDriver.
type DriverPinged struct {
	message
	Fault
	// Answers says that, whatever the fault, the driver can tell which of its runs have ended.
	Answers bool `json:",omitempty"`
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
	PID       int      `json:",omitempty"`
	Address   string   `json:",omitempty"` // given by the driver
	Advertise bool     `json:",omitempty"` // the task's services have that address by default
	Warnings  []string `json:",omitempty"` // for the task's events
}

func (r *TaskStarted) texts() []*string {
	texts := r.Fault.texts()
	for i := range r.Warnings {
		texts = append(texts, &r.Warnings[i])
	}
	return texts
}

// InspectTask asks whether a run has started. The result is TaskStarted, with a
// NotFound fault if it never did, was removed, or was lost with a reboot.
type InspectTask struct {
	returns[TaskStarted]
	Run RunRef
}

func (e InspectTask) Route() Route { return Route{e.Run.Task.String(), Unlimited, e.Run.Task} }

// WaitTask returns when nothing of a run is running. The result is TaskExited;
// for a run that cannot be found, its exit is Unknown and there is no fault. The death of
// the keeper, which copies every task's logs, is NodeTrouble. The next WaitTask starts another.
// Its Progress counts the OOM kills that the run has outlived, those before the wait included.
type WaitTask struct {
	returns[TaskExited]
	Run RunRef
}

func (e WaitTask) Route() Route { return Route{unordered, Unlimited, e.Run.Task} }

// TaskExited says how a run ended. With a fault, it may still be running, unless
// Exit is Unknown: then it has ended, and a later wait may tell how.
type TaskExited struct {
	message
	Fault
	Exit messages.Exit
}

// SignalTask signals a run's main process. An empty Signal is the driver's stop
// signal. The fault is NotFound if the run has ended.
type SignalTask struct {
	returns[Done]
	Run    RunRef
	Signal messages.Signal `json:",omitempty"`
}

func (e SignalTask) Route() Route { return Route{e.Run.Task.String(), Unlimited, e.Run.Task} }

// KillTask ends every process of a run. A run that has ended is no fault.
type KillTask struct {
	returns[Done]
	Run RunRef
}

func (e KillTask) Route() Route { return Route{e.Run.Task.String(), Unlimited, e.Run.Task} }

// RemoveRun forgets a run whose end has been recorded, and kills it if it is still running.
type RemoveRun struct {
	returns[Done]
	Run RunRef
}

func (e RemoveRun) Route() Route { return Route{e.Run.Task.String(), CleanUpPool, e.Run.Task} }

// RunScript runs a change script or a pre-stop action inside a run. A time-out or an exit code other
// than 0 is a Failed fault, and a run that has ended is NotFound.
type RunScript struct {
	returns[Done]
	Run    RunRef
	Script messages.Script
}

func (RunScript) Route() Route { return Route{unordered, ScriptPool, noTask} }

// RunCheck runs a check that Consul does not run: a script check inside Run, or
// an http or tcp check of a built-in service. The world keeps the output for
// UpdateCheck and for the API. A check that ran and timed out is
// critical. One that the node could not run, or not in time, is a NodeTrouble fault, and
// one whose run has ended is NotFound.
type RunCheck struct {
	returns[Checked]
	Probe messages.Probe
	Run   RunRef `json:",omitzero"`
}

func (e RunCheck) Route() Route {
	if e.Probe.Check.Type == messages.ScriptCheck {
		return Route{unordered, ScriptPool, noTask}
	}
	return Route{unordered, ProbePool, noTask}
}

// Checked is the outcome of RunCheck.
type Checked struct {
	message
	Fault
	Status messages.CheckStatus
}

// ProbeEnvoy asks Envoy's admin address, inside the allocation's network,
// whether it is ready. Any fault means not yet.
type ProbeEnvoy struct {
	returns[Done]
	Alloc   messages.AllocID
	Admin   string
	Timeout time.Duration
}

func (ProbeEnvoy) Route() Route { return Route{unordered, ProbePool, noTask} }
