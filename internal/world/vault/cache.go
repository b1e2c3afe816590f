package vault

import (
	"net/http"
	"strings"
	"sync"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/state/store"
	"github.com/troupe/troupe/internal/world/template/renderer"
	"github.com/troupe/troupe/internal/world/tokens"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// answerPrefix and the fields of an entry are part of the store's format.
const answerPrefix = "vault/answer/"

// IsKey reports whether a key of the store's secrets is that of a secret that a task has read.
func IsKey(key string) bool { return strings.HasPrefix(key, answerPrefix) }

// Query is a request that a task's template makes of Vault.
type Query struct {
	Task    messages.TaskRef
	Dep     effect.Dep
	Request renderer.Request
	// Private says that the request holds fetched data, which Vault's errors may quote.
	Private bool
}

// entry is a query and its latest answer. The World's lock guards Answer and Lease.
type entry struct {
	Query
	Answer renderer.Answer
	Lease  secretLease

	fetching sync.Mutex // held during a request, which may issue a secret
}

func (e *entry) describe() effect.Fetched {
	return effect.Fetched{
		Rev: effect.Rev(e.Answer.Rev), Lease: describeLease(e.Lease.Lease),
		Absent: e.Answer.Status == http.StatusNotFound && e.Request.Method != renderer.MethodList,
	}
}

// Register lets a query be fetched by its id.
func (w *World) Register(q Query) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.cache[q.Dep.ID] == nil {
		w.cache[q.Dep.ID] = &entry{Query: q}
	}
}

// Answer returns the cached answer to a query, which is zero if there is none.
func (w *World) Answer(id effect.DepID) renderer.Answer {
	w.mu.Lock()
	defer w.mu.Unlock()
	if e := w.cache[id]; e != nil {
		return e.Answer
	}
	return renderer.Answer{}
}

// Forget drops a query and its answer, if it is one of Vault's. It does not block.
func (w *World) Forget(id effect.DepID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if e := w.cache[id]; e != nil {
		delete(w.cache, id)
		w.background.Go(func() { w.saveAnswer(e.Task, id) })
	}
}

func (w *World) entry(id effect.DepID) *entry {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.cache[id]
}

// saveAnswer makes the store agree with the cache. If it cannot, the answer is still used.
func (w *World) saveAnswer(task messages.TaskRef, id effect.DepID) {
	defer w.writing.Lock(task)()
	write := store.Write{Bucket: store.Secrets, Key: answerPrefix + string(id)}
	w.mu.Lock()
	if e := w.cache[id]; e != nil && e.Answer.Rev != "" {
		write.Value = codec.Marshal(e)
	}
	w.mu.Unlock()
	if err := w.config.Store.Apply([]store.Write{write}); err != nil {
		w.config.Log.Warn().Err(err).Msg("an answer of Vault cannot be stored, and will be fetched again after a restart")
	}
}

// saveToken stores a task's token, or deletes it if the new one has no Rev. The answers
// that were read with another token go in the same commit.
func (w *World) saveToken(token tokens.Vault) effect.Fault {
	defer w.writing.Lock(token.Task)()
	var ids []effect.DepID
	var deletions []store.Write
	if old, _ := w.config.Tokens.Vault.Get(token.Task); old.Rev != token.Rev {
		w.mu.Lock()
		for id, e := range w.cache {
			if e.Task == token.Task {
				ids, deletions = append(ids, id), append(deletions, store.Write{Bucket: store.Secrets, Key: answerPrefix + string(id)})
			}
		}
		w.mu.Unlock()
	}
	var err error
	if token.Rev == "" {
		err = w.config.Tokens.Vault.Delete(token.Task, deletions...)
	} else {
		err = w.config.Tokens.Vault.Put(token, deletions...)
	}
	if err != nil {
		return effect.Faultf(effect.Unreachable, "the task's Vault token cannot be stored: %s", err)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, id := range ids {
		delete(w.cache, id)
	}
	return effect.Fault{}
}
