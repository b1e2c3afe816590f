package alloc

import (
	"slices"

	"github.com/troupe/troupe/actors/services"
	"github.com/troupe/troupe/actors/socketproxy"
	"github.com/troupe/troupe/actors/task"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

var socketKinds = [...]effect.SocketKind{effect.HTTPSocket, effect.GRPCSocket}

func (a *alloc) orderTasks(c *loop.Context, scope taskenv.Scope) {
	r, group := &a.Record, scope.Group
	for i, spec := range group.Tasks {
		addr := c.Child(task.Kind, spec.Name)
		if a.Broken == "" {
			c.Spawn(task.Kind, spec.Name)
		}
		order := peer.TaskOrder{
			Spec: a.Order.Spec, Placement: scope.Placement, Stop: a.stopOptions(c), Restart: r.PendingRestart,
			AwaitTurn: a.Order.AwaitTurn, WatchData: a.Order.WatchData,
			Round: r.Rounds[spec.Name], Resume: r.Resume, Cause: r.Cause, Again: slices.Contains(r.ToRestart, spec.Name), Over: a.over(),
		}
		if order.Want, order.Held = a.want(c, group, spec); order.Want == peer.WantStop {
			if order.Cause = r.Reason; r.Interrupted != nil {
				order.Cause = shuttingDown
			}
		}
		if after := a.Order.After; after != nil && after.Crash.Task.Name == spec.Name {
			order.After = after
		}
		if a.Services != nil {
			order.Services = a.Services.Tasks[i]
		} else if !hasServices(group) {
			order.Services.Withdrawn = a.Tasks[spec.Name].Run
		}
		c.Declare(addr, order)
	}
}

func hasServices(group *messages.Group) bool {
	return len(group.Services) > 0 || slices.ContainsFunc(group.Tasks, func(t messages.Task) bool { return len(t.Services) > 0 })
}

func (a *alloc) orderServices(c *loop.Context, scope taskenv.Scope) {
	r := &a.Record
	if hasServices(scope.Group) && r.Phase != finished && a.Broken == "" {
		c.Spawn(services.Kind, "")
	}
	// What a services actor has published outlasts it, also if an earlier incarnation had that actor.
	gone := !c.Alive(c.Child(services.Kind, ""))
	if gone && !a.ServicesCleared && r.Prepared {
		c.Notify(messages.ServicesStatus{Alloc: a.Order.ID})
	}
	a.ServicesCleared = gone
	// That wait can be long, and a service without a check would draw traffic all through it.
	idle := a.awaitsServices(scope.Group) && !a.any(scope.Group, func(_ messages.Task, t peer.TaskReport) bool {
		return t.Phase != messages.TaskWaiting && t.Phase != messages.TaskDead // A proxy or a template may need the registration to start.
	})
	order := peer.ServicesOrder{
		Spec: a.Order.Spec, Placement: scope.Placement, Canary: a.Order.Canary,
		Advertise:   r.Prepared && r.Phase == running && !idle && !a.Order.Unconfirmed(c.Node()),
		WatchHealth: a.watchesChecks(scope.Group), Over: a.over(),
	}
	for _, spec := range scope.Group.Tasks {
		order.Tasks = append(order.Tasks, a.task(spec.Name))
	}
	c.Declare(c.Child(services.Kind, ""), order)
}

// orderSockets opens a socket when it is first needed, and keeps it until the end.
func (a *alloc) orderSockets(c *loop.Context, scope taskenv.Scope) {
	over := a.over()
	if a.Setup.Prepared && !over {
		for _, kind := range taskenv.Sockets(scope.Group) {
			c.Spawn(socketproxy.Kind, string(kind))
		}
	}
	for _, kind := range socketKinds {
		addr := c.Child(socketproxy.Kind, string(kind))
		if a.Sockets[kind].Closed {
			c.Stop(addr)
			continue
		}
		c.Declare(addr, peer.SocketOrder{Socket: effect.SocketRef{Alloc: a.Order.ID, Kind: kind}, Close: over, Placement: scope.Placement})
	}
}

func (a *alloc) socketsClosed(c *loop.Context) bool {
	return !slices.ContainsFunc(socketKinds[:], func(kind effect.SocketKind) bool {
		return !a.Sockets[kind].Closed && c.Alive(c.Child(socketproxy.Kind, string(kind)))
	})
}
