package nomad

import (
	"context"
	"errors"
	"time"

	"github.com/troupe/troupe/internal/sys/wait"
	"github.com/troupe/troupe/internal/world/identity"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// Issue is the [identity.Issuer] of a joined node.
func (w *World) Issue(ctx context.Context, workload identity.Workload, spec messages.Identity) (string, time.Time, effect.Fault) {
	task := workload.Task
	if spec.Name == messages.DefaultIdentity {
		token, err := w.defaultIdentity(ctx, task)
		return string(token), time.Time{}, w.issueFault(err)
	}
	w.awaitFirstConnection(ctx)
	asked := time.Now()
	token, expires, err := w.Sign(ctx, Workload{AllocID: task.Alloc, IdentityName: spec.Name, WorkloadIdentifier: task.Name})
	if !expires.IsZero() && spec.TTL > 0 {
		expires = asked.Add(spec.TTL) // The server's clock may differ.
	}
	return string(token), expires, w.issueFault(err)
}

func (w *World) issueFault(err error) effect.Fault {
	if errors.Is(err, ErrNoIdentity) { // A server that lags says so too.
		return effect.Faultf(effect.Failed, "%s", err)
	}
	return w.Fault(err)
}

// defaultIdentity reads the allocation again only if an earlier agent has fetched it.
func (w *World) defaultIdentity(ctx context.Context, task messages.TaskRef) (WorkloadToken, error) {
	w.mu.Lock()
	token := w.signed[task.Alloc][task.Name]
	w.mu.Unlock()
	if token != "" {
		return token, nil
	}
	w.awaitFirstConnection(ctx)
	allocs, err := w.getAllocs(ctx, []messages.AllocID{task.Alloc}, 0)
	if err != nil {
		return "", err
	}
	if len(allocs) == 0 || allocs[0].SignedIdentities[task.Name] == "" {
		return "", ErrNoIdentity
	}
	w.keepIdentities(allocs[0])
	return allocs[0].SignedIdentities[task.Name], nil
}

func (w *World) keepIdentities(a wireAlloc) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.signed[a.ID] = a.SignedIdentities
}

// awaitFirstConnection keeps a task's call from failing only because the agent has just started.
func (w *World) awaitFirstConnection(ctx context.Context) {
	ctx, cancel := context.WithDeadline(ctx, w.started.Add(contactTimeout))
	defer cancel()
	_ = wait.For(ctx, w.connected) // The call says what is wrong.
}
