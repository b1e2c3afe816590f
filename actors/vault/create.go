package vault

import (
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

const attemptPrefix = "attempt/"

// searchLimit is how long the search for a lost token may hold up the next one, not counting
// outages. If Vault has too many tokens for that, the lost one, which nobody holds, expires.
const searchLimit = 15 * time.Second

// tokenKinds are tried in order, so that a task gets the most independent token
// that the node's own is allowed to create.
var tokenKinds = []effect.TokenKind{{Orphan: true, Periodic: true}, {Orphan: true}, {Periodic: true}, {}}

// creation is the progress towards a task's next token.
type creation struct {
	Kind        int          // the index in tokenKinds to ask for next
	Refusal     effect.Fault // why the earlier kinds were refused
	Attempt     attempt
	PageAskedAt messages.Time
}

// attempt is a CreateToken that may have made a token which the node does not hold. It is
// saved before the effect, and stays until its outcome is known or that token has been
// searched for. A task has one at most. tokens.MigrateVaultAttempts writes these records too.
type attempt struct {
	ID, Namespace string
	Cursor        string
	Searched      time.Duration
}

func (t *token) attemptRecord() string { return attemptPrefix + t.Record.Task.String() }

func (t *token) endAttempt(c *loop.Context) {
	t.Creation.Attempt = attempt{}
	c.Delete(t.attemptRecord())
}

func (t *token) create(c *loop.Context, slot loop.Slot) {
	a := &t.Creation.Attempt
	*a = attempt{ID: c.UUID(), Namespace: t.Want.Vault.Namespace}
	loop.Save(c, t.attemptRecord(), a)
	c.DoOnceSaved(slot, effect.CreateToken{
		Task: t.Record.Task, Job: t.Want.Job, Vault: *t.Want.Vault,
		Kind: tokenKinds[t.Creation.Kind], Replace: t.Record.Term.Rev, Attempt: a.ID,
	})
}

func (t *token) onCreateFailed(c *loop.Context, m effect.TokenIssued) {
	if m.NotCreated {
		t.endAttempt(c)
	}
	next := &t.Creation
	if !m.KindRefused || next.Refusal.OK() || m.Kind != effect.Denied { // a reason says more than a denial
		next.Refusal = m.Fault
	}
	if next.Kind++; !m.KindRefused || next.Kind == len(tokenKinds) {
		t.fail(c, next.Refusal)
		next.Kind, next.Refusal = 0, effect.Fault{}
	}
}

func (t *token) searchForLost(c *loop.Context, slot loop.Slot) {
	a := t.Creation.Attempt
	t.Creation.PageAskedAt = c.Now()
	c.Do(slot, effect.RevokeLostToken{Task: t.Record.Task, Attempt: a.ID, Namespace: a.Namespace, Cursor: a.Cursor})
}

func (t *token) onSearched(c *loop.Context, m effect.TokenSearched) {
	if m.Temporary() {
		t.fail(c, m.Fault)
		return
	}
	a := &t.Creation.Attempt
	a.Cursor, a.Searched = m.Cursor, a.Searched+c.Now().Sub(t.Creation.PageAskedAt)
	// A refusal has no cursor either: a node that may not list tokens leaves the lost one to expire.
	if a.Cursor == "" || a.Searched >= searchLimit {
		t.endAttempt(c)
	} else {
		loop.Save(c, t.attemptRecord(), a)
	}
}
