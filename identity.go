package troupe

import (
	"context"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/world/identity"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// IdentityRequest says who needs a workload identity, and what its identity block asks for.
type IdentityRequest struct {
	Job   JobKey
	Group string
	Task  TaskRef
	// Name is "default" for a block without one, and for the identity with which templates read [Config.TaskAPI].
	Name      string
	Audiences []string
	// TTL is 0 if the job asks for a token that does not expire. The expiry that is returned is what counts.
	TTL time.Duration
}

func (c *Config) issuesIdentities() bool { return c.IdentityFunc != nil || c.Cluster.joined() }

func (c *Config) identitySettings() identity.Settings {
	settings, issue := identity.Settings{API: c.TaskAPI}, c.IdentityFunc
	if issue != nil {
		settings.Issuer = func(ctx context.Context, w identity.Workload, spec messages.Identity) (string, time.Time, effect.Fault) {
			token, expires, err := issue(ctx, IdentityRequest{w.Job, w.Group, w.Task, spec.Name, slices.Clone(spec.Audiences), spec.TTL})
			if err != nil {
				return "", time.Time{}, effect.Faultf(effect.Failed, "%s", err)
			}
			return token, expires, effect.Fault{}
		}
	}
	return settings
}
