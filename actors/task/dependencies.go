package task

import (
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/peer"
)

// awaited lists the services that the task waits for now. It does so only before its first start in a boot.
func (t *task) awaited(c *loop.Context) []string {
	if r := &t.Record; r.Phase != messages.TaskWaiting || t.Order.Want != peer.WantRun || r.Boot == c.Node().BootID {
		return nil
	}
	return t.scope(c).Task.WaitFor
}

// followDependencies keeps the question to the dependencies actor, and what the task says of its wait, up to date.
func (t *task) followDependencies(c *loop.Context) {
	var want peer.WantHealthy
	if services := t.awaited(c); services != nil {
		want = peer.WantHealthy{Namespace: t.Order.Placement.Job.Namespace, Services: services}
	} else if !c.HasDeclared(peer.DependenciesAddr) {
		return
	}
	switch {
	case want.Services == nil && t.Record.Phase == messages.TaskWaiting:
		t.Waiting = ""
	case want.Services != nil && t.Awaits: // By now it has had its first answer.
		t.waitFor(c, messages.EventWaiting, "waiting for "+t.Dependencies.Missing(want.Services))
	case want.Services != nil:
		c.Passed(c.Now() + 1) // That answer may be the same as the last, and then does not come.
	}
	t.Awaits = want.Services != nil
	c.Declare(peer.DependenciesAddr, want)
}
