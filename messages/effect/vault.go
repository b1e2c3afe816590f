package effect

import (
	"github.com/troupe/troupe/messages"
)

var vaultEffects = []Effect{
	CreateToken{}, RevokeLostToken{}, InspectToken{}, RenewToken{}, WriteToken{}, RevokeToken{}, RenewLease{},
}

func tokenRoute(task messages.TaskRef) Route {
	return Route{"token " + task.String(), Unlimited, noTask}
}

// CreateToken asks Vault once for a task's new token. If the task holds one whose
// revision is not Replace, that one is reported instead, with what is left of its
// lease. Tokens and Vault's answers are stored, and outlive the agent process.
// A token that can create tokens is revoked, and the fault is Fatal. On a node that has no token
// of its own the task logs in with its identity instead, and a failure counts as NotCreated.
type CreateToken struct {
	returns[TokenIssued]
	Task    messages.TaskRef
	Job     messages.JobKey
	Vault   messages.Vault
	Kind    TokenKind `json:",omitzero"` // unless a token role decides it
	Replace Rev       `json:",omitempty"`
	// Attempt is a unique id that goes into the token's metadata. The actor saves it first,
	// so that RevokeLostToken can find the token if Vault's reply is lost.
	Attempt string
}

func (e CreateToken) Route() Route { return tokenRoute(e.Task) }

// TokenKind says how independent a task's token is of the node's.
type TokenKind struct {
	Orphan   bool `json:",omitempty"` // it outlives the node's token
	Periodic bool `json:",omitempty"` // it can be renewed without end
}

// RevokeLostToken looks through one page of Vault's tokens for the one that a CreateToken
// made, and revokes it. If the task holds that token it is not lost, and Vault is not asked.
type RevokeLostToken struct {
	returns[TokenSearched]
	Task      messages.TaskRef
	Attempt   string
	Namespace string `json:",omitempty"` // as in the vault block
	Cursor    string `json:",omitempty"` // empty for the first page
}

func (e RevokeLostToken) Route() Route { return tokenRoute(e.Task) }

// TokenSearched has the Cursor of the next page, or none if the search is over.
type TokenSearched struct {
	message
	Fault
	Cursor string `json:",omitempty"`
}

// InspectToken reports the token that a task holds, or a NotFound fault. It does not need Vault.
type InspectToken struct {
	returns[TokenIssued]
	Task messages.TaskRef
	// Vet first asks Vault whether the token can create tokens, and revokes it if so.
	Vet bool `json:",omitempty"`
}

func (e InspectToken) Route() Route { return tokenRoute(e.Task) }

// RenewToken renews a task's token or, with no Task, the node's own. The result is
// TokenIssued; a Denied or NotFound fault means that the token is gone.
type RenewToken struct {
	returns[TokenIssued]
	Task messages.TaskRef
}

func (e RenewToken) Route() Route { return tokenRoute(e.Task) }

// TokenIssued describes a Vault token.
type TokenIssued struct {
	message
	Fault
	Rev   Rev
	Lease Lease
	// NotCreated says that a failed CreateToken has certainly left no token in Vault.
	NotCreated bool `json:",omitempty"`
	// KindRefused says that Vault has refused a CreateToken, and may allow another Kind.
	KindRefused bool `json:",omitempty"`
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

func (e RevokeToken) Route() Route { return tokenRoute(e.Task) }

// RenewLease renews the lease of a Vault answer, whose Rev stays the same.
// A fault that is not Temporary means that the lease is gone.
type RenewLease struct {
	returns[Fetched]
	Dep DepID
}

func (RenewLease) Route() Route { return Route{unordered, Unlimited, noTask} }
