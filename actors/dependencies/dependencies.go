// Package dependencies is the actor that knows which services have a healthy instance, for the tasks
// and rollouts that wait for one. The node's own instances tell it of themselves. Those of other
// nodes are looked up in Consul and with Nomad's servers, and only while somebody waits.
package dependencies

import (
	"fmt"
	"maps"
	"slices"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// Kind makes the dependencies actor.
var Kind = loop.Kind{Name: "dependencies", New: func() loop.Actor { return new(dependencies) }}

const findSlot loop.Slot = "find" // FindRemoteInstances, for each namespace

type dependencies struct {
	Wants     map[peer.Addr]peer.WantHealthy
	Instances map[peer.Addr][]peer.Instance
	Local     map[string]count      // by key
	Wanted    map[string]*namespace // by name
	Consul    peer.HealthyState
	// Dirty holds the waiters whose answer may have changed.
	Dirty map[peer.Addr]bool
}

// count is how many instances of a service the node has, and how many of them are healthy.
type count struct{ All, Healthy int }

func key(namespace, service string) string { return namespace + "/" + service }

// namespace holds what the jobs of one namespace wait for.
type namespace struct {
	Waiters map[string]map[peer.Addr]bool // by service
	Remote  effect.InstancesFound
	Poll    loop.Retry
}

func (a *dependencies) Receive(c *loop.Context, m peer.Message) {
	switch m := m.(type) {
	case peer.Started:
		a.Wants, a.Instances = map[peer.Addr]peer.WantHealthy{}, map[peer.Addr][]peer.Instance{}
		a.Local, a.Wanted, a.Dirty = map[string]count{}, map[string]*namespace{}, map[peer.Addr]bool{}
	case peer.Gone:
		a.onWant(m.Who, peer.WantHealthy{})
		a.onInstances(m.Who, nil)
	case peer.WantHealthy:
		if c.Watch(c.From()) {
			a.onWant(c.From(), m)
			c.Declare(c.From(), a.answer(m))
		}
	case peer.Instances:
		if c.Watch(c.From()) {
			a.onInstances(c.From(), m.List)
		}
	case peer.HealthyState:
		a.Consul = m
		a.markAll()
	case effect.InstancesFound:
		_, name := c.Slot()
		n := a.Wanted[name]
		n.Remote = m
		a.markAll()
		n.Poll.Fail(c, loop.LookupBackoff)
	}
}

func (a *dependencies) markAll() {
	for addr := range a.Wants { // in any order
		a.Dirty[addr] = true
	}
}

func (a *dependencies) onWant(from peer.Addr, m peer.WantHealthy) {
	old := a.Wants[from]
	for _, service := range old.Services {
		waiters := a.Wanted[old.Namespace].Waiters
		if delete(waiters[service], from); len(waiters[service]) == 0 {
			delete(waiters, service)
		}
	}
	delete(a.Wants, from)
	if delete(a.Dirty, from); len(m.Services) == 0 {
		return
	}
	if a.Wants[from] = m; a.Wanted[m.Namespace] == nil {
		a.Wanted[m.Namespace] = &namespace{Waiters: map[string]map[peer.Addr]bool{}}
	}
	n := a.Wanted[m.Namespace]
	for _, service := range m.Services {
		if n.Waiters[service] == nil {
			n.Waiters[service], n.Poll = map[peer.Addr]bool{}, loop.Retry{}
		}
		n.Waiters[service][from] = true
	}
}

func (a *dependencies) onInstances(from peer.Addr, list []peer.Instance) {
	a.add(list, 1)
	a.add(a.Instances[from], -1)
	if a.Instances[from] = list; len(list) == 0 {
		delete(a.Instances, from)
	}
}

func (a *dependencies) add(list []peer.Instance, by int) {
	for _, instance := range list {
		key := key(instance.Namespace, instance.Service)
		before := a.Local[key]
		now := count{before.All + by, before.Healthy}
		if instance.Healthy {
			now.Healthy += by
		}
		if a.Local[key] = now; now.All == 0 {
			delete(a.Local, key)
		}
		if (before.All == 0) != (now.All == 0) || (before.Healthy == 0) != (now.Healthy == 0) {
			for _, n := range a.Wanted { // in any order
				maps.Copy(a.Dirty, n.Waiters[instance.Service])
			}
		}
	}
}

func (a *dependencies) local(namespace, service string) count {
	builtin, consul := a.Local[key(namespace, service)], a.Local[key("", service)]
	return count{builtin.All + consul.All, builtin.Healthy + consul.Healthy}
}

func (a *dependencies) answer(want peer.WantHealthy) (state peer.HealthyState) {
	for _, service := range want.Services {
		local, remote := a.local(want.Namespace, service), a.Wanted[want.Namespace].Remote
		switch {
		case local.Healthy > 0 || slices.Contains(a.Consul.Healthy, service) || slices.Contains(remote.Services, service):
			state.Healthy = append(state.Healthy, service)
		case local.All > 0: // On a node without Consul, its absence would only mislead.
		case !remote.OK():
			state.Trouble = "Nomad's servers cannot be asked: " + remote.Text
		case a.Consul.Trouble != "":
			state.Trouble = fmt.Sprintf("nothing on this node advertises %q now, and %s", service, a.Consul.Trouble)
		}
	}
	return state
}

// missing lists the services of a namespace that are wanted, and have no healthy instance on this node.
func (a *dependencies) missing(namespace string) []string {
	all := slices.Sorted(maps.Keys(a.Wanted[namespace].Waiters))
	return slices.DeleteFunc(all, func(service string) bool { return a.local(namespace, service).Healthy > 0 })
}

func (a *dependencies) Settle(c *loop.Context) {
	var inConsul []string
	for _, name := range slices.Sorted(maps.Keys(a.Wanted)) {
		n, missing, slot := a.Wanted[name], a.missing(name), findSlot.For(name)
		inConsul = append(inConsul, missing...)
		// An answer that is no longer kept fresh must not serve whoever asks next.
		n.Remote.Services = slices.DeleteFunc(slices.Clone(n.Remote.Services), func(service string) bool { return !slices.Contains(missing, service) })
		switch {
		case len(missing) == 0:
			c.Cancel(slot)
			if n.Poll = (loop.Retry{}); len(n.Waiters) == 0 {
				delete(a.Wanted, name)
			}
		case c.Node().Joined() && n.Poll.Due(c, slot):
			c.Do(slot, effect.FindRemoteInstances{Namespace: name, Services: missing})
		}
	}
	slices.Sort(inConsul)
	c.Declare(peer.ConsulAddr, peer.WantHealthy{Services: slices.Compact(inConsul)})
	for _, addr := range slices.Sorted(maps.Keys(a.Dirty)) {
		c.Declare(addr, a.answer(a.Wants[addr]))
	}
	clear(a.Dirty)
}
