// Package template is the part of the live world that templates need: it renders
// them, keeps the answers of Consul and Vault, and holds the tasks' Vault tokens.
package template

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/state/store"
	"github.com/troupe/troupe/internal/state/variables"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/world/keeper"
	"github.com/troupe/troupe/internal/world/template/renderer"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// requestTimeout bounds a request to Consul or Vault, beyond any blocking.
const requestTimeout = 15 * time.Second

// Consul is the node's connection to Consul, such as a *consul.Client.
type Consul interface {
	HTTP() *http.Client
	BaseURL() string
	Fault(resp *http.Response, err error) effect.Fault
}

// Config is what a World needs. Dir, Store, Secrets, Consul, Variables and
// Catalog must be set.
type Config struct {
	Dir     allocdir.Dir
	Store   *store.Store
	Secrets *secret.Store
	Log     zerolog.Logger
	// NodeVars returns the ${node.*}, ${attr.*} and ${meta.*} names, for the env function.
	NodeVars func() map[string]string

	Consul Consul
	// ConsulToken is the templates' own token. The default is the node's.
	ConsulToken string
	Vault       VaultConfig

	Variables *variables.Store
	Grants    []variables.Grant // variable_grant
	Catalog   *variables.Catalog

	AllowHostSource  bool // template.allow_host_source
	AllowPlugin      bool // template.allow_functions
	AllowWriteToFile bool // template.allow_functions
}

// World carries out the effects of templates and Vault. It is safe for concurrent use.
type World struct {
	config     Config
	pool       *renderer.Pool
	places     chan struct{} // a semaphore
	pluginPath string
	taskEnv    func(effect.Render) (map[string]string, error)
	vault      *vaultClient
	background sync.WaitGroup

	mu      sync.Mutex
	closed  bool
	deps    map[effect.DepID]*dep
	tokens  map[messages.TaskRef]*token
	sources map[sourceKey]string
}

// New loads the stored tokens and answers. It contacts nothing.
func New(config Config) (*World, error) {
	if config.Store == nil || config.Secrets == nil || config.Consul == nil || config.Variables == nil || config.Catalog == nil {
		return nil, errors.New("templates need a store, secrets, a Consul client, variables and a catalogue")
	}
	vault, err := newVaultClient(config.Vault, config.Secrets)
	if err != nil {
		return nil, err
	}
	if config.ConsulToken != "" {
		config.Secrets.Seal(config.ConsulToken)
	}
	w := &World{config: config, pool: renderer.NewPool(), places: make(chan struct{}, maxRenders),
		pluginPath: cmp.Or(os.Getenv("PATH"), keeper.DefaultPath), vault: vault,
		deps: map[effect.DepID]*dep{}, tokens: map[messages.TaskRef]*token{}, sources: map[sourceKey]string{}}
	if err := w.restore(); err != nil {
		return nil, err
	}
	return w, nil
}

// SetTaskEnv names what gives the environment that a render's task will have, or
// nil if that is not known. It must come before the first effect.
func (w *World) SetTaskEnv(env func(effect.Render) (map[string]string, error)) { w.taskEnv = env }

// Close ends the renderer. It revokes nothing, and must come before the store's.
func (w *World) Close() error {
	w.mu.Lock()
	w.closed = true
	w.mu.Unlock()
	w.pool.Close()
	w.background.Wait()
	w.vault.http.CloseIdleConnections()
	return nil
}

// Handle makes one attempt at an effect, or reports that it is not one of this world's.
func (w *World) Handle(ctx context.Context, eff effect.Effect, _ func(string)) (effect.Result, bool) {
	switch e := eff.(type) {
	case effect.Render:
		return w.render(ctx, e), true
	case effect.Fetch:
		return w.fetch(ctx, e), true
	case effect.Poll:
		return w.poll(ctx, e), true
	case effect.CreateToken:
		return w.createToken(ctx, e), true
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

func (w *World) hash(parts ...string) string { return w.config.Secrets.Hash(parts...) }

func fault(kind effect.FaultKind, format string, args ...any) effect.Fault {
	return effect.Fault{Kind: kind, Text: fmt.Sprintf(format, args...)}
}

// pause waits for d, or less if ctx ends.
func pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// Warm gets a renderer ready for a template that is about to come.
func (w *World) Warm() { w.pool.Warm() }
