package identity

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/google/uuid"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// algorithm is the one that Vault's and Consul's JWT auth methods accept by default.
const algorithm = jose.RS256

// claims are named as Nomad names them, so that the roles written for it apply.
type claims struct {
	jwt.Claims
	Namespace      string           `json:"nomad_namespace"`
	Job            string           `json:"nomad_job_id"`
	Alloc          messages.AllocID `json:"nomad_allocation_id"`
	Task           string           `json:"nomad_task,omitempty"`
	Service        string           `json:"nomad_service,omitempty"`
	VaultRole      string           `json:"vault_role,omitempty"`
	VaultNamespace string           `json:"vault_namespace,omitempty"`
}

// Allocs finds an allocation of the node. Its status has its Job.
type Allocs func(messages.AllocID) (messages.AllocStatus, bool)

var noAlloc = effect.Faultf(effect.Failed, "the node does not know the allocation")

// Signer is the issuer of a node that has no other.
type Signer struct {
	*Keyring
	Allocs Allocs
	Region string
	// URL is the iss claim. It may be empty.
	URL string
}

// ownerOf returns the job that an identity names: for a periodic or dispatched one, the job that was submitted.
func ownerOf(job *messages.Job) messages.JobKey {
	key := job.Key
	if job.Parent != "" {
		key.ID, _ = job.Origin()
	}
	return key
}

// Issue is an [Issuer].
func (s *Signer) Issue(_ context.Context, w Workload, spec messages.Identity) (token string, expires time.Time, _ effect.Fault) {
	alloc, ok := s.Allocs(w.Task.Alloc)
	if !ok {
		return "", expires, noAlloc
	}
	ttl, job := min(spec.TTL, maxLifetime), ownerOf(alloc.Job)
	key, err := s.signingKey(ttl)
	if err != nil {
		return "", expires, effect.Faultf(effect.NodeTrouble, "%s", err)
	}
	c, name := claims{Namespace: job.Namespace, Job: job.ID, Alloc: alloc.ID, Task: w.Task.Name}, w.Task.Name
	if w.Service != "" {
		c.Task, c.Service, name = "", w.Service, w.ServiceInJob
	}
	if group := alloc.Job.Group(w.Group); w.vault == nil && group != nil && group.Task(c.Task) != nil {
		w.vault = group.Task(c.Task).Vault
	}
	if w.vault != nil && strings.HasPrefix(spec.Name, "vault_") {
		c.VaultRole, c.VaultNamespace = w.vault.Role, w.vault.Namespace
	}
	now := s.Now()
	c.Claims = jwt.Claims{
		ID: uuid.NewString(), Issuer: s.URL, Audience: spec.Audiences, IssuedAt: jwt.NewNumericDate(now), NotBefore: jwt.NewNumericDate(now),
		Subject: strings.Join([]string{s.Region, job.Namespace, job.ID, w.Group, name, spec.Name}, ":"),
	}
	if ttl > 0 {
		expires = now.Add(ttl)
		c.Expiry = jwt.NewNumericDate(expires.Add(time.Second - 1)) // It has whole seconds, and must not come early.
	}
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: algorithm, Key: key}, new(jose.SignerOptions).WithType("JWT"))
	if err == nil {
		token, err = jwt.Signed(signer).Claims(c).Serialize()
	}
	if err != nil {
		return "", expires, effect.Faultf(effect.Failed, "cannot sign: %s", err)
	}
	return token, expires, effect.Fault{}
}

// Disowns reports whether a token's key is not among the published ones.
func (s *Signer) Disowns(token string) bool {
	_, err := s.publicKey(keyID(token))
	return errors.Is(err, ErrNoKey)
}

// Verify returns the task whose identity for the node's own API a token is, with the job that the token names.
// An error never quotes the token.
func (s *Signer) Verify(token string) (Workload, error) {
	parsed, err := jwt.ParseSigned(token, []jose.SignatureAlgorithm{algorithm})
	if err != nil {
		return Workload{}, errors.New("the token is not a workload identity")
	}
	var c claims
	if key, err := s.publicKey(keyID(token)); err != nil || parsed.Claims(key, &c) != nil {
		return Workload{}, errors.New("no key of this node has signed the identity")
	}
	switch {
	case c.Task == "" || !c.Audience.Contains(messages.DefaultAudience):
		return Workload{}, errors.New("the identity is not for the audience " + messages.DefaultAudience)
	case c.Expiry != nil && !s.Now().Before(c.Expiry.Time()):
		return Workload{}, errors.New("the identity has expired")
	}
	alloc, ok := s.Allocs(c.Alloc)
	if !ok || alloc.State.Final() {
		return Workload{}, errors.New("the identity's allocation has ended")
	}
	return Workload{Job: ownerOf(alloc.Job), Group: alloc.Group, Task: messages.TaskRef{Alloc: alloc.ID, Name: c.Task}}, nil
}
