package task

import (
	"github.com/troupe/troupe/actors/templatemgr"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/peer"
)

// orderSecrets has the task's secret blocks read while its preparation is at that step, and at no other time.
func (t *task) orderSecrets(c *loop.Context, scope taskenv.Scope) {
	if len(scope.Task.Secrets) == 0 || t.ManagerFailed {
		return
	}
	r, p := &t.Record, &t.Preparation
	order := peer.TemplateOrder{Spec: t.Order.Spec, Placement: t.Order.Placement, Task: c.Name(), DirsLost: r.DirsLost}
	if r.Phase == messages.TaskPreparing && p.Step == fetchSecrets && t.Order.Want == peer.WantRun {
		order.Active, order.Starting, order.Token, order.SecretsBy = true, r.Run+1, t.Token.Rev, p.Since.Add(vaultCheckTimeout)
	}
	c.Declare(c.Spawn(templatemgr.Kind, templatemgr.Secrets), order)
}

// hasSecrets reports whether the world holds the values for the next run.
func (t *task) hasSecrets(c *loop.Context) bool {
	switch report := t.Secrets; {
	case report.Failure != "":
		t.fail(c, messages.EventSetupFailed, report.Failure)
	case report.ReadyFor != t.Record.Run+1:
		t.waitFor(c, messages.EventWaiting, report.Waiting)
	default:
		if report.Stale != "" {
			t.event(c, messages.EventWarning, "it starts with the last known values of its secrets: "+report.Stale)
		}
		return true
	}
	return false
}
