package template

import (
	"context"
	"maps"
	"time"

	"github.com/troupe/troupe/internal/state/variables"
	"github.com/troupe/troupe/internal/world/identity"
	"github.com/troupe/troupe/internal/world/template/renderer"
	"github.com/troupe/troupe/internal/world/vault"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// dep is a request that can be fetched by its id, and its latest answer.
type dep struct {
	effect.Dep
	request renderer.Request
	// private says that the request holds fetched data, which a server's error may quote.
	private  bool
	task     messages.TaskRef  // whose template made the request
	reader   variables.Reader  // for the node's variables
	workload identity.Workload // for a scheduler's
	listing  bool              // it is one of another dep's Prefixes, so only its index matters
	prefixes []*dep
	// consulToken is the key of the token that it is read with, if its task has one of its own.
	consulToken messages.TaskRef

	// The World's lock guards the rest.
	answer   renderer.Answer
	members  catalogMembers
	index    uint64
	behind   bool // a scheduler's last answer had a lower index
	received time.Time
	users    int              // how many deps have this listing among their Prefixes
	owner    messages.AllocID // whose removal drops the dep; empty once a Forget will
}

func (d *dep) vaultQuery() vault.Query {
	return vault.Query{Task: d.task, Dep: d.Dep, Request: d.request, Private: d.private}
}

func (w *World) newAnswer(status int, body []byte) renderer.Answer {
	return renderer.NewAnswer(w.hash, status, body)
}

// register lets a dep be fetched by its id. The World's lock is held.
func (w *World) register(d *dep) {
	switch known := w.deps[d.ID]; {
	case d.Source == effect.FromVault:
		w.config.Vault.Register(d.vaultQuery())
	case known == nil:
		w.deps[d.ID], d.owner = d, d.task.Alloc
		for _, listing := range d.prefixes {
			w.register(listing)
			w.deps[listing.ID].users++
		}
	case known.owner != "":
		known.owner = d.task.Alloc
	}
}

// drop undoes register. The World's lock is held.
func (w *World) drop(d *dep) {
	delete(w.deps, d.ID)
	for _, id := range d.Prefixes {
		listing := w.deps[id]
		if listing.users--; listing.users == 0 {
			delete(w.deps, id)
		}
	}
}

// Forget drops answers. A listing stays for as long as a dep uses it. Forget does not block.
func (w *World) Forget(notice effect.Forget) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, id := range notice.Deps {
		if d := w.deps[id]; d == nil {
			w.config.Vault.Forget(id)
		} else if !d.listing {
			w.drop(d)
		}
	}
}

// Removed drops what was kept for an allocation's templates. It does not block.
func (w *World) Removed(notice messages.Removed) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.read, notice.Alloc)
	maps.DeleteFunc(w.sources, func(key sourceKey, _ string) bool { return key.task.Alloc == notice.Alloc })
	for _, d := range w.deps {
		if d.owner != "" && d.owner == notice.Alloc {
			w.drop(d)
		}
	}
}

func (w *World) fetch(ctx context.Context, e effect.Fetch) effect.Fetched {
	w.mu.Lock()
	d := w.deps[e.Dep]
	if d != nil && d.Source == effect.FromConsul {
		d.owner = "" // The Consul actor watches it for any number of tasks, and sends a Forget.
	}
	w.mu.Unlock()
	switch {
	case d == nil:
		return w.config.Vault.Fetch(ctx, e.Dep) // It reports an id that is not its own either.
	case d.Source == effect.FromConsul:
		return w.fetchConsul(ctx, d, e)
	case d.Remote:
		return w.fetchRemote(ctx, d, e)
	default:
		return w.fetchNode(ctx, d, e.Index, e.Wait)
	}
}

func (w *World) poll(ctx context.Context, e effect.Poll) (polled effect.Polled) {
	polled.Answers = make([]effect.Fetched, len(e.Deps))
	for i, id := range e.Deps {
		answer := effect.Fetched{Fault: polled.Fault}
		if polled.OK() {
			answer = w.fetch(ctx, effect.Fetch{Dep: id, Refuse: e.Refuse[id]})
		}
		if polled.Answers[i] = answer; answer.Temporary() {
			polled.Fault = answer.Fault
		}
	}
	return polled
}

// describe reports a dep's answer. The World's lock is held.
func (d *dep) describe() effect.Fetched {
	return effect.Fetched{Rev: effect.Rev(d.answer.Rev), Index: d.index}
}

// setUnindexed caches an answer of a source that has no index, and counts its changes
// instead. The World's lock is held.
func (d *dep) setUnindexed(answer renderer.Answer) {
	if answer.Rev != d.answer.Rev {
		d.index++
	}
	d.answer = answer
}
