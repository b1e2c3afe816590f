// Package services is the actor that advertises one allocation's services while
// its tasks can serve them, runs the checks that Consul does not, and reports
// health.
package services

import (
	"cmp"
	"slices"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// Kind makes services actors. An allocation has at most one, with no name.
var Kind = loop.Kind{Name: "services", New: func() loop.Actor { return new(services) }}

// services keeps no record: all that it knows follows from its order.
type services struct {
	Order  peer.ServicesOrder
	Consul peer.ServicesState
	// ConsulAnswered is false until the Consul actor has sent its state.
	ConsulAnswered bool
	// HasLogins says that some of its services have, or have had, Consul tokens of their own.
	HasLogins bool
	// Cluster is the state of the built-in services, which a joined node registers with the servers.
	Cluster peer.ServicesState

	// Resolved holds the endpoints of the group, under "", and of each task.
	Resolved map[string]*resolved
	// Wanted holds the endpoints that are advertised now.
	Wanted []messages.Endpoint
	Probes map[string]*probe
	// Ready says, by id, whether each built-in one of them should get traffic.
	Ready   map[string]bool
	Trouble string
	// Since is when the actor started. It has adopted the runs that are older.
	Since messages.Time
}

// resolved keeps endpoints for as long as what they were made from is the same.
type resolved struct {
	Spec      messages.SpecID
	Address   string // on the bridge
	Host      string // the node's
	Ports     []messages.HostPort
	How       taskenv.Advertising
	Endpoints []messages.Endpoint
	Failure   string
}

func (s *services) Receive(c *loop.Context, m peer.Message) {
	switch m := m.(type) {
	case peer.Started:
		s.Resolved, s.Probes = map[string]*resolved{}, map[string]*probe{}
		s.Since = c.Now()
	case peer.ServicesOrder:
		s.Order = m
	case peer.ServicesState:
		if c.From() == peer.ClusterAddr {
			s.Cluster = m
		} else {
			s.Consul, s.ConsulAnswered = m, true
		}
	case effect.Checked:
		s.onChecked(c, m)
	case effect.CheckOutput:
		s.onOutput(c, m)
	}
}

func (s *services) Settle(c *loop.Context) {
	if s.Order.Spec == "" {
		return
	}
	group := c.Spec(s.Order.Spec).Group(s.Order.Placement.Group)
	failure := s.chooseEndpoints(c, group)
	s.declareServices(c, group)
	s.runChecks(c, group)
	s.reportChecks(c, group)

	// Consul's rules and the node's facts can change while no agent runs, and that must end no task.
	refusal, withheld := s.Consul.Failure, ""
	if s.hasAdoptedRun() && !s.awaitsFirstProxy(group) {
		refusal, withheld = "", refusal
	}

	endpoints := s.markReady(group)
	s.declareInstances(c, group, endpoints)
	s.publish(c, endpoints, withheld)
	report := peer.ServicesReport{
		Tasks:     make([]peer.TaskServices, len(group.Tasks)),
		Withdrawn: !s.Order.Advertise && !s.hasUnwantedServices(c),
		HealthNow: s.healthNow(),
		Failing:   s.Order.WatchHealth && s.failing(),
		Failure:   cmp.Or(failure, refusal),
	}
	if s.Order.WatchHealth {
		report.Why = s.unhealthy(c, group)
		report.Healthy = report.Why == ""
	}
	for i, spec := range group.Tasks {
		task := &report.Tasks[i]
		if t := s.Order.Tasks[i]; t.Phase == messages.TaskDraining && !s.hasUnwantedServices(c) {
			task.Withdrawn = t.Run
		}
		if spec.Role.Proxy() {
			task.Registered, task.Trouble = s.proxyRegistered(c, group, spec.Role), cmp.Or(withheld, s.Consul.Trouble)
		}
	}
	s.applyCheckRestart(c, group, report.Tasks)
	c.Declare(c.Parent(), report)
}

func (s *services) hasAdoptedRun() bool {
	return slices.ContainsFunc(s.Order.Tasks, func(t peer.TaskReport) bool { return t.Phase.Alive() && t.StartedAt < s.Since })
}

// awaitsFirstProxy reports whether the allocation has never been whole. A proxy does not start before its registration.
func (s *services) awaitsFirstProxy(group *messages.Group) bool {
	return slices.ContainsFunc(group.Tasks, func(t messages.Task) bool {
		report := s.task(group, t.Name)
		return t.Role.Proxy() && report.Phase == messages.TaskPreparing && report.Run == 0
	})
}

func (s *services) task(group *messages.Group, name string) peer.TaskReport {
	return s.Order.Tasks[slices.IndexFunc(group.Tasks, func(t messages.Task) bool { return t.Name == name })]
}

// chooseEndpoints works out what to advertise, and returns why it cannot.
func (s *services) chooseEndpoints(c *loop.Context, group *messages.Group) (failure string) {
	s.Wanted = nil
	if s.Order.Advertise {
		r := s.resolve(c, "", peer.TaskReport{})
		for i, e := range r.Endpoints {
			if !s.restarting(group, group.Services[i]) {
				s.Wanted = append(s.Wanted, e)
			}
		}
		failure = r.Failure
	}
	for i, spec := range group.Tasks {
		t, allowed := s.Order.Tasks[i], s.Order.Advertise || spec.Hook == messages.Poststop
		if allowed && len(spec.Services) > 0 && t.Phase == messages.TaskRunning {
			r := s.resolve(c, spec.Name, t)
			s.Wanted, failure = append(s.Wanted, r.Endpoints...), cmp.Or(failure, r.Failure)
		}
	}
	return failure
}

// restarting reports whether a group service should be deregistered for a planned
// restart. With no shutdown_delay that would gain nothing, and cost two writes.
func (s *services) restarting(group *messages.Group, service messages.Service) bool {
	for i, spec := range group.Tasks {
		phase := s.Order.Tasks[i].Phase
		if (phase == messages.TaskDraining || phase == messages.TaskStopping) && group.Serves(service, spec.Name) && group.RestartDelay(spec.Name) > 0 {
			return true
		}
	}
	return false
}

func (s *services) resolve(c *loop.Context, task string, run peer.TaskReport) *resolved {
	order := s.Order
	how := taskenv.Advertising{Canary: order.Canary, DriverAddress: run.Address, DriverByDefault: run.Advertise}
	if r := s.Resolved[task]; r != nil && r.Spec == order.Spec && r.How == how &&
		r.Address == order.Placement.Address && r.Host == c.Node().Address && slices.Equal(r.Ports, order.Placement.Ports) {
		return r
	}
	r := &resolved{Spec: order.Spec, Address: order.Placement.Address, Host: c.Node().Address, Ports: order.Placement.Ports, How: how}
	var err error
	if r.Endpoints, err = taskenv.NewScope(c.Node(), c.Spec(order.Spec), order.Placement, task).Endpoints(how); err != nil {
		r.Failure = err.Error()
	}
	s.Resolved[task] = r
	return r
}

func inConsul(service messages.Service) bool { return service.Provider != messages.BuiltinProvider }

func (s *services) declareServices(c *loop.Context, group *messages.Group) {
	if c.Node().Joined() {
		builtin := slices.DeleteFunc(slices.Clone(s.Wanted), func(e messages.Endpoint) bool { return inConsul(e.Service) })
		c.Declare(peer.ClusterAddr, peer.WantServices{Endpoints: builtin})
	}
	uses := c.HasDeclared(peer.ConsulAddr) || slices.ContainsFunc(group.Services, inConsul) ||
		slices.ContainsFunc(group.Tasks, func(t messages.Task) bool { return slices.ContainsFunc(t.Services, inConsul) })
	if !uses {
		return
	}
	var want peer.WantServices
	for _, e := range s.Wanted {
		if inConsul(e.Service) {
			want.Endpoints = append(want.Endpoints, e)
			want.WatchChecks = want.WatchChecks || slices.ContainsFunc(e.Probes, func(p messages.Probe) bool {
				return s.Order.WatchHealth && !p.OfGateway() || p.Check.Restart != nil
			})
		}
	}
	c.Declare(peer.ConsulAddr, want)

	// An earlier incarnation may have asked for tokens that this one knows nothing of.
	if s.HasLogins = s.HasLogins || group.HasConsulLogins(); s.HasLogins || s.Order.Over {
		var tokens peer.WantIdentity
		if !s.Order.Over {
			tokens.Task.Alloc = s.Order.Placement.ID
		}
		c.Declare(peer.ConsulAddr, tokens)
	}
}

// hasUnwantedServices reports whether Consul or the servers may still have a service that is not wanted.
func (s *services) hasUnwantedServices(c *loop.Context) bool {
	if !s.ConsulAnswered && c.HasDeclared(peer.ConsulAddr) {
		return true
	}
	return s.Consul.Unsure || slices.ContainsFunc(slices.Concat(s.Consul.Present, s.Cluster.Present), func(id string) bool {
		return !slices.ContainsFunc(s.Wanted, func(e messages.Endpoint) bool { return e.ID == id })
	})
}

func (s *services) registered(c *loop.Context, e messages.Endpoint) bool {
	if inConsul(e.Service) {
		return slices.Contains(s.Consul.Registered, e.ID)
	}
	return !c.Node().Joined() || slices.Contains(s.Cluster.Registered, e.ID)
}

// failing reports whether a check that counts for health is critical. With a warning, a service still gets traffic.
func (s *services) failing() bool {
	return slices.ContainsFunc(s.Wanted, func(e messages.Endpoint) bool {
		return slices.ContainsFunc(e.Probes, func(p messages.Probe) bool {
			return p.Check.OnUpdate != messages.IgnoreCheck && s.status(e, p) == messages.Critical
		})
	})
}

func (s *services) proxyRegistered(c *loop.Context, group *messages.Group, role messages.Role) bool {
	i := taskenv.ConnectService(group, role)
	r := s.Resolved[""]
	return s.Order.Advertise && i >= 0 && i < len(r.Endpoints) && s.registered(c, r.Endpoints[i])
}
