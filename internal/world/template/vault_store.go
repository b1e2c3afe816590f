package template

import (
	"fmt"
	"strings"
	"sync"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/state/store"
	"github.com/troupe/troupe/internal/world/template/renderer"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// The keys and the records are part of the store's format.
const (
	tokenKeys  = "vault/token/"
	answerKeys = "vault/answer/"
)

// token is a task's place in Vault.
type token struct {
	saving sync.Mutex  // Orders the task's writes to the store.
	record tokenRecord // guarded by the World's lock
	sealed messages.Secret
}

type tokenRecord struct {
	Task     messages.TaskRef
	Rev      effect.Rev // empty if there is no token yet
	Login    login
	Accessor string
	Lease    lease
	Env      bool
	Supplied bool // by the embedder
	// Previous is the token that this one replaced, which the task may still have been using.
	Previous string
	// Attempt marks a token that Vault may have made without the node learning of it.
	Attempt string
}

type answerRecord struct {
	Task    messages.TaskRef
	Dep     effect.Dep
	Request renderer.Request
	Private bool
	Answer  renderer.Answer
	Lease   lease
}

func (w *World) restore() error {
	saved, err := w.config.Store.Load(store.Secrets)
	if err != nil {
		return err
	}
	for key, value := range saved {
		switch {
		case strings.HasPrefix(key, tokenKeys):
			t := new(token)
			err = codec.Unmarshal(value, &t.record)
			t.sealed = w.config.Secrets.Seal(t.record.Login.Token)
			w.tokens[t.record.Task] = t
		case strings.HasPrefix(key, answerKeys):
			var r answerRecord
			err = codec.Unmarshal(value, &r)
			r.Lease.restored = true
			w.deps[r.Dep.ID] = &dep{Dep: r.Dep, task: r.Task, request: r.Request, private: r.Private, answer: r.Answer, lease: r.Lease}
		}
		if err != nil {
			return fmt.Errorf("the stored %s is damaged: %w", key, err)
		}
	}
	return nil
}

// tokenOf returns the zero record for a task without a token.
func (w *World) tokenOf(task messages.TaskRef) tokenRecord {
	w.mu.Lock()
	defer w.mu.Unlock()
	if t := w.tokens[task]; t != nil {
		return t.record
	}
	return tokenRecord{}
}

// saveToken stores a task's record and then puts it to use; one with neither a
// token nor an attempt is deleted. The answers of another token go in the same commit.
func (w *World) saveToken(record tokenRecord) effect.Fault {
	w.mu.Lock()
	t := w.tokens[record.Task]
	if t == nil {
		t = new(token)
		w.tokens[record.Task] = t
	}
	w.mu.Unlock()
	t.saving.Lock()
	defer t.saving.Unlock()

	writes := []store.Write{{Bucket: store.Secrets, Key: tokenKeys + record.Task.String()}}
	gone := record.Rev == "" && record.Attempt == ""
	if !gone {
		writes[0].Value = codec.Marshal(record)
	}
	w.mu.Lock()
	for _, d := range w.outdated(t, record) {
		writes = append(writes, store.Write{Bucket: store.Secrets, Key: answerKeys + string(d.ID)})
	}
	w.mu.Unlock()
	if err := w.config.Store.Apply(writes); err != nil {
		return fault(effect.Unreachable, "the task's Vault token cannot be stored: %s", err)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	for _, d := range w.outdated(t, record) {
		w.drop(d)
	}
	defer w.config.Secrets.Release(t.sealed)
	if t.record = record; gone {
		delete(w.tokens, record.Task)
	} else {
		t.sealed = w.config.Secrets.Seal(record.Login.Token)
	}
	return effect.Fault{}
}

// outdated lists the deps that end if record replaces t's. The World's lock is held.
func (w *World) outdated(t *token, record tokenRecord) (deps []*dep) {
	if t.record.Rev == record.Rev {
		return nil
	}
	for _, d := range w.deps {
		if d.Source == effect.FromVault && d.task == record.Task {
			deps = append(deps, d)
		}
	}
	return deps
}

// saveAnswer makes the store agree with what the world now knows of a dep. If it
// cannot, the answer is still used, and is only fetched anew after a restart.
func (w *World) saveAnswer(t *token, id effect.DepID) {
	if t == nil {
		return
	}
	t.saving.Lock()
	defer t.saving.Unlock()
	write := store.Write{Bucket: store.Secrets, Key: answerKeys + string(id)}
	w.mu.Lock()
	if d := w.deps[id]; d != nil && d.answer.Rev != "" {
		write.Value = codec.Marshal(answerRecord{Task: d.task, Dep: d.Dep, Request: d.request, Private: d.private, Answer: d.answer, Lease: d.lease})
	}
	w.mu.Unlock()
	if err := w.config.Store.Apply([]store.Write{write}); err != nil {
		w.config.Log.Warn().Err(err).Msg("an answer of Vault cannot be stored, and will be fetched again after a restart")
	}
}
