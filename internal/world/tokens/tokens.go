// Package tokens stores the tasks' credentials, by issuer and task. The Consul and Vault
// parts of the world write them, and the host and the templates read them.
package tokens

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/state/store"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// The keys, the encodings and the names of the fields are part of the store's format.
const (
	consulPrefix   = "consul-identity/"
	vaultPrefix    = "vault/token/"
	identityPrefix = "identity/"
	blockPrefix    = "secret-block/"
)

// IsKey reports whether a key of the store's secrets is that of a table. Those belong to tasks, and no backup holds them.
func IsKey(key string) bool {
	return slices.ContainsFunc([]string{consulPrefix, vaultPrefix, identityPrefix, blockPrefix}, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

// Store has one table for each issuer. The zero Store is empty, and can only be read.
type Store struct {
	Consul Table[Consul]
	Vault  Table[Vault]
	// Identities has its tokens under IdentityKey.
	Identities Table[Identity]
	// Blocks has an entry for each secret block of each task.
	Blocks Table[Block]
}

// Open loads the stored tokens.
func Open(db *store.Store, secrets *secret.Store) (*Store, error) {
	s := &Store{
		Consul:     Table[Consul]{db: db, secrets: secrets, prefix: consulPrefix},
		Vault:      Table[Vault]{db: db, secrets: secrets, prefix: vaultPrefix},
		Identities: Table[Identity]{db: db, secrets: secrets, prefix: identityPrefix},
		Blocks:     Table[Block]{db: db, secrets: secrets, prefix: blockPrefix},
	}
	return s, errors.Join(s.Consul.load(json.Unmarshal), s.Vault.load(codec.Unmarshal), s.Identities.load(codec.Unmarshal), s.Blocks.load(codec.Unmarshal))
}

// Consul is the token of a task or of a service. For one that it creates, the node chooses both ids and stores them
// before it asks Consul, so no crash leaves a token that the node cannot revoke.
type Consul struct {
	Task             messages.TaskRef
	Service          string
	Accessor, Secret string
	Origin           Origin `json:",omitempty"`
}

func (t Consul) task() messages.TaskRef { return t.Task }
func (t Consul) secret() string         { return t.Secret }

func (t Consul) encode() []byte {
	record, _ := json.Marshal(t) // Strings always have an encoding.
	return record
}

// Vault is a task's Vault token.
type Vault struct {
	Task     messages.TaskRef
	Rev      effect.Rev
	Login    Login
	Accessor string
	Policies []string
	// Restricted says that it is a batch token or has few uses. Vault lets neither create tokens.
	Restricted bool
	Lease      Lease
	Env        bool // it belongs in the task's environment
	Supplied   bool // by the embedding program
	Granted    bool `json:",omitempty"` // for a workload identity, or by the cluster that the node has joined
	// Previous is the token that this one replaced, which the task may still have been using.
	Previous string
	// CreatedBy is the Attempt of the CreateToken that made it.
	CreatedBy string
}

func (t Vault) task() messages.TaskRef { return t.Task }
func (t Vault) secret() string         { return t.Login.Token }
func (t Vault) encode() []byte         { return codec.Marshal(t) }

// Login is a Vault token, and the namespace in which it is used.
type Login struct{ Token, Namespace string }

// Lease is the lifetime of a Vault token or secret. The zero value never ends.
type Lease struct {
	Ends      int64         // Unix nanoseconds
	Granted   time.Duration // the first TTL
	Renewable bool
}

// VaultEnv returns the Vault variables of a task's environment. There are none unless
// it has a token and its vault block asks for them.
func (s *Store) VaultEnv(task messages.TaskRef) map[string]string {
	token, _ := s.Vault.Get(task)
	if !token.Env {
		return nil
	}
	env := map[string]string{"VAULT_TOKEN": token.Login.Token}
	if token.Login.Namespace != "" {
		env["VAULT_NAMESPACE"] = token.Login.Namespace
	}
	return env
}
