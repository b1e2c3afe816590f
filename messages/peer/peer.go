// Package peer defines the messages that actors get from each other and from the loop.
package peer

import (
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/internal/mark"
)

// Message is anything that an actor receives: a Command, a Result, or a message
// from another actor or from the loop.
type Message interface{ mark.Message }

type message = mark.IsMessage

// Addr is an actor's path in the tree, such as node/job:default:web.
type Addr string

// The addresses that every node has.
const (
	NodeAddr         Addr = "node"
	ConsulAddr       Addr = "node/consul"
	VaultAddr        Addr = "node/vault"
	DriversAddr      Addr = "node/drivers"
	DependenciesAddr Addr = "node/dependencies"
)

// ClusterAddr is that of the link to Nomad's servers, which only a joined node has.
const ClusterAddr Addr = "node/cluster"

// Shared reports whether the actor serves the whole node. Such a one settles after all
// others, and what they have declared to it outlives it.
func (a Addr) Shared() bool {
	return a == ConsulAddr || a == VaultAddr || a == DriversAddr || a == DependenciesAddr || a == ClusterAddr
}

// Boot is the first input of every agent process.
type Boot struct {
	message
	Node    messages.Node
	Seed    uint64          // of the actors' random source
	Records []effect.Record // all that the store holds, sorted by key
}

// Started is the first message of every incarnation of an actor: after a spawn,
// a panic or a restart of the agent alike.
type Started struct{ message }

// Timer says that a time which the actor set has come.
type Timer struct {
	message
	Slot string
}

// Gone says that a watched actor has stopped, or that a child has used up its
// restart budget. It is not sent for a child that its parent stopped.
type Gone struct {
	message
	Who Addr
}

// InjectPanic makes an actor panic, to test recovery. It is an input like any
// other, so that a run with panics replays.
type InjectPanic struct {
	message
	// After counts the handler calls from now; the one that reaches it panics.
	After int
	// Late lets the handler finish first, so that its effects are out.
	Late bool `json:",omitempty"`
}

// All returns one value of every message in this package, for codecs.
func All() []Message {
	return []Message{
		Boot{}, Started{}, Timer{}, Gone{}, InjectPanic{},

		JobReport{}, JobRuns{}, JobUsage{}, NodeUsage{}, AllocClaim{}, ServerReport{}, Launch{}, AllocOrder{}, AllocReport{}, TaskOrder{}, TaskReport{},
		TemplateOrder{}, TemplateReport{}, ServicesOrder{}, ServicesReport{}, SocketOrder{}, SocketReport{},
		IdentitiesOrder{}, IdentitiesReport{},

		WantServices{}, ServicesState{}, ScriptChecked{}, WantData{}, DataState{},
		WantIdentity{}, IdentityState{}, WantFacts{}, FactsState{}, WantToken{}, TokenState{},
		WantDriver{}, DriverState{}, DriversReport{}, WantHealthy{}, HealthyState{}, Instances{},
		AllocStates{}, TaskState{},
	}
}
