package templatemgr

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// withholds reports whether a template has a newer outcome than its file, which a turn would bring.
func (m *manager) withholds(i int) bool {
	t := &m.Templates[i]
	return m.Record.Files[i].Withheld != "" && (t.Complete && t.Fault.OK() || t.Fault.Kind == effect.Fatal)
}

// withheld names all that waits for the task's turn, and gives its largest splay.
func (m *manager) withheld(c *loop.Context) (all effect.Rev, splay time.Duration) {
	for i, spec := range m.scope(c).Task.Templates {
		if m.withholds(i) {
			all, splay = all+m.Record.Files[i].Withheld, max(splay, spec.Splay)
		}
	}
	return all, splay
}

// fingerprint stands for the inputs of a render that has failed.
func fingerprint(reads []effect.Read) effect.Rev {
	sum := sha256.New()
	for _, read := range reads {
		sum.Write([]byte(read.Rev))
	}
	return effect.Rev(hex.EncodeToString(sum.Sum(nil)[:8]))
}

// lease is a credential that a render holds.
type lease struct {
	Dep   effect.DepID
	Rev   effect.Rev
	UseBy messages.Time
}

// expiring forces a withheld file to be written once a credential in the old file is revoked
// or about to expire. It reports whether the running task still has such an old file.
func (m *manager) expiring(c *loop.Context) (lacks bool) {
	for i, spec := range m.scope(c).Task.Templates {
		if spec.ChangeMode != messages.ChangeRestart || spec.Once {
			continue
		}
		m.trackLeases(i, spec)
		t, f := &m.Templates[i], &m.Record.Files[i]
		if f.Withheld == "" && !m.unseen(i) && m.Order.Starting == 0 {
			f.UseBy = 0
		}
		expiring := f.UseBy != 0 && c.Passed(f.UseBy)
		t.Force = t.Force || expiring && !t.Expiring && f.Withheld != ""
		t.Expiring, lacks = expiring, lacks || expiring && m.unseen(i)
	}
	return lacks
}

// unseen reports whether a file on disk is not the one that the running task knows of.
func (m *manager) unseen(i int) bool {
	return m.Order.Running != 0 && m.Order.Seen[i] != m.Record.Files[i].Rev
}

// keepsFile reports whether a template's last good file stays in place for now.
func (m *manager) keepsFile(i int) bool { return m.Order.Withhold && !m.Templates[i].Expiring }

// tokenDep stands for the task's Vault token among the leases of a template that may print it.
const tokenDep effect.DepID = "token"

// trackLeases follows the renewals of the credentials in a template's newest render.
// One that a render no longer holds is not renewed again, so its end is known.
func (m *manager) trackLeases(i int, spec messages.Template) {
	t, f := &m.Templates[i], &m.Record.Files[i]
	renew := func(held lease) {
		if at := slices.IndexFunc(f.Leases, func(l lease) bool { return l.Dep == held.Dep && l.Rev == held.Rev }); at >= 0 {
			f.Leases[at] = held
		} else if t.Complete {
			f.Leases = append(f.Leases, held)
		}
	}
	if t.Token == m.Order.Token {
		if m.Order.TokenUseBy != 0 && (spec.Source != "" || strings.Contains(spec.Data, "VAULT_TOKEN")) {
			renew(lease{tokenDep, t.Token, m.Order.TokenUseBy})
		}
		for _, read := range t.Reads {
			switch answer := m.answer(read); {
			case answer.UseBy == 0 || answer.Rev != read.Rev:
			case read.Source == effect.FromVault: // it ends with the token that read it
				renew(lease{read.ID, read.Rev, earliest(answer.UseBy, m.Order.TokenUseBy)})
			default:
				renew(lease{read.ID, read.Rev, answer.UseBy})
			}
		}
	}
	f.Leases = slices.DeleteFunc(f.Leases, func(l lease) bool {
		held := !t.Complete || l.Dep == tokenDep && l.Rev == t.Token ||
			slices.ContainsFunc(t.Reads, func(read effect.Read) bool { return read.ID == l.Dep && read.Rev == l.Rev })
		if !held {
			f.UseBy = earliest(f.UseBy, l.UseBy)
		}
		return !held
	})
}

// earliest takes 0 for never.
func earliest(a, b messages.Time) messages.Time { return min(cmp.Or(a, b), cmp.Or(b, a)) }
