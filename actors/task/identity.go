package task

import (
	"fmt"
	"maps"

	"github.com/troupe/troupe/actors/identity"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

func (t *task) orderIdentities(c *loop.Context, scope taskenv.Scope) {
	if t.IdentitiesFailed || len(scope.Task.Identities) == 0 && t.Identities.Held == nil {
		return
	}
	starting := t.Record.Phase == messages.TaskPreparing && t.Preparation.Step >= provideIdentities
	c.Declare(c.Spawn(identity.Kind, ""), peer.IdentitiesOrder{
		Spec: t.Order.Spec, Placement: t.Order.Placement, Task: c.Name(), Active: starting || t.Record.Phase.Active(), Starting: starting,
	})
}

// hasIdentities reports whether a run could start with its workload identities now, and else says why not.
func (t *task) hasIdentities(c *loop.Context, scope taskenv.Scope) bool {
	return len(scope.Task.Identities) == 0 || t.Identities.Ready || t.await(c, fmt.Sprintf("its identity %q", t.Identities.Faulty), t.Identities.Fault)
}

// renewedIdentities returns those with a change mode whose token the run does not know of.
func (t *task) renewedIdentities(c *loop.Context, mode messages.ChangeMode) (renewed []messages.Identity) {
	if t.Record.Phase != messages.TaskRunning || len(t.Identities.Held) == 0 {
		return nil
	}
	for _, spec := range t.scope(c).Task.Identities {
		seen, held := t.Record.SeenIdentities[spec.Name].Rev, t.Identities.Held[spec.Name].Rev
		if spec.ChangeMode == mode && seen != "" && held != "" && held != seen {
			renewed = append(renewed, spec)
		}
	}
	return renewed
}

func identityRenewed(spec messages.Identity) []string {
	return []string{fmt.Sprintf("its identity %q was renewed", spec.Name)}
}

// identityExpiring reports whether a restart for a new token cannot wait for the task's turn any longer.
func (t *task) identityExpiring(c *loop.Context) bool {
	for _, spec := range t.renewedIdentities(c, messages.ChangeRestart) {
		if useBy := t.Record.SeenIdentities[spec.Name].UseBy; useBy != 0 && c.Passed(useBy) {
			return true
		}
	}
	return false
}

// identityDelivery returns the signal for a renewed identity, or nil.
func (t *task) identityDelivery(c *loop.Context) *delivery {
	r, renewed := &t.Record, t.renewedIdentities(c, messages.ChangeSignal)
	if len(renewed) == 0 {
		return nil
	}
	spec := renewed[0]
	d := &delivery{Chain: identityRenewed(spec), Signals: []messages.Signal{spec.Signal}, Files: r.Seen, Token: r.SeenToken, Identities: maps.Clone(r.SeenIdentities)}
	d.Identities[spec.Name] = t.Identities.Held[spec.Name]
	return d
}

// identityTrouble says why an identity is not being kept valid.
func (t *task) identityTrouble() string {
	if t.Identities.Fault.OK() && !t.Identities.Expired {
		return ""
	}
	if t.Identities.Fault.OK() {
		return "an identity has expired, and a new one is on its way"
	}
	return fmt.Sprintf("its identity %q cannot be renewed: %s", t.Identities.Faulty, t.Identities.Fault.Text)
}

// envIdentities changes with the tokens that templates can read from the environment. It is empty while one is not known.
func (t *task) envIdentities(c *loop.Context) (revs effect.Rev) {
	for _, name := range t.scope(c).Task.EnvIdentities() {
		if t.Identities.Held[name].Rev == "" {
			return ""
		}
		revs += t.Identities.Held[name].Rev
	}
	return revs
}
