package tokens

import (
	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/messages"
)

// Identity is one of a task's workload identities.
type Identity struct {
	Task        messages.TaskRef
	Name, Token string
	Lease       Lease
}

// IdentityKey is what the table has an identity under, since a task can have several.
func IdentityKey(task messages.TaskRef, name string) messages.TaskRef {
	return messages.TaskRef{Alloc: task.Alloc, Name: task.Name + "/" + name}
}

func (t Identity) task() messages.TaskRef { return IdentityKey(t.Task, t.Name) }
func (t Identity) secret() string         { return t.Token }
func (t Identity) encode() []byte         { return codec.Marshal(t) }

// IdentityEnv returns the variables for those of the named identities that a task has.
func (s *Store) IdentityEnv(task messages.TaskRef, names []string) map[string]string {
	env := map[string]string{}
	for _, name := range names {
		if held, ok := s.Identities.Get(IdentityKey(task, name)); ok {
			env[messages.IdentityVariable(name)] = held.Token
		}
	}
	return env
}
