package consul

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/job/consulrules"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// registrations keeps the services in Consul equal to those that allocations want. Services are
// compared by a digest of what was sent, so the defaults that Consul adds make no difference.
type registrations struct {
	// Used is saved before the first registration. Without it, a new agent has no
	// reason to ask Consul anything.
	Used     bool
	Saved    bool // Used is known to be on disk
	Services map[string]*service
	Owners   map[peer.Addr]set[string] // the services that each actor wants, or that have not been removed yet
	Dirty    set[peer.Addr]            // owners whose state may have changed
	Unsynced set[string]               // services that Consul does not have as wanted

	// Down is why Consul is unreachable. Until it is back, only the audit sends requests.
	Down   effect.Fault
	Audit  audit
	Checks checks
}

type service struct {
	Owner peer.Addr // empty for a leftover of an earlier agent
	Want  *wanted   // nil once it must be deregistered

	// Have is the digest that Consul has: empty if it has no such service, and
	// unknown after a write that failed.
	Have       string
	Entry      string // the digest whose config entry has been written
	Registered messages.Time
	Scripts    map[string]messages.CheckStatus
	Unreported set[string] // script checks whose status has not been sent yet

	Write    serviceWrite
	Audit    int // the number of the latest audit at the time of the last write
	Failures int
	Trouble  string
}

const unknown = "?"

type wanted struct {
	Register            effect.RegisterService
	Name                string
	Entry               messages.JSON
	Probes              []messages.Probe
	MinVersion, Feature string // the oldest Consul that will do, and the feature that needs it
	Failure             string
}

// serviceWrite is the write in flight. With no field set, it is a deregistration.
type serviceWrite struct {
	Entry, Register string // digests
	Check           string
}

func (r *registrations) recover(c *loop.Context) {
	*r = registrations{Services: map[string]*service{}, Owners: map[peer.Addr]set[string]{}, Dirty: set[peer.Addr]{}, Unsynced: set[string]{}}
	r.Checks.Watchers = map[peer.Addr]int{}
	loop.Load(c, usedRecord, &r.Used)
	r.Audit.Initial = r.Used
}

func (r *registrations) pending() int {
	if r.Audit.Initial {
		return len(r.Unsynced) + 1
	}
	return len(r.Unsynced)
}

func want(e messages.Endpoint) *wanted {
	body, err := registration(e)
	w := &wanted{Name: e.Service.Name, Probes: slices.DeleteFunc(slices.Clone(e.Probes), messages.Probe.OfGateway)}
	// In a task's service, the world resolves references once more.
	subject := consulrules.Subject{Service: asRegistered(e), Ports: e.Placement.Ports, Final: e.Task == ""}
	if err != nil {
		w.Failure = err.Error()
	} else if err := subject.Err(); err != nil {
		w.Failure = fmt.Sprintf("service %q: %v", w.Name, err)
	}
	if connect := e.Service.Connect; connect != nil && connect.Gateway != nil {
		w.Entry = connect.Gateway.Entry
	}
	sum := sha256.Sum256([]byte(string(body+w.Entry) + e.Service.Login.Identity))
	w.Register = effect.RegisterService{ID: e.ID, Body: body, Digest: hex.EncodeToString(sum[:8])}
	if e.Task != "" && strings.Contains(string(body), "${") {
		w.Register.Task = messages.TaskRef{Alloc: e.Placement.ID, Name: e.Task}
	}
	if login := e.Service.Login; login.Identity != "" {
		w.Register.Login, w.Register.Alloc, w.Register.Job = login, e.Placement.ID, e.Placement.Job
	}
	w.MinVersion, w.Feature = consulrules.MinimumVersion(subject.Service)
	return w
}

func (w *wanted) has(check string) bool {
	return slices.ContainsFunc(w.Probes, func(p messages.Probe) bool { return p.ID == check })
}

func (a *consul) onWantServices(c *loop.Context, from peer.Addr, m peer.WantServices) {
	r := &a.Registrations
	if r.Owners[from] == nil {
		r.Owners[from] = set[string]{}
	}
	for _, id := range r.Owners[from].sorted() {
		if s := r.Services[id]; s.Want != nil && !slices.ContainsFunc(m.Endpoints, func(e messages.Endpoint) bool { return e.ID == id }) {
			r.Checks.Changed = true
			s.Want, s.Scripts, s.Unreported = nil, nil, nil
			a.changed(c, id)
		}
	}
	for _, e := range m.Endpoints {
		s, w := r.service(e.ID), want(e)
		s.Owner, r.Owners[from][e.ID] = from, true
		if s.Want == nil || s.Want.Register.Digest != w.Register.Digest {
			r.Checks.Changed = true
			s.Want = w
			maps.DeleteFunc(s.Scripts, func(check string, _ messages.CheckStatus) bool { return !w.has(check) })
			maps.DeleteFunc(s.Unreported, func(check string, _ bool) bool { return !w.has(check) })
			a.changed(c, e.ID)
		}
	}
	r.Checks.setWatcher(from, m.WatchChecks)
	r.Dirty[from] = true
}

func (r *registrations) service(id string) *service {
	if r.Services[id] == nil {
		r.Services[id] = new(service)
	}
	return r.Services[id]
}

// changed queues a service whose wanted or actual state is new.
func (a *consul) changed(c *loop.Context, id string) {
	r := &a.Registrations
	s := r.Services[id]
	s.Failures, r.Unsynced[id], r.Dirty[s.Owner] = 0, true, true
	a.retryNow(c, serviceSlot, id)
}

func (a *consul) writeService(c *loop.Context, id string) {
	r := &a.Registrations
	s, slot := r.Services[id], serviceSlot.For(id)
	if s == nil {
		return
	}
	w := s.Want
	switch {
	case w == nil && s.Have == "" && !r.Audit.Initial:
		r.forget(id)
	case r.Audit.Initial, !r.Down.OK(): // the audit queues it again
	case w == nil:
		s.Write = serviceWrite{}
		c.Do(slot, effect.DeregisterService{ID: id})
	case s.Have == w.Register.Digest:
		if r.Unsynced[id] { // a write that seemed to fail may have succeeded
			delete(r.Unsynced, id)
			s.Trouble, r.Dirty[s.Owner] = "", true
		}
		if len(s.Unreported) > 0 {
			s.Write = serviceWrite{Check: s.Unreported.sorted()[0]}
			delete(s.Unreported, s.Write.Check)
			c.Do(slot, effect.UpdateCheck{ID: s.Write.Check, Status: s.Scripts[s.Write.Check], Service: id})
		}
	case w.Failure != "", !a.supported(s):
	case w.Entry != "" && s.Entry != w.Register.Digest && !c.Node().Joined(): // a cluster's servers write it themselves
		s.Write = serviceWrite{Entry: w.Register.Digest}
		c.Do(slot, effect.WriteConfigEntry{Entry: w.Entry})
	case !r.Saved:
		r.Used = true
		loop.Save(c, usedRecord, &r.Used)
		s.Write = serviceWrite{Register: w.Register.Digest}
		c.DoOnceSaved(slot, w.Register)
	default:
		s.Write = serviceWrite{Register: w.Register.Digest}
		c.Do(slot, w.Register)
	}
}

func (r *registrations) forget(id string) {
	if s := r.Services[id]; r.Owners[s.Owner] != nil {
		delete(r.Owners[s.Owner], id)
		r.Dirty[s.Owner] = true
	}
	delete(r.Services, id)
	delete(r.Unsynced, id)
}

// supported reports whether this Consul is known to be new enough for a service.
func (a *consul) supported(s *service) bool {
	w := s.Want
	if w.MinVersion == "" {
		return true
	}
	if a.Facts.Version == "" {
		a.Facts.NeedVersion = true
		return false
	}
	err := consulrules.CheckVersion(a.Facts.Version, w.MinVersion, w.Feature)
	if err == nil {
		return true
	}
	w.Failure = fmt.Sprintf("service %q: %v", w.Name, err)
	// The operator may now upgrade Consul, so the next service reads the version again.
	a.Registrations.Dirty[s.Owner], a.Facts.Version = true, ""
	return false
}

// onServiceWritten returns how many writes of the service have failed in a row.
func (a *consul) onServiceWritten(c *loop.Context, id string, fault effect.Fault) int {
	r := &a.Registrations
	s := r.Services[id]
	r.Dirty[s.Owner] = true
	r.Saved = r.Saved || s.Write.Register != ""
	if s.Write.Check == "" && s.Write.Entry == "" {
		s.Audit, r.Audit.Full = r.Audit.Number, true
		s.Have, s.Registered = s.Write.Register, c.Now()
		if s.Unreported = (set[string]{}); s.Want != nil {
			for check := range s.Scripts { // in any order
				s.Unreported[check] = true
			}
			r.Checks.forgetFailures(s.Want.Probes)
		}
		if !fault.OK() {
			s.Have = unknown
		}
	}
	if fault.OK() {
		s.Entry = cmp.Or(s.Write.Entry, s.Entry)
		s.Failures, s.Trouble = 0, ""
		return 0
	}
	if w := s.Want; fault.Kind == effect.Fatal && w != nil && w.Register.Digest == cmp.Or(s.Write.Register, s.Write.Entry) {
		w.Failure = fmt.Sprintf("service %q: %s", w.Name, fault.Text)
		return 0
	}
	if fault.Temporary() || s.Write.Check != "" { // only the audit decides that Consul is down, or has lost the service
		r.Audit.Full, r.Audit.At = true, min(r.Audit.At, c.Now().Add(auditBackoff.First))
	}
	if s.Write.Check != "" && s.Scripts[s.Write.Check] != "" {
		s.Unreported[s.Write.Check] = true
	}
	s.Failures++
	s.Trouble = cmp.Or(s.Trouble, fault.Text)
	return s.Failures
}

func (a *consul) onScriptChecked(m peer.ScriptChecked) {
	s := a.Registrations.Services[m.Service]
	if s == nil || s.Want == nil || !s.Want.has(m.Check) {
		return
	}
	if s.Scripts == nil {
		s.Scripts, s.Unreported = map[string]messages.CheckStatus{}, set[string]{}
	}
	s.Scripts[m.Check], s.Unreported[m.Check] = cmp.Or(m.Status, s.Scripts[m.Check]), true
	a.Writes.add(serviceSlot, m.Service)
}

func (r *registrations) notifyOwners(c *loop.Context) {
	for _, addr := range r.Dirty.take() {
		ids := r.Owners[addr]
		if ids == nil {
			continue
		}
		state := peer.ServicesState{Unsure: r.Audit.Initial && r.Down.OK(), Watched: r.Checks.watchedBy(addr)}
		for _, id := range ids.sorted() {
			r.describe(id, &state)
		}
		c.Declare(addr, state)
		if len(ids) == 0 && !r.Audit.Initial {
			delete(r.Owners, addr)
		}
	}
}

func (r *registrations) describe(id string, state *peer.ServicesState) {
	s := r.Services[id]
	state.Trouble = cmp.Or(state.Trouble, r.Down.Text, s.Trouble)
	if !r.Down.OK() {
		return
	}
	state.Present = append(state.Present, id)
	if s.Want == nil {
		return
	}
	state.Failure = cmp.Or(state.Failure, s.Want.Failure)
	if s.Have != s.Want.Register.Digest {
		return
	}
	state.Registered = append(state.Registered, id)
	if r.Checks.Maintenance[id] {
		state.Maintenance = append(state.Maintenance, id)
	}
	for _, p := range s.Want.Probes {
		if status := r.Checks.Status[p.ID]; status != "" {
			if state.Checks == nil {
				state.Checks = map[string]messages.CheckStatus{}
			}
			state.Checks[p.ID] = status
		}
	}
}

func (r *registrations) markAllDirty() {
	for addr := range r.Owners { // in any order
		r.Dirty[addr] = true
	}
}
