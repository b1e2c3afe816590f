// Package consul carries out the effects that concern the Consul agent:
// registrations, checks, config entries, service identities and Envoy's bootstrap.
package consul

import (
	"context"
	"sync/atomic"

	"github.com/hashicorp/consul/api"
	"golang.org/x/sync/semaphore"

	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/internal/sys/linklocal"
	"github.com/troupe/troupe/internal/sys/wait"
	"github.com/troupe/troupe/internal/world/tokens"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// parallelCommands bounds the memory that copies of the consul program take.
const parallelCommands = 4

// Host is the machine on which the tasks run, such as a *host.World.
type Host interface {
	// Lookup returns the real environment of a task, against which the references
	// left in a registration are resolved.
	Lookup(context.Context, messages.TaskRef) (interp.Lookup, error)
	// CheckOutput returns the output of the last run of a check that the node runs itself.
	CheckOutput(probeID string) string
}

// Redactor knows some of what a check's output must not quote.
type Redactor interface {
	RedactAlloc(alloc messages.AllocID, text string) string
}

// Config is what a World needs.
type Config struct {
	// NodeID marks the registrations that are this node's.
	NodeID string
	// AllocDir holds one directory for each allocation.
	AllocDir string
	Tokens   *tokens.Store
	Host     Host
	Secrets  []Redactor
	Grantor  Grantor // may be nil
	// LinkLocal guards the addresses that Consul is to check.
	LinkLocal linklocal.Guard
}

// World is the part of the live world that talks to Consul.
type World struct {
	config   Config
	client   *Client
	api      *api.Client
	commands *semaphore.Weighted
	// holders keeps a service's login, which has a lane of its own, from passing the logout.
	holders wait.Locks[messages.TaskRef]
	listing effect.CheckListing               // Its effects have one lane.
	outputs atomic.Pointer[map[string]string] // of the checks that failed in the latest listing
}

// New dials nothing. The caller closes the client.
func New(client *Client, config Config) *World {
	return &World{config: config, client: client, api: client.api, commands: semaphore.NewWeighted(parallelCommands)}
}

// Handle makes one attempt at an effect, and returns false if it is not one of Consul's.
func (w *World) Handle(ctx context.Context, eff effect.Effect, _ func(effect.Progress)) (effect.Result, bool) {
	var fault effect.Fault
	switch e := eff.(type) {
	case effect.ListServices:
		return w.listServices(ctx, e), true
	case effect.ListChecks:
		return w.listing.Answer(e, func(ids []string) effect.ChecksFound { return w.listChecks(ctx, ids) }), true
	case effect.ReadCheckOutput:
		return w.readCheckOutput(e), true
	case effect.FindInstances:
		return w.findInstances(ctx, e), true
	case effect.ReadFacts:
		return w.client.readFacts(ctx), true
	case effect.RegisterService:
		fault = w.register(ctx, e)
	case effect.DeregisterService:
		fault = w.deregister(ctx, e.ID)
	case effect.UpdateCheck:
		fault = w.updateCheck(ctx, e)
	case effect.WriteConfigEntry:
		fault = w.writeConfigEntry(ctx, e)
	case effect.CreateIdentity:
		isNew, fault := w.createIdentity(ctx, e)
		return effect.IdentityCreated{Fault: fault, New: isNew}, true
	case effect.CheckIdentity:
		fault = w.checkIdentity(ctx, e.Task)
	case effect.RevokeIdentity:
		fault = w.revokeIdentity(ctx, e.Task)
	case effect.Bootstrap:
		fault = w.bootstrap(ctx, e)
	default:
		return nil, false
	}
	return effect.Done{Fault: fault}, true
}
