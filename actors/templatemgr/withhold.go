package templatemgr

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/loop"
	"github.com/troupe/troupe/messages"
)

// withholds reports whether a template has a newer outcome than its file, which a turn would bring.
func (m *manager) withholds(i int) bool {
	t := &m.Templates[i]
	return m.Record.Files[i].Withheld != "" && (t.Complete && t.Fault.OK() || t.Fault.Kind == messages.Fatal)
}

// withheld names all that waits for the task's turn, and gives its largest splay.
func (m *manager) withheld(c *loop.Context) (all messages.Rev, splay time.Duration) {
	for i, spec := range m.scope(c).Task.Templates {
		if m.withholds(i) {
			all, splay = all+m.Record.Files[i].Withheld, max(splay, spec.Splay)
		}
	}
	return all, splay
}

// fingerprint stands for the inputs of a render that has failed.
func fingerprint(reads []messages.Read) messages.Rev {
	sum := sha256.New()
	for _, read := range reads {
		sum.Write([]byte(read.Rev))
	}
	return messages.Rev(hex.EncodeToString(sum.Sum(nil)[:8]))
}

// lease is a credential that a render holds.
type lease struct {
	Dep   messages.DepID
	Rev   messages.Rev
	UseBy messages.Time
}

// expiring reports whether the task must have a restart-mode render now, since a
// credential that it replaces is revoked or about to expire.
func (m *manager) expiring(c *loop.Context) (expiring bool) {
	for i, spec := range m.scope(c).Task.Templates {
		if spec.ChangeMode != messages.ChangeRestart || spec.Once {
			continue
		}
		m.trackLeases(i)
		f := &m.Record.Files[i]
		unseen := m.Order.Running != 0 && m.Order.Seen[i] != f.Rev
		if f.Withheld == "" && !unseen && m.Order.Starting == 0 {
			f.UseBy = 0
		}
		expiring = expiring || f.UseBy != 0 && (unseen || m.withholds(i)) && c.Passed(f.UseBy)
	}
	return expiring
}

// trackLeases follows the renewals of the credentials in a template's newest render.
// One that a render no longer holds is not renewed again, so its end is known.
func (m *manager) trackLeases(i int) {
	t, f := &m.Templates[i], &m.Record.Files[i]
	for _, read := range t.Reads {
		answer := m.answer(read)
		if answer.UseBy == 0 || answer.Rev != read.Rev || t.Token != m.Order.Token {
			continue
		}
		held := lease{read.ID, read.Rev, answer.UseBy}
		if read.Source == messages.FromVault { // it ends with the token that read it
			held.UseBy = earliest(held.UseBy, m.Order.TokenUseBy)
		}
		if at := slices.IndexFunc(f.Leases, func(l lease) bool { return l.Dep == held.Dep && l.Rev == held.Rev }); at >= 0 {
			f.Leases[at] = held
		} else if t.Complete {
			f.Leases = append(f.Leases, held)
		}
	}
	f.Leases = slices.DeleteFunc(f.Leases, func(l lease) bool {
		replaced := t.Complete && !slices.ContainsFunc(t.Reads, func(read messages.Read) bool { return read.ID == l.Dep && read.Rev == l.Rev })
		if replaced {
			f.UseBy = earliest(f.UseBy, l.UseBy)
		}
		return replaced
	})
}

// earliest takes 0 for never.
func earliest(a, b messages.Time) messages.Time { return min(cmp.Or(a, b), cmp.Or(b, a)) }
