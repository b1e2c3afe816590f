// Package vault carries out the effects that concern Vault: it creates, renews and revokes
// the tasks' tokens, and reads and caches the secrets that their templates ask for.
package vault

import (
	"context"
	"sync"

	"github.com/rs/zerolog"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/state/store"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/sys/wait"
	"github.com/troupe/troupe/internal/world/tokens"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// Config is what a World needs. Only Settings, Grantor and Log may be left out.
type Config struct {
	Settings
	Dir     allocdir.Dir
	Store   *store.Store
	Secrets *secret.Store
	Tokens  *tokens.Store
	// Grantor, if set, takes the place of the node's token.
	Grantor Grantor
	Log     zerolog.Logger
}

// World is the part of the live world that talks to Vault. It is safe for concurrent use.
type World struct {
	config     Config
	client     *client
	searchPage int // how many tokens one RevokeLostToken looks at
	background sync.WaitGroup

	// writing orders a task's writes to the store, so that no answer is saved after its token has gone.
	// One lock for all tasks would keep their commits from being grouped.
	writing wait.Locks[messages.TaskRef]

	mu    sync.Mutex
	cache map[effect.DepID]*entry
}

// New checks the settings and loads the stored secrets. It contacts nothing.
func New(config Config) (*World, error) {
	client, err := newClient(config.Settings, config.Secrets)
	if err != nil {
		return nil, err
	}
	w := &World{config: config, client: client, searchPage: 500, cache: map[effect.DepID]*entry{}}
	stored, err := store.LoadSecrets[entry](config.Store, answerPrefix, codec.Unmarshal)
	if err != nil {
		return nil, err
	}
	for _, e := range stored {
		e.Lease.restored, w.cache[e.Dep.ID] = true, e
	}
	return w, nil
}

// Close must come after the last Forget, and before the store's. It revokes nothing.
func (w *World) Close() {
	w.background.Wait()
	w.client.http.CloseIdleConnections()
}

// Handle makes one attempt at an effect, and returns false if it is not one of Vault's.
func (w *World) Handle(ctx context.Context, eff effect.Effect, _ func(effect.Progress)) (effect.Result, bool) {
	switch e := eff.(type) {
	case effect.CreateToken:
		return w.createToken(ctx, e), true
	case effect.RevokeLostToken:
		return w.revokeLostToken(ctx, e), true
	case effect.InspectToken:
		if e.Vet {
			w.vetToken(ctx, e.Task)
		}
		return w.inspectToken(e.Task), true
	case effect.RenewToken:
		return w.renewToken(ctx, e.Task), true
	case effect.WriteToken:
		return effect.Done{Fault: w.writeToken(e.Task)}, true
	case effect.RevokeToken:
		return effect.Done{Fault: w.revokeToken(ctx, e.Task)}, true
	case effect.RenewLease:
		return w.renewLease(ctx, e.Dep), true
	}
	return nil, false
}
