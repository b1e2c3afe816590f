package effect

import (
	"github.com/troupe/troupe/messages"
)

var vaultEffects = []Effect{
	CreateToken{}, RenewToken{}, WriteToken{}, RevokeToken{}, RenewLease{},
}

// CreateToken gives a task a new Vault token. If the task holds one whose
// revision is not Replace, that one is reported instead, with what is left of its
// lease. Tokens and Vault's answers are stored, and outlive the agent process.
type CreateToken struct {
	returns[TokenIssued]
	Task    messages.TaskRef
	Job     messages.JobKey
	Vault   messages.Vault
	Replace Rev `json:",omitempty"`
}

func (e CreateToken) Route() Route { return Route{"token " + e.Task.String(), Unlimited, noTask} }

// RenewToken renews a task's token or, with no Task, the node's own. The result is
// TokenIssued; a Denied or NotFound fault means that the token is gone.
type RenewToken struct {
	returns[TokenIssued]
	Task messages.TaskRef
}

func (e RenewToken) Route() Route { return Route{"token " + e.Task.String(), Unlimited, noTask} }

// TokenIssued describes a Vault token.
type TokenIssued struct {
	message
	Fault
	Rev   Rev
	Lease Lease
}

// WriteToken writes a task's Vault token to secrets/vault_token, for its user alone.
type WriteToken struct {
	returns[Done]
	Task messages.TaskRef
}

func (e WriteToken) Route() Route { return Route{e.Task.String(), PreparePool, noTask} }

// RevokeToken revokes a task's token, if it has one, and drops the answers that
// were fetched with it.
type RevokeToken struct {
	returns[Done]
	Task messages.TaskRef
}

func (e RevokeToken) Route() Route { return Route{"token " + e.Task.String(), Unlimited, noTask} }

// RenewLease renews the lease of a Vault answer, whose Rev stays the same. Unless the fault is a passing one, the lease is gone.
type RenewLease struct {
	returns[Fetched]
	Dep DepID
}

func (RenewLease) Route() Route { return Route{unordered, Unlimited, noTask} }
