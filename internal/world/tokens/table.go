package tokens

import (
	"maps"
	"slices"
	"sync"

	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/state/store"
	"github.com/troupe/troupe/messages"
)

type token interface {
	task() messages.TaskRef
	secret() string
	encode() []byte
}

// Table holds one issuer's tokens. Each is on disk before Get returns it, and is redacted
// from texts for as long as it is held. A Table is safe for concurrent use, but the caller
// orders the writes for one task, as the lane of its effects does.
type Table[T token] struct {
	db      *store.Store
	secrets *secret.Store
	prefix  string

	mu     sync.Mutex
	tokens map[messages.TaskRef]T
	sealed map[messages.TaskRef]messages.Secret
}

func (t *Table[T]) load(unmarshal func([]byte, any) error) error {
	t.tokens, t.sealed = map[messages.TaskRef]T{}, map[messages.TaskRef]messages.Secret{}
	stored, err := store.LoadSecrets[T](t.db, t.prefix, unmarshal)
	for _, token := range stored {
		t.hold(*token)
	}
	return err
}

func (t *Table[T]) hold(token T) {
	t.mu.Lock()
	defer t.mu.Unlock()
	sealed := t.secrets.Seal(token.secret())
	t.secrets.Release(t.sealed[token.task()])
	t.tokens[token.task()], t.sealed[token.task()] = token, sealed
}

// Get returns a task's token, or the zero T and false.
func (t *Table[T]) Get(task messages.TaskRef) (T, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	token, ok := t.tokens[task]
	return token, ok
}

// Find returns the tokens that match, in any order.
func (t *Table[T]) Find(match func(T) bool) (found []T) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, token := range t.tokens {
		if match(token) {
			found = append(found, token)
		}
	}
	return found
}

// Put stores a task's token, in one commit with any other writes.
func (t *Table[T]) Put(token T, other ...store.Write) error {
	err := t.write(token.task(), token.encode(), other)
	if err == nil {
		t.hold(token)
	}
	return err
}

// Delete removes a task's token, in one commit with any other writes.
func (t *Table[T]) Delete(task messages.TaskRef, other ...store.Write) error {
	if err := t.write(task, nil, other); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.secrets.Release(t.sealed[task])
	delete(t.tokens, task)
	delete(t.sealed, task)
	return nil
}

// DeleteAllocs removes the tokens of every allocation that matches.
func (t *Table[T]) DeleteAllocs(match func(messages.AllocID) bool) (err error) {
	t.mu.Lock()
	tasks := slices.Collect(maps.Keys(t.tokens))
	t.mu.Unlock()
	for _, task := range tasks {
		if err == nil && match(task.Alloc) {
			err = t.Delete(task)
		}
	}
	return err
}

func (t *Table[T]) write(task messages.TaskRef, record []byte, other []store.Write) error {
	return t.db.Apply(append(other, store.Write{Bucket: store.Secrets, Key: t.prefix + task.String(), Value: record}))
}
