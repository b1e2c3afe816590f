package model

import (
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// Identity is a workload identity that a task holds.
type Identity struct {
	Rev      effect.Rev
	Lifetime time.Duration // 0 if it does not expire
	IssuedAt messages.Time
}

// ValidAt reports whether there is a token, and it has not expired.
func (i Identity) ValidAt(now messages.Time) bool {
	return i.Rev != "" && (i.Lifetime == 0 || now < i.IssuedAt.Add(i.Lifetime))
}

// IdentityExpiring reports whether an identity that a process started with is about to expire, or has.
func (m *Machine) IdentityExpiring(p *Process) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(p.Identities)), func(i Identity) bool {
		return i.Lifetime > 0 && m.now >= effect.UseBy(i.IssuedAt.Add(i.Lifetime), i.Lifetime)
	})
}

// SetIssuer sets the state of whatever issues the machine's workload identities.
func (m *Machine) SetIssuer(c Condition) { m.issuer = c }

// provideIdentity models an issuer that grants the TTL which is asked for.
func (m *Machine) provideIdentity(e effect.ProvideIdentity) (result effect.IdentityProvided) {
	dir, spec := m.Dir(e.Task), e.Identity
	if !dir.Prepared {
		return effect.IdentityProvided{Fault: noDirectory}
	}
	held := dir.Identities[spec.Name]
	if result.Issued = !held.ValidAt(m.now) || held.Rev == e.Replace; result.Issued {
		if result.Fault = m.issuer.refusal("the issuer"); !result.OK() {
			return result
		}
		held = Identity{Rev: hash("identity", strconv.Itoa(m.next())), Lifetime: spec.TTL, IssuedAt: m.now}
		if dir.Identities == nil {
			dir.Identities = map[string]Identity{}
		}
		dir.Identities[spec.Name] = held
	}
	if spec.File != "" {
		m.write(e.Task, m.Path(e.Task, spec.File), string(held.Rev), "")
	}
	if result.Rev, result.Lifetime = held.Rev, held.Lifetime; held.Lifetime > 0 {
		result.Left = held.IssuedAt.Add(held.Lifetime).Sub(m.now)
	}
	return result
}
