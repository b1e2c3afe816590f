package messages

import (
	"strings"
	"time"
)

// DefaultIdentity is the name of the identity with which a task reads variables and services.
const DefaultIdentity = "default"

// DefaultAudience is that of the default identity, unless the job names others.
const DefaultAudience = "nomadproject.io"

// VaultIdentity is the name of a task's identity for the one Vault that a node has.
const VaultIdentity = "vault_default"

// The audiences with which a lone node's workloads log in, unless the job names others.
const (
	VaultAudience  = "vault.io"
	ConsulAudience = "consul.io"
)

// LoginKey is the key of an identity in [Group.LoginAudiences]. That of a service has no task.
func LoginKey(task, identity string) string { return task + "/" + identity }

// TaskAPISocket is the name, in secrets/, of the socket on which a task with an identity reaches its scheduler.
const TaskAPISocket = "api.sock"

// Identity is a token that says who a task is, and that the task gets in its environment, in a file, or both.
type Identity struct {
	Name       string
	Audiences  []string      `json:",omitempty"`
	TTL        time.Duration `json:",omitempty"` // 0 asks for one that does not expire
	Env        bool          `json:",omitempty"`
	File       string        `json:",omitempty"` // a path below the task's directory
	ChangeMode ChangeMode
	Signal     Signal `json:",omitempty"`
}

// IdentityVariable returns the environment variable that holds the identity of a name.
func IdentityVariable(name string) string {
	if name == DefaultIdentity {
		return "NOMAD_TOKEN"
	}
	return "NOMAD_TOKEN_" + strings.ReplaceAll(name, "-", "_")
}

// EnvIdentities returns the names of the identities that belong in the task's environment.
func (t *Task) EnvIdentities() (names []string) {
	for _, identity := range t.Identities {
		if identity.Env {
			names = append(names, identity.Name)
		}
	}
	return names
}
