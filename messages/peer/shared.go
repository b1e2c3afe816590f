package peer

import (
	"time"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// Actors tell the Consul and Vault actors what they want, and are told its state.
// As with orders and reports, each message replaces the one before. What an actor wanted
// is given up when it stops.

// WantServices lists all the services that the sender wants, of Consul or of Nomad's servers.
type WantServices struct {
	message
	Endpoints []messages.Endpoint `json:",omitempty"`
	// WatchChecks says that a decision depends on their checks, which are then read every CheckPoll.
	WatchChecks bool `json:",omitempty"`
}

// ServicesState answers WantServices.
type ServicesState struct {
	message
	Registered []string `json:",omitempty"` // ids that Consul has as they are wanted
	// Present lists the ids that Consul may have, wanted or not. It is empty when
	// Consul is out of reach, so that nobody waits for a removal in vain.
	Present []string                        `json:",omitempty"`
	Unsure  bool                            `json:",omitempty"` // Consul has not been asked yet, and may have more
	Checks  map[string]messages.CheckStatus `json:",omitempty"` // those that are known
	// Maintenance lists the ids that are in Consul's maintenance mode.
	Maintenance []string `json:",omitempty"`
	// Watched says that Checks were read after WatchChecks was set, and so are fresh enough to decide on.
	Watched bool   `json:",omitempty"`
	Trouble string `json:",omitempty"`
	Failure string `json:",omitempty"` // an error that no retry can fix
}

const (
	// CheckPoll is how often watched checks are read from Consul.
	CheckPoll = time.Second
	// IdleCheckPoll is how often the others are.
	IdleCheckPoll = 2 * time.Second
	// DeregisterTimeout is how long a stop waits for Consul to drop its services.
	DeregisterTimeout = 3 * time.Second
)

// ScriptChecked passes the outcome of a script check on to Consul. No Status means
// that the node could not run it, and that the last outcome stands.
type ScriptChecked struct {
	message
	Service, Check string
	Status         messages.CheckStatus
}

// WantData lists all the data that the sender wants watched.
type WantData struct {
	message
	Deps []effect.Dep `json:",omitempty"`
	// Running says that the task runs on the files that it has, so no start waits for an answer.
	Running bool `json:",omitempty"`
	// OneStart says that the data is for one start alone, so the next need not check it.
	OneStart bool `json:",omitempty"`
	// Lacking are those of Deps whose answer the sender cannot go on with, such as a secret without a key that it needs.
	Lacking []effect.DepID `json:",omitempty"`
}

// DataState answers WantData, with an entry for each dep that has been tried.
type DataState struct {
	message
	Source  effect.Source
	Answers map[effect.DepID]Answer `json:",omitempty"`
}

// Answer is the state of one watch.
type Answer struct {
	Rev   effect.Rev   `json:",omitempty"` // of the last answer
	Fault effect.Fault `json:",omitzero"`  // of the last attempt
	// UseBy is when a credential in the answer is about to expire. 0 is never.
	UseBy messages.Time `json:",omitempty"`
}

// After returns the answer as a fetch's result changes it. A fault keeps the last
// revision, and keeps its first wording for as long as it is of one kind.
func (a Answer) After(f effect.Fetched) Answer {
	switch {
	case f.OK():
		return Answer{Rev: f.Rev}
	case f.Kind != a.Fault.Kind:
		a.Fault = f.Fault
	}
	return a
}

// WantIdentity asks for a task's Consul tokens or, for a task without a name, keeps
// those of its allocation's services. The zero value gives them up.
type WantIdentity struct {
	message
	Task    messages.TaskRef    `json:",omitzero"`
	Service string              `json:",omitempty"`
	Logins  effect.ConsulLogins `json:",omitzero"`
	// Run is the run that is about to start, if one is. Consul may have lost the
	// token, so it is checked for each.
	Run int `json:",omitempty"`
}

// IdentityState answers WantIdentity.
type IdentityState struct {
	message
	ReadyFor int          `json:",omitempty"` // the run that may start
	Service  string       `json:",omitempty"` // that its token is for
	Fault    effect.Fault `json:",omitzero"`
}

// WantFacts asks for one reading of Consul's facts, made no earlier than Since.
type WantFacts struct {
	message
	Since messages.Time `json:",omitempty"` // 0 asks for nothing
}

// FactsState answers WantFacts.
type FactsState struct {
	message
	Since messages.Time
	Facts effect.Facts
}

// WantToken asks for a Vault token for a task. The zero value gives it up.
type WantToken struct {
	message
	Task  messages.TaskRef `json:",omitzero"`
	Job   messages.JobKey  `json:",omitzero"`
	Vault *messages.Vault  `json:",omitempty"`
	// Run is the run that is about to start, if one is. The token and the secrets that
	// were read with it may have been revoked or changed, so they are checked for each.
	Run int `json:",omitempty"`
	// NewSecrets says that the run gets all its secrets anew, so the old ones need no check.
	NewSecrets bool `json:",omitempty"`
}

// TokenState answers WantToken. A new Rev is a new token.
type TokenState struct {
	message
	Rev     effect.Rev    `json:",omitempty"`
	UseBy   messages.Time `json:",omitempty"` // when it is about to expire; 0 is never
	Expired bool          `json:",omitempty"`
	// CheckedFor is the run for which the checks are over, or have failed for now.
	CheckedFor int          `json:",omitempty"`
	Fault      effect.Fault `json:",omitzero"`
}

// WantDriver names the driver that a task needs. The zero value says that it has finished.
type WantDriver struct {
	message
	Name string `json:",omitempty"`
	// Doubt says that the task's last call has failed, perhaps because of the driver.
	Doubt bool `json:",omitempty"`
}

// DriverState answers WantDriver.
type DriverState struct {
	message
	Trouble string `json:",omitempty"` // why it does not work
	// Silent says that it cannot even tell which of its runs have ended.
	Silent bool `json:",omitempty"`
}

// DriversReport tells the cluster actor why drivers that tasks need do not work.
type DriversReport struct {
	message
	Trouble map[string]string `json:",omitempty"`
}

// AllocStates tells the cluster actor the status of an allocation. A job sends it for those that have no actor.
type AllocStates struct {
	message
	Allocs []messages.AllocStatus
}

// TaskState tells the cluster actor the status of a task.
type TaskState struct {
	message
	Task messages.TaskStatus
}
