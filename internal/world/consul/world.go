// Package consul carries out the effects that concern the Consul agent:
// registrations, checks, config entries, service identities and Envoy's bootstrap.
package consul

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/consul/api"
	"golang.org/x/sync/semaphore"

	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/state/store"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

const (
	defaultTimeout = 10 * time.Second
	// parallelCommands bounds the memory that copies of the consul program take.
	parallelCommands = 4
)

// Config is what a World needs. Secrets and Store are required.
type Config struct {
	Settings
	// NodeID marks the registrations that are this node's.
	NodeID  string
	Secrets *secret.Store
	Store   *store.Store
	// AllocDir holds one directory for each allocation.
	AllocDir string

	// TaskEnv returns the real environment of a task, against which the references
	// left in a registration are resolved. If it or its result is nil, they stay.
	TaskEnv func(messages.TaskRef) (interp.Lookup, error)
	// CheckOutput returns what the last run of a script check printed. It may be nil.
	CheckOutput func(probeID string) string

	// Timeout bounds each request. The default is 10 s.
	Timeout time.Duration
}

// World is the part of the live world that talks to Consul.
type World struct {
	config   Config
	client   *Client
	api      *api.Client
	commands *semaphore.Weighted

	grpc atomic.Pointer[address] // the last one derived from the agent's report

	mu         sync.Mutex
	identities map[messages.TaskRef]identity // mirrors the store
}

// New checks the configuration and loads the service identities. It dials nothing.
func New(config Config) (*World, error) {
	if config.Secrets == nil || config.Store == nil {
		return nil, errors.New("the Consul world needs a secret keeper and a store")
	}
	client, err := NewClient(config.Settings, config.Secrets)
	if err != nil {
		return nil, err
	}
	config.Timeout = cmp.Or(config.Timeout, defaultTimeout)
	w := &World{config: config, client: client, commands: semaphore.NewWeighted(parallelCommands)}
	if w.api, err = newAPI(client, config.Timeout); err != nil {
		return nil, err
	}
	if err := w.loadIdentities(); err != nil {
		return nil, err
	}
	return w, nil
}

// Client returns the pool of connections, for the node's other uses of Consul.
func (w *World) Client() *Client { return w.client }

// Close closes the idle connections. Registrations and tokens stay.
func (w *World) Close() error {
	w.client.Close()
	return nil
}

// Handle makes one attempt at an effect, and returns false if it is not one of Consul's.
func (w *World) Handle(ctx context.Context, eff effect.Effect, _ func(text string)) (effect.Result, bool) {
	var fault effect.Fault
	switch e := eff.(type) {
	case effect.ListServices:
		return w.listServices(ctx, e), true
	case effect.ListChecks:
		return w.listChecks(ctx, e), true
	case effect.ReadFacts:
		return w.readFacts(ctx), true
	case effect.RegisterService:
		fault = w.register(ctx, e)
	case effect.DeregisterService:
		fault = w.deregister(ctx, e)
	case effect.UpdateCheck:
		fault = w.updateCheck(ctx, e)
	case effect.WriteConfigEntry:
		fault = w.writeConfigEntry(ctx, e)
	case effect.CreateIdentity:
		fault = w.createIdentity(ctx, e)
	case effect.RevokeIdentity:
		fault = w.revokeIdentity(ctx, e.Task)
	case effect.Bootstrap:
		fault = w.bootstrap(ctx, e)
	default:
		return nil, false
	}
	return effect.Done{Fault: fault}, true
}

// request is one call of the HTTP API. In and out are JSON, and may be nil.
type request struct {
	method, path string
	token        string // empty for the node's
	in, out      any
}

func (w *World) call(ctx context.Context, r request) effect.Fault {
	ctx, cancel := context.WithTimeout(ctx, w.config.Timeout)
	defer cancel()
	var body []byte
	var err error
	if r.in != nil {
		if body, err = json.Marshal(r.in); err != nil {
			return w.client.fault(effect.Fatal, "the request for Consul is malformed: %v", err)
		}
	}
	req, err := http.NewRequestWithContext(ctx, r.method, w.client.BaseURL()+r.path, bytes.NewReader(body))
	if err != nil {
		return w.client.fault(effect.Fatal, "the request for Consul is malformed: %v", err)
	}
	if r.token != "" {
		req.Header.Set(tokenHeader, r.token)
	}
	resp, err := w.client.http.Do(req)
	if err != nil {
		return w.client.Fault(nil, err)
	}
	defer resp.Body.Close()
	if fault := w.client.Fault(resp, nil); !fault.OK() {
		return fault
	}
	answer, err := io.ReadAll(resp.Body)
	if err != nil {
		return w.client.Fault(nil, err)
	}
	if r.out != nil && json.Unmarshal(answer, r.out) != nil {
		return w.client.fault(effect.Unreachable, "what answers at %s does not speak Consul's API; check the address", w.client.address)
	}
	return effect.Fault{}
}
