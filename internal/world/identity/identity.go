// Package identity is the part of the live world that gives tasks their workload identities, and
// lets them and their templates use those with the scheduler that has issued them. On a
// node that has no other issuer, it signs them too.
package identity

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/rs/zerolog"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/sys/wait"
	"github.com/troupe/troupe/internal/world/tokens"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

const (
	issueTimeout = 30 * time.Second
	maxToken     = 64 << 10
	// maxLifetime keeps a far expiry within what a time in nanoseconds holds.
	maxLifetime = 50 * 365 * 24 * time.Hour
)

// Workload is a task or a service, and what it is part of.
type Workload struct {
	Job   messages.JobKey
	Group string
	Task  messages.TaskRef // without a name for a service
	// Service is a service's name in Consul, and ServiceInJob that name before its references were resolved.
	Service, ServiceInJob string

	vault *messages.Vault // if set, in place of the task's block
}

// Issuer makes one attempt to get a token. A zero time means that it does not expire.
type Issuer func(context.Context, Workload, messages.Identity) (token string, expires time.Time, fault effect.Fault)

// Settings say who stands behind the identities.
type Settings struct {
	Issuer Issuer
	// API, which may be nil, answers Nomad's HTTP API for the token in TokenHeader.
	API http.Handler
}

// Config is what a World needs.
type Config struct {
	Settings
	// Signer is set if the Issuer is the node itself. Variables and services are then the node's own, too.
	Signer  *Signer
	Dir     allocdir.Dir
	Secrets *secret.Store
	Tokens  *tokens.Store
	Log     zerolog.Logger
}

// World carries out ProvideIdentity. It is safe for concurrent use.
type World struct {
	config Config
	// changing is held while something is given to an allocation, or taken from it.
	changing wait.Locks[messages.AllocID]

	mu      sync.Mutex
	sockets map[messages.TaskRef]*socket
	readers map[messages.TaskRef]readerToken
}

// New deletes the tokens that have outlived their allocation's directory.
func New(config Config) *World {
	w := &World{config: config, sockets: map[messages.TaskRef]*socket{}, readers: map[messages.TaskRef]readerToken{}}
	w.deleteTokens(func(id messages.AllocID) bool { return !config.Dir.Alloc(id).Exists() })
	return w
}

// Handle makes one attempt at an effect, or reports that it is not one of this world's.
func (w *World) Handle(ctx context.Context, eff effect.Effect, _ func(effect.Progress)) (effect.Result, bool) {
	if e, ok := eff.(effect.ProvideIdentity); ok {
		return w.provide(ctx, e), true
	}
	return nil, false
}

func (w *World) provide(ctx context.Context, e effect.ProvideIdentity) (result effect.IdentityProvided) {
	// The socket also serves other tokens, so it does not wait for the issuer.
	if result.Fault = w.give(ctx, e.Task, func() error { return w.listen(e.Task) }); !result.OK() {
		return result
	}
	held, ok := w.config.Tokens.Identities.Get(tokens.IdentityKey(e.Task, e.Identity.Name))
	token, signer := held, w.config.Signer
	ok = ok && (signer == nil || !signer.Disowns(held.Token))
	if result.Issued = !ok || w.rev(held) == e.Replace || held.Lease.Ends != 0 && left(held.Lease) <= 0; result.Issued {
		if token, result.Fault = w.config.Issuer.issue(ctx, Workload{Job: e.Job, Group: e.Group, Task: e.Task}, e.Identity); !result.OK() {
			return result
		}
	}
	result.Fault = w.give(ctx, e.Task, func() error {
		if token != held {
			if err := w.config.Tokens.Identities.Put(token); err != nil {
				return driver.NodeTrouble(err)
			}
		}
		if e.Identity.File == "" {
			return nil
		}
		return w.config.Dir.Task(e.Task).KeepPrivate(e.Identity.File, []byte(token.Token))
	})
	if result.Rev, result.Lifetime = w.rev(token), token.Lease.Granted; token.Lease.Ends != 0 {
		result.Left = min(left(token.Lease), result.Lifetime) // The clock may have been set back.
	}
	return result
}

func left(lease tokens.Lease) time.Duration { return time.Until(time.Unix(0, lease.Ends)) }

func (w *World) rev(token tokens.Identity) effect.Rev {
	return effect.Rev(w.config.Secrets.Hash("identity", token.Token))
}

// issue bounds an attempt, and checks what it gives.
func (issuer Issuer) issue(ctx context.Context, workload Workload, spec messages.Identity) (tokens.Identity, effect.Fault) {
	token := tokens.Identity{Task: workload.Task, Name: spec.Name}
	ctx, cancel := context.WithTimeout(ctx, issueTimeout)
	defer cancel()
	text, expires, fault := issuer(ctx, workload, spec)
	if token.Token = text; !expires.IsZero() {
		lifetime := min(time.Until(expires), maxLifetime)
		token.Lease = tokens.Lease{Ends: time.Now().Add(lifetime).UnixNano(), Granted: lifetime}
	}
	switch {
	case !fault.OK():
	case text == "" || len(text) > maxToken || strings.ContainsFunc(text, unicode.IsControl):
		fault = effect.Faultf(effect.Failed, "the issuer's token is empty, longer than %d KiB, or has a control character", maxToken>>10)
	case !expires.IsZero() && token.Lease.Granted <= 0:
		fault = effect.Faultf(effect.Failed, "the issuer's token has expired already; compare the clocks")
	}
	return token, fault
}

// give changes what a task has, unless its allocation has been released, or is about to be.
func (w *World) give(ctx context.Context, task messages.TaskRef, change func() error) effect.Fault {
	defer w.changing.Lock(task.Alloc)()
	_, err := w.config.Dir.Task(task).Stat("secrets")
	if err = cmp.Or(ctx.Err(), err); err == nil {
		err = change()
	}
	switch {
	case err == nil:
		return effect.Fault{}
	case driver.IsNodeTrouble(err):
		return effect.Faultf(effect.NodeTrouble, "%s", err)
	case allocdir.IsPermanent(err):
		return effect.Faultf(effect.Fatal, "%s", err)
	}
	return effect.Faultf(effect.Failed, "%s", err)
}

// Release closes an allocation's sockets, and deletes its tokens.
func (w *World) Release(id messages.AllocID) {
	defer w.changing.Lock(id)()
	w.drop(func(task messages.TaskRef) bool { return task.Alloc == id })
	w.deleteTokens(func(other messages.AllocID) bool { return other == id })
}

// Close closes every socket.
func (w *World) Close() { w.drop(func(messages.TaskRef) bool { return true }) }

// drop lets go of what some tasks have in memory.
func (w *World) drop(match func(messages.TaskRef) bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for task, s := range w.sockets {
		if match(task) {
			s.close()
			delete(w.sockets, task)
		}
	}
	for task, token := range w.readers {
		if match(task) {
			w.config.Secrets.Release(token.sealed)
			delete(w.readers, task)
		}
	}
}

// deleteTokens does not fail, since a full disk must not keep an allocation from being removed.
func (w *World) deleteTokens(match func(messages.AllocID) bool) {
	if err := w.config.Tokens.Identities.DeleteAllocs(match); err != nil {
		w.config.Log.Warn().Err(err).Msg("cannot delete the identities of an allocation that has ended; the next start tries again")
	}
}
