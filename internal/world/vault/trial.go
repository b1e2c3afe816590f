package vault

import (
	"cmp"
	"context"

	"github.com/troupe/troupe/internal/world/template/renderer"
	"github.com/troupe/troupe/internal/world/tokens"
	"github.com/troupe/troupe/messages/effect"
)

// trialTTL ends a trial's token that the node has made and could not revoke.
const trialTTL = "5m"

// trialGrantor is the Grantor of a node that schedules for itself.
type trialGrantor interface {
	TrialGrant(context.Context, effect.SecretCheck) (jwt string, _ effect.Fault)
}

// Trial reads as a task would that is yet to be placed. The token of the task that it replaces
// would not do: the role may be another, or may have other policies by now.
type Trial struct {
	world *World
	token tokens.Vault
	// borrowed says that it has that token all the same, as the embedding program supplies one only for a real task.
	borrowed bool
}

// BeginTrial gets a token that is not stored. Unless it fails, call [Trial.End].
func (w *World) BeginTrial(ctx context.Context, check effect.SecretCheck) (t Trial, fault effect.Fault) {
	e := effect.CreateToken{Task: check.Task, Job: check.Job, Vault: check.Vault}
	t.world, t.token.Login.Namespace = w, cmp.Or(e.Vault.Namespace, w.client.Namespace)
	switch grantor, logsIn := w.config.Grantor.(trialGrantor); {
	case w.client.TokenFunc != nil:
		held, _ := w.config.Tokens.Vault.Get(check.Task)
		t.token.Login.Token, t.borrowed = held.Login.Token, true
	case logsIn:
		var jwt string
		if jwt, fault = grantor.TrialGrant(ctx, check); fault.OK() {
			fault = w.redeem(ctx, e.Vault.Role, jwt, "", &t.token)
		}
	default:
		result := w.issueToken(ctx, e, trialTTL, &t.token)
		if e.Kind.Orphan = true; result.KindRefused {
			result = w.issueToken(ctx, e, trialTTL, &t.token)
		}
		fault = result.Fault
	}
	return t, fault
}

// Read is [World.Preview] with the trial's token. If a borrowed one is refused, there is neither an answer nor a fault.
func (t Trial) Read(ctx context.Context, q Query) (renderer.Answer, effect.Fault) {
	answer, fault := t.world.previewAs(ctx, t.token.Login, q)
	if t.borrowed && !fault.Temporary() {
		fault = effect.Fault{}
	}
	return answer, fault
}

// End revokes the token. One that stays expires by itself.
func (t Trial) End(ctx context.Context) {
	if !t.borrowed {
		t.world.client.revoke(context.WithoutCancel(ctx), t.token)
	}
}
