package peer

import (
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// IdentitiesOrder is what a task wants of the actor that keeps its workload identities.
type IdentitiesOrder struct {
	message
	Spec      messages.SpecID
	Placement messages.Placement
	Task      string
	// Active says that the task has its directories, and runs or is about to. It is false between
	// any two runs, so each start has the files written again.
	Active   bool `json:",omitempty"`
	Starting bool `json:",omitempty"`
}

// IdentitiesReport is the state of a task's workload identities.
type IdentitiesReport struct {
	message
	// Held has, by name, those that are in place. It is never changed.
	Held map[string]HeldIdentity `json:",omitempty"`
	// Ready says that a run may start with them.
	Ready   bool `json:",omitempty"`
	Expired bool `json:",omitempty"`
	// Fault is why the identity named Faulty cannot be had, or not be renewed.
	Fault  effect.Fault `json:",omitzero"`
	Faulty string       `json:",omitempty"`
}

// HeldIdentity stands for one token.
type HeldIdentity struct {
	Rev   effect.Rev
	UseBy messages.Time `json:",omitempty"` // when it is about to expire, if it ever does
}
