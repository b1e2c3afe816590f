package check

import (
	"slices"
	"time"

	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

func (c *Checker) checkStart(e effect.StartTask) {
	t := c.task(e.Run.Task)
	r := t.run(e.Run.Run)
	if r == nil || !r.saved {
		c.Fail("saved before started", "%s starts run %d, which is not on disk", t.ref, e.Run.Run)
		return
	}
	if r.asked && r.process.Running() {
		return
	}
	if c.checkConfirmed(t); r.asked {
		return
	}
	r.asked, r.spec = true, t.spec()
	if missingPrerequisite := c.missingPrerequisite(t); missingPrerequisite != "" {
		c.Fail("prepared before started", "%s starts without %s", t.ref, missingPrerequisite)
	}
	t.bootstraps = 0
	c.checkOrder(t)
	c.checkPredecessors(t.alloc)
	c.checkPolicy(t, r)
	c.checkPorts(e)
	c.checkMachine(t, r, e)
}

// missingPrerequisite names something that a task needs for its start, and does not have.
func (c *Checker) missingPrerequisite(t *task) string {
	w, spec := c.world, t.spec()
	dir := w.Dir(t.ref)
	switch {
	case !w.Alloc(t.ref.Alloc).Prepared || !dir.Prepared:
		return "its directories"
	case len(spec.Artifacts) > 0 && !dir.HasArtifact:
		return "its artifacts"
	case spec.Vault != nil && w.Vault.Tokens[t.ref] == nil:
		return "a Vault token"
	case spec.Vault != nil && !spec.Vault.DisableFile && dir.Files[model.TokenFile] == nil:
		return model.TokenFile
	case (spec.Role.Kind != "" || spec.ConsulLogin) && w.Consul.Facts.ACLs && w.Consul.Identities[t.ref] == 0:
		return "a Consul token"
	case w.Lagging(t.ref) && w.Consul.TokenLag < 10*time.Second: // the node waits no longer
		return "a Consul token that every server has"
	case spec.Role.Proxy() && (t.bootstraps == 0 || dir.Files[model.BootstrapFile] == nil):
		return "a new Envoy bootstrap"
	case c.missingIdentity(t) != "":
		return c.missingIdentity(t)
	case c.missingSecret(t) != "":
		return c.missingSecret(t)
	}
	for _, template := range spec.Templates {
		if dir.Files[w.Path(t.ref, template.Destination)] == nil {
			return "its template " + template.Destination
		}
	}
	// A later start may follow an update that has only just asked for a socket, and one
	// that can never open must not hold up a poststop task.
	for _, kind := range sockets(t.alloc.group()) {
		if !t.alloc.sockets[kind] && !t.alloc.fatalFault && t.alloc.status.Version == t.alloc.first.Version {
			return string(kind)
		}
	}
	return ""
}

func sockets(group *messages.Group) (kinds []effect.SocketKind) {
	if !group.Network.Bridge {
		return nil
	}
	native := func(s messages.Service) bool { return s.Connect != nil && s.Connect.Native }
	proxied := func(s messages.Service) bool { return s.Connect != nil && !s.Connect.Native }
	if group.ConsulSocket || slices.ContainsFunc(group.Services, native) {
		kinds = append(kinds, effect.HTTPSocket)
	}
	if slices.ContainsFunc(group.Services, proxied) {
		kinds = append(kinds, effect.GRPCSocket)
	}
	return kinds
}

func (c *Checker) checkOrder(t *task) {
	hook := t.spec().Hook
	for _, spec := range t.alloc.group().Tasks {
		other := c.task(messages.TaskRef{Alloc: t.ref.Alloc, Name: spec.Name})
		var why string
		switch {
		case hook == messages.Main && spec.Hook == messages.Prestart && !spec.Sidecar && !other.succeeded:
			why = "has not succeeded"
		case hook == messages.Main && spec.Hook == messages.Prestart && !other.started:
			why = "has not started"
		case hook == messages.Poststart && spec.Hook == messages.Main && !other.started && !other.died:
			why = "has not started"
		case hook == messages.Poststop && spec.Hook == messages.Main && other.alive():
			why = "still runs"
		case hook == messages.Main && spec.Hook == messages.Poststop && other.alive():
			why = "runs already"
		default:
			continue
		}
		c.Fail("lifecycle order", "%s starts while %s %s", t.ref, spec.Name, why)
	}
	if hook == messages.Poststop && !c.ending(t.alloc) {
		c.Fail("lifecycle order", "the poststop task %s starts, and its allocation is not ending", t.ref)
	}
}

// checkPolicy checks the restart policy, for a start after a run that exited by itself.
func (c *Checker) checkPolicy(t *task, r *run) {
	i := slices.Index(t.runs, r)
	if i == 0 {
		return
	}
	last, policy := t.runs[i-1], t.spec().Restart
	p := last.process
	if p == nil || !last.ran || last.policyExempt || t.groupRestarts > 0 || c.checkFailed(t.alloc, last) {
		return
	}
	if policy != t.policy || policy != last.spec.Restart {
		t.failures = nil
		if t.policy = policy; policy != last.spec.Restart {
			return
		}
	}
	spec, now := t.spec(), c.world.Now()
	if p.Exit.Success() && !spec.Sidecar && (spec.Hook != messages.Main || t.alloc.status.Job.Type.Finite()) {
		c.Fail("restart policy", "%s has done its work, and starts again", t.ref)
	}
	if last.rewritten { // a new value cuts the delay short
		t.failures = nil
		return
	}
	if waited := now.Sub(p.EndedAt); waited < policy.Delay {
		c.Fail("restart policy", "%s restarts after %s, and the delay is %s", t.ref, waited, policy.Delay)
	}
	t.failures = append(slices.DeleteFunc(t.failures, func(at messages.Time) bool { return now.Sub(at) >= policy.Interval }), p.EndedAt)
	// Intervals follow one another, so a span of that length can touch two of them.
	allowed := policy.Attempts
	if now.Sub(t.runs[0].at) >= policy.Interval {
		allowed *= 2
	}
	if len(t.failures) > allowed {
		c.Fail("restart policy", "%s restarts %d times in %s, and the policy allows %d", t.ref, len(t.failures), policy.Interval, policy.Attempts)
	}
}

func (c *Checker) checkPorts(e effect.StartTask) {
	for _, p := range c.world.Running() {
		for _, port := range e.Placement.Ports {
			same := func(other messages.HostPort) bool { return other.IP == port.IP && other.Port == port.Port }
			if p.Run.Task.Alloc != e.Run.Task.Alloc && slices.ContainsFunc(p.Start.Placement.Ports, same) {
				c.Fail("ports", "%s starts with port %d, which %s has", e.Run.Task, port.Port, p.Run.Task)
			}
		}
	}
}
