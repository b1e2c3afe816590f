package tokens

import (
	"strings"

	"github.com/troupe/troupe/messages"
)

// Origin says who has made a Consul token, and so how it ends.
type Origin string

// The origins.
const (
	Created  Origin = ""         // by the node, which deletes it
	Supplied Origin = "supplied" // by the embedding program or by Nomad's servers, who end it
	LoggedIn Origin = "login"    // by an auth method, and the node logs out
)

// The Consul table has a Connect task's token under the task. It has those of workload
// identities below their holders, as HOLDER/NAME. No task's name has a slash.

// TaskKey is the key of the Consul token of a task's own identity.
func TaskKey(task messages.TaskRef) messages.TaskRef {
	return messages.TaskRef{Alloc: task.Alloc, Name: task.Name + "/" + messages.ConsulTaskIdentity}
}

// ServiceKey is the key of a service's Consul token. Its holder is the allocation, as a task without a name.
func ServiceKey(alloc messages.AllocID, id string) messages.TaskRef {
	return messages.TaskRef{Alloc: alloc, Name: "/" + id}
}

// ServiceID undoes ServiceKey.
func (t Consul) ServiceID() (id string, ok bool) { return strings.CutPrefix(t.Task.Name, "/") }

// ConsulOf returns all the Consul tokens of a holder.
func (s *Store) ConsulOf(holder messages.TaskRef) []Consul {
	return s.Consul.Find(func(t Consul) bool {
		name, _, _ := strings.Cut(t.Task.Name, "/")
		return t.Task.Alloc == holder.Alloc && name == holder.Name
	})
}
