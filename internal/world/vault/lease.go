package vault

import (
	"crypto/x509"
	"encoding/pem"
	"time"

	"github.com/hashicorp/vault/api"

	"github.com/troupe/troupe/internal/world/tokens"
	"github.com/troupe/troupe/messages/effect"
)

func newLease(from time.Time, ttl time.Duration, renewable bool) tokens.Lease {
	if ttl <= 0 {
		return tokens.Lease{}
	}
	return tokens.Lease{Ends: from.Add(ttl).UnixNano(), Granted: ttl, Renewable: renewable}
}

// renewed returns a lease after a renewal. One that came back shorter has reached its
// maximum TTL, and another renewal would gain nothing.
func renewed(l tokens.Lease, from time.Time, ttl time.Duration, renewable bool) tokens.Lease {
	l.Ends, l.Renewable = from.Add(ttl).UnixNano(), renewable && ttl >= l.Granted
	return l
}

func seconds(n int) time.Duration { return time.Duration(n) * time.Second }

func remaining(l tokens.Lease) time.Duration { return time.Until(time.Unix(0, l.Ends)) }

func describeLease(l tokens.Lease) effect.Lease {
	if l.Ends == 0 {
		return effect.Lease{}
	}
	return effect.Lease{TTL: max(remaining(l), time.Millisecond), Renewable: l.Renewable}
}

// secretLease is the lease of an answer, with what it takes to renew it.
type secretLease struct {
	tokens.Lease
	ID    string // Vault's, if it gave one
	Token string // if the answer is itself a token
	// Issued says that asking again would make another secret.
	Issued bool

	restored bool // it was loaded from the store, and not yet reported
}

// reusable reports whether a Fetch should return the cached answer. So a repeated
// Fetch, or the first after a restart, issues no new secret.
func (l secretLease) reusable() bool {
	left := remaining(l.Lease)
	return l.Issued && (l.Ends == 0 || left > l.Granted/2 || l.restored && left > 0)
}

// rotates reports whether a secret is a static credential that Vault replaces on a schedule.
func rotates(s response) bool {
	return s.LeaseID == "" && s.Data["ttl"] != nil && s.Data["last_vault_rotation"] != nil
}

// leaseOf says when an answer really expires. The lease_duration of the KV engine
// is only advice, and a certificate that someone stored there is only data.
func leaseOf(s response, from time.Time, written bool) secretLease {
	l, auth := secretLease{Issued: true}, decode[api.SecretAuth](s.Auth)
	switch {
	case s.LeaseID != "":
		l.ID, l.Lease = s.LeaseID, newLease(from, seconds(s.LeaseDuration), s.Renewable)
	case auth.ClientToken != "":
		l.Token, l.Lease = auth.ClientToken, newLease(from, seconds(auth.LeaseDuration), auth.Renewable)
	case rotates(s):
		return secretLease{Lease: newLease(from, seconds(max(decode[int](s.Data["ttl"]), 0)+1), false)}
	case !written:
		return secretLease{}
	case s.Data["secret_id_ttl"] != nil:
		l.Lease = newLease(from, seconds(decode[int](s.Data["secret_id_ttl"])), false)
	default:
		if block, _ := pem.Decode([]byte(decode[string](s.Data["certificate"]))); block != nil {
			if cert, err := x509.ParseCertificate(block.Bytes); err == nil {
				l.Lease = newLease(from, max(cert.NotAfter.Sub(from), time.Second), false)
			}
		}
	}
	return l
}
