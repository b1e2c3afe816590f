package messages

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
	Exit  *Exit   `json:",omitempty"` // for EventTerminated
}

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
	EventCluster    EventType = "Cluster"
	EventWarning    EventType = "Warning"
	// EventPanic is a bug in Troupe. Its actor recovers from its last record.
	EventPanic EventType = "Panic"
)
