package consul

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/go-version"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// catalog keeps Consul's services equal to those that are wanted. Each carries
// a digest of what was sent, so nothing that Consul adds to it is ever compared.
type catalog struct {
	// Used is saved before the first registration. Without it, a new agent has no
	// reason to ask Consul anything.
	Used     bool
	Saved    bool // Used is known to be on disk
	Services map[string]*service
	Owners   map[peer.Addr]*owner
	Stirred  set[peer.Addr] // owners whose state may have changed
	Unsynced set[string]    // services that Consul does not have as wanted

	// Down is why Consul is out of reach. While it is, only the audit asks.
	Down   effect.Fault
	Audit  audit
	Checks checks
}

type owner struct {
	IDs         set[string] // wanted, or not yet removed
	WatchChecks bool
}

type service struct {
	Owner peer.Addr // empty for a leftover of an earlier agent
	Want  *wanted   // nil once it must go

	// Have is the digest that Consul has: empty if it has no such service, and
	// unknown after a write that failed.
	Have       string
	Entry      string // the digest whose config entry has been written
	Registered messages.Time
	Scripts    map[string]messages.CheckStatus
	Unreported set[string] // script checks that Consul has yet to hear of

	Doing    action
	Audit    int // the number of the audit that was the latest at its last write
	Failures int
	Trouble  string
}

const unknown = "?"

type wanted struct {
	Register       effect.RegisterService
	Name           string
	Entry          messages.JSON
	Probes         []messages.Probe
	Needs, Feature string // the least version of Consul, and what for
	Failure        string
}

// action is the write in flight. With no field set, it is a deregistration.
type action struct {
	Entry, Register string // digests
	Check           string
}

func (k *catalog) recover(c *loop.Context) {
	*k = catalog{Services: map[string]*service{}, Owners: map[peer.Addr]*owner{}, Stirred: set[peer.Addr]{}, Unsynced: set[string]{}}
	k.Checks.Watchers = set[peer.Addr]{}
	loop.Load(c, usedRecord, &k.Used)
	k.Audit.Blind = k.Used
}

func (k *catalog) pending() int {
	if k.Audit.Blind {
		return len(k.Unsynced) + 1
	}
	return len(k.Unsynced)
}

func want(e messages.Endpoint) *wanted {
	body, err := registration(e)
	w := &wanted{Name: e.Service.Name, Probes: e.Probes}
	if err != nil {
		w.Failure = fmt.Sprintf("service %q: %s", e.Service.Name, err)
	}
	if connect := e.Service.Connect; connect != nil && connect.Gateway != nil {
		w.Entry = connect.Gateway.Entry
	}
	sum := sha256.Sum256([]byte(body + w.Entry))
	w.Register = effect.RegisterService{ID: e.ID, Body: body, Digest: hex.EncodeToString(sum[:8])}
	if e.Task != "" && strings.Contains(string(body), "${") {
		w.Register.Task = messages.TaskRef{Alloc: e.Placement.ID, Name: e.Task}
	}
	w.Needs, w.Feature = minimumVersion(e)
	return w
}

func (w *wanted) has(check string) bool {
	return slices.ContainsFunc(w.Probes, func(p messages.Probe) bool { return p.ID == check })
}

func (a *consul) onWantServices(c *loop.Context, from peer.Addr, m peer.WantServices) {
	k := &a.Catalog
	o := k.Owners[from]
	if o == nil {
		o = &owner{IDs: set[string]{}}
		k.Owners[from] = o
	}
	for _, id := range o.IDs.sorted() {
		if s := k.Services[id]; s.Want != nil && !slices.ContainsFunc(m.Endpoints, func(e messages.Endpoint) bool { return e.ID == id }) {
			s.Want, s.Scripts, s.Unreported = nil, nil, nil
			a.changed(c, id)
		}
	}
	for _, e := range m.Endpoints {
		s, w := k.service(e.ID), want(e)
		s.Owner, o.IDs[e.ID] = from, true
		if s.Want == nil || s.Want.Register.Digest != w.Register.Digest {
			s.Want = w
			maps.DeleteFunc(s.Scripts, func(check string, _ messages.CheckStatus) bool { return !w.has(check) })
			maps.DeleteFunc(s.Unreported, func(check string, _ bool) bool { return !w.has(check) })
			a.changed(c, e.ID)
		}
	}
	if o.WatchChecks = m.WatchChecks; o.WatchChecks {
		k.Checks.Watchers[from] = true
	} else {
		delete(k.Checks.Watchers, from)
	}
	k.Stirred[from] = true
}

func (k *catalog) service(id string) *service {
	if k.Services[id] == nil {
		k.Services[id] = new(service)
	}
	return k.Services[id]
}

// changed queues a service whose wanted or actual state is new.
func (a *consul) changed(c *loop.Context, id string) {
	k := &a.Catalog
	s := k.Services[id]
	s.Failures, k.Unsynced[id], k.Stirred[s.Owner] = 0, true, true
	a.hurry(c, serviceSlot, id)
}

func (a *consul) writeService(c *loop.Context, id string) {
	k := &a.Catalog
	s, slot := k.Services[id], serviceSlot.For(id)
	if s == nil {
		return
	}
	w := s.Want
	switch {
	case w == nil && s.Have == "" && !k.Audit.Blind:
		k.forget(id)
	case k.Audit.Blind, !k.Down.OK(): // the audit queues it again
	case w == nil:
		s.Doing = action{}
		c.Do(slot, effect.DeregisterService{ID: id})
	case s.Have == w.Register.Digest:
		if k.Unsynced[id] { // a write that seemed to fail may have taken hold
			delete(k.Unsynced, id)
			s.Trouble, k.Stirred[s.Owner] = "", true
		}
		if len(s.Unreported) > 0 {
			s.Doing = action{Check: s.Unreported.sorted()[0]}
			delete(s.Unreported, s.Doing.Check)
			c.Do(slot, effect.UpdateCheck{ID: s.Doing.Check, Status: s.Scripts[s.Doing.Check]})
		}
	case w.Failure != "", !a.supported(s):
	case w.Entry != "" && s.Entry != w.Register.Digest:
		s.Doing = action{Entry: w.Register.Digest}
		c.Do(slot, effect.WriteConfigEntry{Entry: w.Entry})
	case !k.Saved:
		k.Used = true
		loop.Save(c, usedRecord, &k.Used)
		s.Doing = action{Register: w.Register.Digest}
		c.DoOnceSaved(slot, w.Register)
	default:
		s.Doing = action{Register: w.Register.Digest}
		c.Do(slot, w.Register)
	}
}

func (k *catalog) forget(id string) {
	if s := k.Services[id]; k.Owners[s.Owner] != nil {
		delete(k.Owners[s.Owner].IDs, id)
		k.Stirred[s.Owner] = true
	}
	delete(k.Services, id)
	delete(k.Unsynced, id)
}

// supported reports whether this Consul is known to be new enough for a service.
func (a *consul) supported(s *service) bool {
	w := s.Want
	if w.Needs == "" {
		return true
	}
	if a.Facts.Version == "" {
		a.Facts.NeedVersion = true
		return false
	}
	// A version that cannot be read is left for Consul itself to object to.
	have, err := version.NewVersion(a.Facts.Version)
	if err != nil || have.Core().GreaterThanOrEqual(version.Must(version.NewVersion(w.Needs))) {
		return true
	}
	w.Failure = fmt.Sprintf("service %q: %s needs Consul %s or later, and this is Consul %s", w.Name, w.Feature, w.Needs, a.Facts.Version)
	// The cure is an upgrade of Consul, so the next service asks again.
	a.Catalog.Stirred[s.Owner], a.Facts.Version = true, ""
	return false
}

// onServiceWritten returns how many writes of the service have failed in a row.
func (a *consul) onServiceWritten(c *loop.Context, id string, fault effect.Fault) int {
	k := &a.Catalog
	s := k.Services[id]
	k.Stirred[s.Owner] = true
	k.Saved = k.Saved || s.Doing.Register != ""
	if s.Doing.Check == "" && s.Doing.Entry == "" {
		s.Audit, k.Audit.Full = k.Audit.Number, true
		s.Have, s.Registered = s.Doing.Register, c.Now()
		if s.Unreported = (set[string]{}); s.Want != nil {
			for check := range s.Scripts { // in any order
				s.Unreported[check] = true
			}
			k.Checks.forgetFailures(s.Want.Probes)
		}
		if !fault.OK() {
			s.Have = unknown
		}
	}
	if fault.OK() {
		s.Entry = cmp.Or(s.Doing.Entry, s.Entry)
		s.Failures, s.Trouble = 0, ""
		return 0
	}
	if fault.Temporary() || s.Doing.Check != "" { // only the audit says that Consul is down, or has lost the service
		k.Audit.Full, k.Audit.At = true, min(k.Audit.At, c.Now().Add(auditBackoff.First))
	}
	if s.Doing.Check != "" && s.Scripts[s.Doing.Check] != "" {
		s.Unreported[s.Doing.Check] = true
	}
	s.Failures++
	s.Trouble = cmp.Or(s.Trouble, fault.Text)
	return s.Failures
}

func (a *consul) onScriptChecked(m peer.ScriptChecked) {
	s := a.Catalog.Services[m.Service]
	if s == nil || s.Want == nil || !s.Want.has(m.Check) {
		return
	}
	if s.Scripts == nil {
		s.Scripts, s.Unreported = map[string]messages.CheckStatus{}, set[string]{}
	}
	s.Scripts[m.Check], s.Unreported[m.Check] = cmp.Or(m.Status, s.Scripts[m.Check]), true
	a.Writes.add(serviceSlot, m.Service)
}

func (k *catalog) tellOwners(c *loop.Context) {
	for _, addr := range k.Stirred.take() {
		o := k.Owners[addr]
		if o == nil {
			continue
		}
		state := peer.ServicesState{Unsure: k.Audit.Blind && k.Down.OK()}
		for _, id := range o.IDs.sorted() {
			k.describe(id, o, &state)
		}
		c.Declare(addr, state)
		if len(o.IDs) == 0 && !k.Audit.Blind {
			delete(k.Owners, addr)
		}
	}
}

func (k *catalog) describe(id string, o *owner, state *peer.ServicesState) {
	s := k.Services[id]
	state.Trouble = cmp.Or(state.Trouble, k.Down.Text, s.Trouble)
	if !k.Down.OK() {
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
	for _, p := range s.Want.Probes {
		if status := k.Checks.Status[p.ID]; o.WatchChecks && status != "" {
			if state.Checks == nil {
				state.Checks = map[string]messages.CheckStatus{}
			}
			state.Checks[p.ID] = status
		}
	}
}

func (k *catalog) stirAll() {
	for addr := range k.Owners { // in any order
		k.Stirred[addr] = true
	}
}
