package vault

import (
	"path"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

const (
	// linger is how long a secret outlasts its reader. A reader that is recovering
	// asks for it again well within that, and keeps the same credentials.
	linger = time.Minute
	// absentPoll is how often a secret is asked for that does not exist yet, or lacks what its reader needs.
	absentPoll = time.Second
)

type secretRecord struct {
	term
	Leased bool
}

// secret is one answer of Vault to one task.
type secret struct {
	Record     secretRecord // saved only if leased: any other can be read again without harm
	Reader     peer.Addr
	UnwantedAt messages.Time
	Answer     peer.Answer
	AnsweredAt messages.Time
	Lacking    bool // as its reader says
	Renewing   bool
	CheckFor   peer.Addr // the task whose restart has made it due
	Retry      loop.Retry
}

// dueAt is when it is renewed or read again. One with a lease would only give the same answer sooner.
func (s *secret) dueAt() messages.Time {
	if s.Lacking && !s.Record.Leased {
		return min(s.Record.DueAt, s.AnsweredAt.Add(absentPoll))
	}
	return s.Record.DueAt
}

func (v *vault) onWantData(c *loop.Context, from peer.Addr, want peer.WantData) {
	deps := want.Deps
	for _, id := range v.Readers[from] {
		if !slices.ContainsFunc(deps, func(d effect.Dep) bool { return d.ID == id }) {
			v.Secrets[id].Reader, v.Secrets[id].UnwantedAt = "", c.Now()
			v.enqueue(c, secretSlot, string(id))
		}
	}
	delete(v.Readers, from)
	for _, dep := range deps {
		if v.Secrets[dep.ID] == nil {
			v.Secrets[dep.ID] = new(secret)
		}
		if s, lacking := v.Secrets[dep.ID], slices.Contains(want.Lacking, dep.ID); s.Reader != from || s.Lacking != lacking {
			s.Reader, s.Lacking = from, lacking
			v.enqueue(c, secretSlot, string(dep.ID))
		}
		v.Readers[from] = append(v.Readers[from], dep.ID)
	}
	if _, holds := v.Holders[holderOf(from)]; holds && len(deps) > 0 && !want.OneStart {
		v.LastRead[holderOf(from)] = slices.Clone(v.Readers[from])
	}
	v.Dirty[from] = true
}

// holderOf returns the task of a template manager.
func holderOf(reader peer.Addr) peer.Addr { return peer.Addr(path.Dir(string(reader))) }

// recheckSecrets renews a task's leases now, and reads again what has none. Neither issues
// a new secret unless the old one has been revoked.
func (v *vault) recheckSecrets(c *loop.Context, holder peer.Addr) {
	for _, id := range v.LastRead[holder] {
		if s := v.Secrets[id]; s != nil && (s.Record.Renew || !s.Record.Leased) {
			s.CheckFor = holder
			v.enqueue(c, secretSlot, string(id))
		}
	}
}

// checksSecrets reports whether a start should wait for one of a task's secrets.
func (v *vault) checksSecrets(holder peer.Addr) bool {
	return slices.ContainsFunc(v.LastRead[holder], func(id effect.DepID) bool {
		s := v.Secrets[id]
		return s != nil && s.CheckFor != "" && s.Answer.Fault.OK()
	})
}

func (v *vault) reconcileSecret(c *loop.Context, id effect.DepID) {
	s, slot := v.Secrets[id], secretSlot.For(string(id))
	if s == nil {
		return
	}
	due, unwanted := s.Retry.At, s.Reader == "" && s.CheckFor == ""
	if s.CheckFor == "" {
		due = max(due, s.dueAt())
	}
	switch {
	case unwanted && c.Now() < s.UnwantedAt.Add(linger):
		c.At(slot, s.UnwantedAt.Add(linger))
	case unwanted:
		delete(v.Secrets, id)
		c.Delete(recordName(secretSlot, string(id)))
		c.Notify(effect.Forget{Deps: []effect.DepID{id}})
	case due > c.Now():
		c.At(slot, due)
	case s.Record.Renew:
		s.Renewing = true
		c.Do(slot, effect.RenewLease{Dep: id})
	default:
		s.Renewing = false
		c.Do(slot, effect.Fetch{Dep: id})
	}
}

func (v *vault) onFetched(c *loop.Context, id effect.DepID, m effect.Fetched) {
	s := v.Secrets[id]
	r := &s.Record
	switch {
	case s.Renewing && !m.OK() && !m.Temporary(): // the lease is gone, so the secret is read anew
		r.Renew, r.EndsAt = false, c.Now()
		s.Answer.UseBy, v.Dirty[s.Reader] = r.useBy(), true
		return
	case !m.OK():
		if m.Kind == effect.Denied && s.Answer.Fault.Kind != effect.Denied {
			v.renewEarly(c, holderOf(s.Reader))
		}
		s.Retry.Fail(c, backoff)
	case s.Renewing:
		m.Rev, s.Retry = r.Rev, loop.Retry{}
		r.extend(c, m.Lease, true)
	default:
		r.Rev, r.Leased, s.Retry, s.AnsweredAt = m.Rev, m.Lease.TTL > 0, loop.Retry{}, c.Now()
		if r.extend(c, m.Lease, false); m.Absent {
			r.DueAt = c.Now().Add(absentPoll)
		} else if poll := c.Node().VaultPoll; !r.Leased {
			r.Renew, r.DueAt = false, c.Now().Add(max(poll-c.UpTo(poll/10), absentPoll))
		}
	}
	if name := recordName(secretSlot, string(id)); r.Leased {
		loop.Save(c, name, r)
	} else {
		c.Delete(name)
	}
	s.Answer, v.Dirty[s.Reader] = s.Answer.After(m), true
	v.DirtyHolders[s.CheckFor] = true
	s.CheckFor = ""
	if r.Leased {
		s.Answer.UseBy = r.useBy()
	}
}

func (v *vault) reportToReader(c *loop.Context, addr peer.Addr) {
	answers := map[effect.DepID]peer.Answer{}
	for _, id := range v.Readers[addr] {
		if answer := v.Secrets[id].Answer; answer != (peer.Answer{}) {
			answers[id] = answer
		}
	}
	c.Declare(addr, peer.DataState{Source: effect.FromVault, Answers: answers})
}
