package messages

import "strings"

// Event is something that happened, with its cause. The fields that say where
// are set as far as they apply: an event of the node itself has none.
type Event struct {
	notice
	At    Time
	Type  EventType
	Text  string
	Job   JobKey  `json:",omitzero"`
	Alloc AllocID `json:",omitempty"`
	Group string  `json:",omitempty"`
	Index int     `json:",omitempty"`
	Task  string  `json:",omitempty"`
	Run   int     `json:",omitempty"` // the task's latest
	Exit  *Exit   `json:",omitempty"` // for EventTerminated
	// By names the caller whose command has caused it at once, such as a token of the API.
	By string `json:",omitempty"`
	// Check is the new status, for EventCheck.
	Check CheckStatus `json:",omitempty"`
	// Causes lead up to a start that is not the first, to a signal or script, or to a crash that followed a change.
	Causes []Cause `json:",omitempty"`
}

// Signed returns the text, with who has caused the event if that is known.
func (e Event) Signed() string {
	if e.By == "" {
		return e.Text
	}
	return strings.TrimSpace(e.Text + " (by " + e.By + ")")
}

// Cause is one step of a chain that leads to an event. The first step comes first.
type Cause struct {
	At   Time
	Kind CauseKind `json:",omitempty"`
	Text string
}

// CauseKind is the kind of a step.
type CauseKind string

// The kinds of step.
const (
	CauseData   CauseKind = "data"   // what a template reads has changed
	CauseRender CauseKind = "render" // a file was rendered
	CauseOther  CauseKind = ""
)

// Event returns an event of the allocation.
func (p Placement) Event(at Time, eventType EventType, text string) Event {
	return Event{At: at, Type: eventType, Text: text, Job: p.Job, Alloc: p.ID, Group: p.Group, Index: p.Index}
}

// EventType is the kind of an event. Where Nomad has a name for one, this is it.
type EventType string

// Events of tasks.
const (
	EventReceived       EventType = "Received"
	EventWaiting        EventType = "Waiting"
	EventSetup          EventType = "Task Setup"
	EventSetupFailed    EventType = "Setup Failure"
	EventArtifacts      EventType = "Downloading Artifacts"
	EventArtifactFailed EventType = "Failed Artifact Download"
	EventTemplate       EventType = "Template"
	EventDriver         EventType = "Driver"
	EventDriverFailed   EventType = "Driver Failure"
	EventStarted        EventType = "Started"
	EventAdopted        EventType = "Adopted"
	EventOOM            EventType = "Out of Memory"
	EventSignaling      EventType = "Signaling"
	EventScript         EventType = "Script"
	EventRestartSignal  EventType = "Restart Signaled"
	EventDraining       EventType = "Waiting for shutdown delay"
	EventKilling        EventType = "Killing"
	EventTerminated     EventType = "Terminated"
	EventKilled         EventType = "Killed"
	EventRestarting     EventType = "Restarting"
	EventNotRestarting  EventType = "Not Restarting"
	EventFinished       EventType = "Finished"
)

// Events of jobs, allocations and the node.
const (
	EventJob        EventType = "Job"
	EventDeployment EventType = "Deployment"
	EventAlloc      EventType = "Allocation"
	EventService    EventType = "Service"
	EventCheck      EventType = "Check"
	EventHealth     EventType = "Health"
	EventCluster    EventType = "Cluster"
	EventWarning    EventType = "Warning"
	// EventPanic is a bug in Troupe. Its actor recovers from its last record.
	EventPanic EventType = "Panic"
)
