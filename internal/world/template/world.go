// Package template is the part of the live world that renders templates. It fetches and
// caches what they read from Consul and from the node, and leaves secrets to package vault.
package template

import (
	"cmp"
	"context"
	"os"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/state/variables"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/world/consul"
	"github.com/troupe/troupe/internal/world/identity"
	"github.com/troupe/troupe/internal/world/keeper"
	"github.com/troupe/troupe/internal/world/template/renderer"
	"github.com/troupe/troupe/internal/world/tokens"
	"github.com/troupe/troupe/internal/world/vault"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// requestTimeout bounds a request to Consul, not counting the wait of a blocking query.
const requestTimeout = 15 * time.Second

// Host is the machine on which the tasks run, such as a *host.World.
type Host interface {
	Node() *messages.Node
	// TemplateEnv returns the environment that the task of a render will have.
	TemplateEnv(effect.Render) (map[string]string, error)
}

// Config is what a World needs. All its pointers and interfaces must be set.
type Config struct {
	Dir     allocdir.Dir
	Secrets *secret.Store
	Tokens  *tokens.Store
	Host    Host

	Consul *consul.Client
	// ConsulToken is the templates' own token. The default is the node's, unless that can write ACLs.
	ConsulToken string
	Vault       *vault.World

	Variables *variables.Store
	Grants    []variables.Grant // variable_grant
	Catalog   *variables.Catalog
	// Identities, if it has an API, takes the place of those three. It may be nil.
	Identities *identity.World

	AllowHostSource  bool // template.allow_host_source
	AllowPlugin      bool // template.allow_functions
	AllowWriteToFile bool // template.allow_functions
}

// World carries out the effects of templates. It is safe for concurrent use.
type World struct {
	config     Config
	pool       *renderer.Pool
	slots      chan struct{} // a semaphore
	pluginPath string

	mu      sync.Mutex
	deps    map[effect.DepID]*dep // except Vault's
	sources map[sourceKey]string
	queries map[queryKey]*remoteQuery
	read    map[messages.AllocID]*readAnswers
}

// New starts and contacts nothing.
func New(config Config) *World {
	if config.ConsulToken != "" {
		config.Secrets.Seal(config.ConsulToken)
	}
	return &World{config: config, pool: renderer.NewPool(), slots: make(chan struct{}, maxRenders),
		pluginPath: cmp.Or(os.Getenv("PATH"), keeper.DefaultPath), deps: map[effect.DepID]*dep{}, sources: map[sourceKey]string{},
		queries: map[queryKey]*remoteQuery{}, read: map[messages.AllocID]*readAnswers{}}
}

// Close ends the renderer.
func (w *World) Close() { w.pool.Close() }

// Handle makes one attempt at an effect, or reports that it is not one of this world's.
func (w *World) Handle(ctx context.Context, eff effect.Effect, _ func(effect.Progress)) (effect.Result, bool) {
	switch e := eff.(type) {
	case effect.Render:
		return w.render(ctx, e), true
	case effect.Fetch:
		return w.fetch(ctx, e), true
	case effect.Poll:
		return w.poll(ctx, e), true
	}
	return nil, false
}

func (w *World) hash(parts ...string) string { return w.config.Secrets.Hash(parts...) }

// Warm starts a renderer ahead of the first render.
func (w *World) Warm() { w.pool.Warm() }
