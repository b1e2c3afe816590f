package nomad

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

type wireUpdate struct {
	ID                messages.AllocID
	NodeID            string
	ClientStatus      messages.AllocState
	ClientDescription string
	TaskStates        map[string]wireTaskState
	DeploymentStatus  *wireVerdict
	NetworkStatus     *struct{ InterfaceName, Address string }
}

type wireVerdict struct {
	Healthy   bool
	Timestamp time.Time
}

type wireTaskState struct {
	State                              string
	Failed                             bool
	Restarts                           int
	StartedAt, FinishedAt, LastRestart time.Time
	Events                             []wireEvent
}

type wireEvent struct {
	Type                    messages.EventType
	Time                    messages.Time
	DisplayMessage, Message string
	ExitCode, Signal        int
	Details                 map[string]string
}

// descriptions are Nomad's own, for an allocation that has nothing more to say.
var descriptions = map[messages.AllocState]string{messages.AllocPending: "No tasks have started", messages.AllocRunning: "Tasks are running"}

func (w *World) updateAllocs(ctx context.Context, e effect.UpdateAllocs) effect.AllocsUpdated {
	request := struct {
		NodeRequest
		Alloc []wireUpdate
	}{NodeRequest: w.asNode()}
	for _, a := range e.Allocs {
		update := wireUpdate{
			ID: a.ID, NodeID: w.config.Node.ID, ClientStatus: a.State, ClientDescription: cmp.Or(a.Reason, descriptions[a.State]),
			TaskStates: map[string]wireTaskState{},
		}
		for _, task := range a.Tasks {
			update.TaskStates[task.Name] = taskState(task)
		}
		if a.Health != "" {
			update.DeploymentStatus = &wireVerdict{a.Health == messages.Healthy, time.Now().UTC()}
		}
		if a.Address != "" {
			update.NetworkStatus = &struct{ InterfaceName, Address string }{"eth0", a.Address}
		}
		request.Alloc = append(request.Alloc, update)
	}
	var answer struct{ Index uint64 }
	if err := w.call(ctx, callTimeout, "Node.UpdateAlloc", request, &answer); err != nil {
		return effect.AllocsUpdated{Fault: w.Fault(err)}
	}
	return effect.AllocsUpdated{Index: answer.Index}
}

func taskState(t effect.TaskUpdate) wireTaskState {
	state := wireTaskState{State: "pending", Failed: t.Failed, Restarts: t.Restarts, StartedAt: t.StartedAt.Std().UTC(), LastRestart: t.RestartedAt.Std().UTC()}
	if t.Phase.Alive() {
		state.State = "running"
	} else if t.Phase == messages.TaskDead {
		state.State, state.FinishedAt = "dead", t.FinishedAt.Std().UTC()
	}
	for _, e := range t.Events {
		event := wireEvent{Type: e.Type, Time: e.At, DisplayMessage: e.Text, Message: e.Text, Details: map[string]string{}}
		if e.Exit != nil {
			event.ExitCode, event.Signal = e.Exit.Code, int(unix.SignalNum(string(e.Exit.Signal)))
			event.Details = map[string]string{
				"exit_code": strconv.Itoa(event.ExitCode), "signal": strconv.Itoa(event.Signal), "oom_killed": strconv.FormatBool(e.Exit.OOM),
			}
		}
		state.Events = append(state.Events, event)
	}
	return state
}

type wireService struct {
	ID, ServiceName, Namespace, NodeID, Datacenter, JobID string
	AllocID                                               messages.AllocID
	Tags                                                  []string
	Address                                               string
	Port                                                  int
}

func (w *World) syncServices(ctx context.Context, e effect.SyncServices) error {
	as := w.asNode()
	as.Namespace = e.Job.Namespace
	for _, id := range e.Remove {
		request := struct {
			NodeRequest
			ID string
		}{as, id}
		if err := w.call(ctx, callTimeout, "ServiceRegistration.DeleteByID", request, new(struct{})); err != nil && w.Fault(err).Kind != effect.NotFound {
			return err
		}
	}
	request := struct {
		NodeRequest
		Services []wireService
	}{NodeRequest: as}
	for _, endpoint := range e.Register {
		request.Services = append(request.Services, wireService{
			ID: endpoint.ID, ServiceName: endpoint.Service.Name, Namespace: e.Job.Namespace, NodeID: w.config.Node.ID, Datacenter: w.config.Node.Datacenter,
			JobID: e.Job.ID, AllocID: e.Alloc, Tags: append([]string{}, endpoint.Service.Tags...), Address: endpoint.Address, Port: endpoint.Port,
		})
	}
	if len(request.Services) == 0 {
		return nil
	}
	return w.call(ctx, callTimeout, "ServiceRegistration.Upsert", request, new(struct{}))
}

func (w *World) findInstances(ctx context.Context, e effect.FindRemoteInstances) (found effect.InstancesFound) {
	as := w.asNode()
	as.Namespace = e.Namespace
	for _, name := range e.Services {
		request := struct {
			NodeRequest
			ServiceName string
		}{as, name}
		var answer struct{ Services []wireService }
		if found.Fault = w.Fault(w.call(ctx, callTimeout, "ServiceRegistration.GetService", request, &answer)); !found.OK() {
			break
		}
		if slices.ContainsFunc(answer.Services, func(s wireService) bool { return s.NodeID != w.config.Node.ID }) {
			found.Services = append(found.Services, name)
		}
	}
	return found
}
