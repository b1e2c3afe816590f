package template

import (
	"context"
	"maps"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/state/variables"
	"github.com/troupe/troupe/internal/world/template/renderer"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// unclaimedFor is how long a dep is known that a render taught and nobody fetches.
const unclaimedFor = 10 * time.Minute

// dep is a request that the world knows by its id, and its latest answer.
type dep struct {
	effect.Dep
	request renderer.Request
	// private says that the request holds fetched data, which a server's error may quote.
	private bool
	task    messages.TaskRef // unless it is Consul's
	reader  variables.Reader // for the node's
	listing bool             // a Prefixes request, of which only the index counts
	wider   []*dep

	fetching sync.Mutex // Held for a request to Vault, which may issue a secret.

	// The World's lock guards the rest.
	answer   renderer.Answer
	roster   roster
	index    uint64
	received time.Time
	lease    lease
	members  int       // of a listing
	taught   time.Time // zero once it has been fetched
}

func (w *World) newAnswer(status int, body []byte) renderer.Answer {
	return renderer.Answer{Status: status, Body: body, Rev: w.hash("answer", strconv.Itoa(status), string(body))}
}

// teach makes a dep fetchable by its id. The World's lock is held.
func (w *World) teach(d *dep) {
	if w.deps[d.ID] != nil {
		return
	}
	w.deps[d.ID], d.taught = d, time.Now()
	for _, listing := range d.wider {
		w.teach(listing)
		w.deps[listing.ID].members++
	}
}

// drop undoes teach. The World's lock is held.
func (w *World) drop(d *dep) {
	delete(w.deps, d.ID)
	for _, id := range d.Prefixes {
		listing := w.deps[id]
		if listing.members--; listing.members == 0 {
			delete(w.deps, id)
		}
	}
}

// claim finds a dep for someone who watches it.
func (w *World) claim(id effect.DepID) *dep {
	w.mu.Lock()
	defer w.mu.Unlock()
	d := w.deps[id]
	if d != nil {
		d.taught = time.Time{}
	}
	return d
}

// Forget drops answers. A Prefixes request stays for as long as one of its members.
// It does not block.
func (w *World) Forget(notice effect.Forget) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, id := range notice.Deps {
		if d := w.deps[id]; d != nil && !d.listing {
			w.drop(d)
			if t := w.tokens[d.task]; t != nil && d.Source == effect.FromVault && !w.closed {
				w.background.Go(func() { w.saveAnswer(t, id) })
			}
		}
	}
}

// Removed drops what was kept for an allocation's templates. Its tokens stay
// until they are revoked. It does not block.
func (w *World) Removed(notice messages.Removed) {
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.sources, func(key sourceKey, _ string) bool { return key.task.Alloc == notice.Alloc })
	for _, d := range w.deps {
		unclaimed := d.Source == effect.FromConsul && !d.listing && !d.taught.IsZero() && time.Since(d.taught) > unclaimedFor
		if unclaimed || d.Source == effect.FromNode && d.task.Alloc == notice.Alloc {
			w.drop(d)
		}
	}
}

func unknownDep() effect.Fetched {
	return effect.Fetched{Fault: fault(effect.NotFound, "no template has asked for this data")}
}

func (w *World) fetch(ctx context.Context, e effect.Fetch) effect.Fetched {
	switch d := w.claim(e.Dep); {
	case d == nil:
		return unknownDep()
	case d.Source == effect.FromConsul:
		return w.fetchConsul(ctx, d, e)
	case d.Source == effect.FromVault:
		return w.fetchVault(ctx, d)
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
	return effect.Fetched{
		Rev: effect.Rev(d.answer.Rev), Index: d.index, Lease: d.lease.left(),
		Absent: d.Source == effect.FromVault && d.answer.Status == http.StatusNotFound && d.request.Method != renderer.MethodList,
	}
}

// count keeps an answer of a source that has no index, and makes one up. The
// World's lock is held.
func (d *dep) count(answer renderer.Answer) {
	if answer.Rev != d.answer.Rev {
		d.index++
	}
	d.answer = answer
}

// concealed is a server's fault without its words, which may quote the request.
func concealed(f effect.Fault, server effect.Source, status int) effect.Fault {
	if f.Kind == effect.Denied {
		return fault(f.Kind, "%s denied the request; check the token and its policies", server)
	}
	return fault(f.Kind, "%s answered with status %d", server, status)
}
