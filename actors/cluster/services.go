package cluster

import (
	"slices"

	"github.com/troupe/troupe/actors/alloc"
	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// maxSyncs limits the requests for services that are in flight.
const maxSyncs = 16

// services is the state of the built-in services, which the servers keep.
type services struct {
	queue
	InFlight set
	Trouble  string
}

// allocServices is that of one allocation.
type allocServices struct {
	Holder peer.Addr
	Wanted []messages.Endpoint
	// Registered are known to be with the servers, and Registering are on their way.
	Registered, Registering []messages.Endpoint
	Removing                []string
}

func (a *cluster) onWantServices(c *loop.Context, m peer.WantServices) {
	s := &a.touch(messages.AllocID(loop.NameIn(c.From(), alloc.Kind))).Services
	s.Holder, s.Wanted = c.From(), m.Endpoints
}

func ids(endpoints []messages.Endpoint) (all []string) {
	for _, e := range endpoints {
		all = append(all, e.ID)
	}
	return all
}

// nextSync returns the request that would bring the allocation's services up to date, and whether one is needed.
func (e *entry) nextSync(c *loop.Context, id messages.AllocID) (request effect.SyncServices, needed bool) {
	s := &e.Services
	if e.Record.End != nil || e.Collected {
		s.Wanted = nil
	} else if e.Status == nil || e.outdated(c) || e.Next != nil { // It is not known yet what is wanted.
		return request, false
	}
	request = effect.SyncServices{Alloc: id, Job: e.Record.Job}
	if !codec.Equal(s.Wanted, s.Registered) {
		request.Register = s.Wanted
	}
	wanted := ids(s.Wanted)
	request.Remove = slices.DeleteFunc(slices.Clone(e.Record.Services), func(id string) bool { return slices.Contains(wanted, id) })
	return request, len(request.Register)+len(request.Remove) > 0
}

func (a *cluster) reconcileServices(c *loop.Context, id messages.AllocID, e *entry) {
	_, needed := e.nextSync(c, id)
	a.Services.Due.mark(id, needed && !a.Services.InFlight[id])
	if e.Services.Holder == "" {
		return
	}
	state := peer.ServicesState{Registered: ids(e.Services.Registered)}
	if a.Contact.Ready {
		state.Present = e.Record.Services
	}
	c.Declare(e.Services.Holder, state)
}

func (a *cluster) syncServices(c *loop.Context) {
	q := &a.Services
	if len(q.Due) == 0 || len(q.InFlight) == maxSyncs || !a.List.Current || !c.Passed(q.Retry.At) {
		return
	}
	for _, id := range q.Due.first(maxSyncs - len(q.InFlight)) {
		e := a.Allocs[id]
		request, _ := e.nextSync(c, id)
		e.Services.Registering, e.Services.Removing = e.Services.Wanted, request.Remove
		e.Record.Services = slices.Compact(slices.Sorted(slices.Values(slices.Concat(e.Record.Services, ids(request.Register)))))
		loop.Save(c, allocPrefix+string(id), &e.Record)
		delete(q.Due, id)
		q.InFlight[id] = true
		c.DoEvenIfUnsaved(servicesSlot.For(string(id)), request)
		a.reconcileServices(c, id, e)
	}
}

func (a *cluster) onServicesSynced(c *loop.Context, id messages.AllocID, fault effect.Fault) {
	q, e := &a.Services, a.touch(id)
	s := &e.Services
	delete(q.InFlight, id)
	if q.Trouble = a.describe("register services", fault); !fault.OK() {
		s.Registered = nil
		q.Retry.Fail(c, backoff)
		return
	}
	e.Record.Services = slices.DeleteFunc(slices.Clone(e.Record.Services), func(id string) bool { return slices.Contains(s.Removing, id) })
	s.Registered, q.Retry = s.Registering, loop.Retry{}
}
