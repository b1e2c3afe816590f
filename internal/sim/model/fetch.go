package model

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// defaultWait is how long a blocking query waits if it names no time.
const defaultWait = 5 * time.Minute

// queryKind is a kind of request. It is also the first word of a Dep's label.
type queryKind string

const (
	keyQuery      queryKind = "key"
	listQuery     queryKind = "ls"
	prefixQuery   queryKind = "keys" // a listing of which only the index counts
	serviceQuery  queryKind = "service"
	catalogQuery  queryKind = "catalog" // any other question to Consul
	secretQuery   queryKind = "secret"
	secretsQuery  queryKind = "secrets"
	certQuery     queryKind = "pkiCert"
	fileQuery     queryKind = "file"
	variableQuery queryKind = "nomadVar"
	varListQuery  queryKind = "nomadVarList"
	builtinQuery  queryKind = "nomadService"
)

func (k queryKind) source() effect.Source {
	switch k {
	case keyQuery, listQuery, prefixQuery, serviceQuery, catalogQuery:
		return effect.FromConsul
	case secretQuery, secretsQuery, certQuery:
		return effect.FromVault
	default:
		return effect.FromNode
	}
}

func (k queryKind) setting() bool {
	return slices.Contains([]queryKind{keyQuery, listQuery, secretQuery, secretsQuery, variableQuery, varListQuery}, k)
}

// query is a request that a template made. Task is set if the answer is that task's alone.
type query struct {
	kind    queryKind
	name    string
	task    messages.TaskRef
	token   effect.Rev
	edition int
	block   bool // a secret block makes it, and shares it with no template
}

func (q query) label() string { return strings.TrimSpace(string(q.kind) + " " + q.name) }

// id is readable, unlike the live world's, which makes timelines easier to follow.
func (q query) id() effect.DepID {
	id := string(q.kind) + ":" + q.name
	if q.task.Name != "" {
		id += "@" + string(hash(q.task.String(), string(q.token))[:6])
	}
	if q.edition > 0 {
		id += "#" + strconv.Itoa(q.edition)
	}
	if q.block {
		id += "!"
	}
	return effect.DepID(id)
}

// prefixes lists the prefix queries whose index changes with this one's answer, the longest first.
func (q query) prefixes() (all []query) {
	if q.kind != keyQuery && q.kind != listQuery {
		return nil
	}
	if first, _, ok := strings.Cut(q.name, "/"); ok && first != "" {
		all = append(all, query{kind: prefixQuery, name: first + "/"})
	}
	return append(all, query{kind: prefixQuery})
}

// addQuery makes a query and its prefix queries fetchable by their ids, until it is forgotten.
func (m *Machine) addQuery(q query) {
	id := q.id()
	if _, known := m.queries[id]; known {
		return
	}
	m.queries[id] = q
	for _, prefixes := range q.prefixes() {
		m.queries[prefixes.id()] = prefixes
		m.members[prefixes.id()]++
	}
}

func (m *Machine) forget(id effect.DepID) {
	q, known := m.queries[id]
	if !known || q.kind == prefixQuery {
		return
	}
	delete(m.queries, id)
	delete(m.answers, id)
	for _, prefixes := range q.prefixes() {
		if m.members[prefixes.id()]--; m.members[prefixes.id()] == 0 {
			delete(m.queries, prefixes.id())
		}
	}
}

// answer is what the agent holds for a query.
type answer struct {
	entry
	stored   bool // it outlives the agent
	restored bool // and has done so since it was last fetched
	task     messages.TaskRef
	lease    lease

	misleading    bool
	interruptedIn int // the restart of Consul that last broke off a query for it
}

func (e entry) rev() effect.Rev { return hash(e.value, strconv.FormatBool(e.exists)) }

func (m *Machine) noteServices(s messages.ServicesStatus) {
	builtin := func(e messages.Endpoint) bool { return e.Service.Provider == messages.BuiltinProvider }
	matters := slices.ContainsFunc(m.endpoints[s.Alloc], builtin) || slices.ContainsFunc(s.Endpoints, builtin)
	if m.endpoints[s.Alloc] = s.Endpoints; matters && !m.inventData {
		m.wake()
	}
}

func (m *Machine) builtinInstances(name string) (addresses []string) {
	for _, endpoints := range m.endpoints {
		for _, e := range endpoints {
			if e.Service.Provider == messages.BuiltinProvider && (name == "" || e.Service.Name == name) {
				addresses = append(addresses, e.Address+":"+strconv.Itoa(e.Port))
			}
		}
	}
	slices.Sort(addresses)
	return addresses
}

// currentValue is the up-to-date answer to a query. With invented data the
// catalog leaves out the node's own services, or a task that lists itself would
// restart for ever.
func (m *Machine) currentValue(q query) (e entry) {
	var known bool
	invent := m.inventData
	switch q.kind {
	case keyQuery:
		e, known = m.Consul.kv.get(q.name)
	case listQuery:
		e = m.Consul.kv.list(q.name)
		known = e.value != ""
	case prefixQuery:
		index := m.Consul.kv.list(q.name).index
		return entry{"index " + strconv.FormatUint(index, 10), true, index}
	case serviceQuery, catalogQuery:
		e, known = m.Consul.catalog.get(q.name)
		if e.exists, e.index = true, max(m.Consul.catalog.index, 1); !invent {
			e.value = strings.Trim(e.value+","+strings.Join(m.Consul.instances(q.name), ","), ",")
		}
	case secretQuery, certQuery:
		e, known = m.Vault.secrets.get(q.name)
	case secretsQuery:
		e = m.Vault.secrets.list(q.name)
	case variableQuery:
		e, known = m.variables.get(q.name)
	case varListQuery:
		e = m.variables.list(q.name)
		known = e.value != ""
	case builtinQuery:
		e = entry{value: strings.Join(m.builtinInstances(q.name), ","), exists: true}
	case fileQuery:
		if file := m.Dir(q.task).Files[q.name]; file != nil {
			e, known = entry{value: file.Content, exists: true}, true
		}
	}
	if invent && !known {
		e.value, e.exists = "v"+string(hash(strconv.FormatUint(m.seed, 10), q.name)[:4]), true
	}
	return e
}

var unknownDep = effect.Fetched{Fault: fault(effect.NotFound, "no template has asked for this")}

var notReady = fault(effect.Unreachable, "Consul: 500 not ready to serve consistent reads")

func (m *Machine) fetch(o *op, e effect.Fetch) effect.Result {
	q, known := m.queries[e.Dep]
	if !known {
		return unknownDep
	}
	if q.kind.source() == effect.FromVault {
		return m.fetchSecret(e.Dep, q)
	}
	c := &m.Consul
	wait, resets := cmp.Or(e.Wait, defaultWait), c.resets
	timeout := m.now.Add(wait)
	// A reset takes a moment, so it also ends a query that was between two requests.
	// One that it missed would block until its wait is over, as on a real Consul.
	if c.resetAt != 0 && m.now.Sub(c.resetAt) < time.Second && e.Index > m.currentValue(q).index {
		resets--
	}
	result := o.until(func() effect.Result {
		if o.conn != nil && (c.condition == Down || c.condition == Denying) {
			if a := m.answers[e.Dep]; a != nil && c.condition == Down {
				a.interruptedIn = c.recovery.count
			}
			return effect.Fetched{Fault: c.condition.refusal("Consul")}
		}
		if o.conn != nil && c.recovery.partial && !e.Stale {
			return effect.Fetched{Fault: notReady}
		}
		now := m.served(q)
		moved := now.index > e.Index || resets != c.resets
		if q.kind.source() == effect.FromNode {
			now.index = m.count(e.Dep, now)
			moved = now.index != e.Index
		}
		if !moved && m.now < timeout {
			return nil
		}
		return m.receive(q, e, now)
	})
	if result == nil {
		o.timeout = timeout
		m.After(wait, func() {
			if o.stage == blocked {
				m.finish(o, o.retry())
			}
		})
	}
	return result
}

// count invents an index for a source that has none: it grows with each change that a fetch sees.
func (m *Machine) count(id effect.DepID, now entry) uint64 {
	last := m.answers[id]
	switch {
	case last == nil:
		return 1
	case last.rev() != now.rev():
		return last.index + 1
	default:
		return last.index
	}
}

func (m *Machine) keep(id effect.DepID, e entry) effect.Fetched {
	if _, wanted := m.queries[id]; wanted {
		m.answers[id] = &answer{entry: e}
	}
	return effect.Fetched{Rev: e.rev(), Index: e.index}
}

func (m *Machine) poll(e effect.Poll) (polled effect.Polled) {
	if m.Consul.recovery.partial {
		return effect.Polled{Fault: notReady}
	}
	for _, id := range e.Deps {
		fetched := unknownDep
		if q, known := m.queries[id]; known {
			fetched = m.receive(q, effect.Fetch{Dep: id, Refuse: e.Refuse[id]}, m.served(q))
		}
		polled.Answers = append(polled.Answers, fetched)
	}
	return polled
}
