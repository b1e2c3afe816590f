package effect

import (
	"time"

	"github.com/troupe/troupe/messages"
)

var identityEffects = []Effect{ProvideIdentity{}}

// ProvideIdentity gives a prepared task one of its workload identities: it stores the token, writes its
// file, and listens on the task's API socket. The issuer is asked only if the task holds no such token,
// or one that has expired or whose revision is Replace. The token and the socket go with ReleaseAlloc.
type ProvideIdentity struct {
	returns[IdentityProvided]
	Task     messages.TaskRef
	Job      messages.JobKey
	Group    string
	Identity messages.Identity // with its path resolved
	Replace  Rev               `json:",omitempty"`
}

func (e ProvideIdentity) Route() Route {
	return Route{"identity " + e.Task.String() + " " + e.Identity.Name, Unlimited, noTask}
}

// IdentityProvided describes the token that a task now has.
type IdentityProvided struct {
	message
	Fault
	Rev Rev `json:",omitempty"`
	// Issued says that it has just come from the issuer.
	Issued bool `json:",omitempty"`
	// Lifetime is how long it was valid when it came, and Left how long it still is. Both are 0 if it does not expire.
	Lifetime, Left time.Duration `json:",omitempty"`
}
