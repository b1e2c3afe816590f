package task

import (
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/peer"
)

// awaited lists the services that the task needs before it starts. It does so only before its first start in a boot.
// It asks while it is still held, so that its allocation knows in advance, and no hook waits for a lookup of its own.
func (t *task) awaited(c *loop.Context) []string {
	if r := &t.Record; r.Phase != messages.TaskWaiting || r.Boot == c.Node().BootID {
		return nil
	}
	if spec := t.scope(c).Task; spec.Hook != messages.Poststop || t.Order.Want == peer.WantRun {
		return spec.WaitFor
	}
	return nil
}

// followDependencies keeps the question to the dependencies actor, and what the task says of its wait, up to date.
func (t *task) followDependencies(c *loop.Context) {
	var want peer.WantHealthy
	if services := t.awaited(c); services != nil {
		want = peer.WantHealthy{Namespace: t.Order.Placement.Job.Namespace, Services: services}
	} else if !c.HasDeclared(peer.DependenciesAddr) {
		return
	}
	t.Awaits = t.Dependencies.Missing(want.Services)
	switch {
	case t.Record.Phase != messages.TaskWaiting:
	case t.Awaits == "" || t.Order.Want != peer.WantRun:
		t.Waiting = ""
	case t.Asked: // By now it has had its first answer.
		t.waitFor(c, messages.EventWaiting, "waiting for "+t.Awaits)
	default:
		c.Passed(c.Now() + 1) // That answer may be the same as the last, and then does not come.
	}
	t.Asked = want.Services != nil
	c.Declare(peer.DependenciesAddr, want)
}
