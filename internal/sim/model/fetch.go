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
	widerQuery    queryKind = "keys" // a listing of which only the index counts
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
	case keyQuery, listQuery, widerQuery, serviceQuery, catalogQuery:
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
	kind  queryKind
	name  string
	task  messages.TaskRef
	token effect.Rev
}

func (q query) label() string { return strings.TrimSpace(string(q.kind) + " " + q.name) }

// id is readable, unlike the live world's, which makes timelines easier to follow.
func (q query) id() effect.DepID {
	id := string(q.kind) + ":" + q.name
	if q.task.Name != "" {
		id += "@" + string(hash(q.task.String(), string(q.token))[:6])
	}
	return effect.DepID(id)
}

// wider lists the requests whose index moves with this one's answer, the narrowest first.
func (q query) wider() (all []query) {
	if q.kind != keyQuery && q.kind != listQuery {
		return nil
	}
	if first, _, ok := strings.Cut(q.name, "/"); ok && first != "" {
		all = append(all, query{kind: widerQuery, name: first + "/"})
	}
	return append(all, query{kind: widerQuery})
}

// teach makes a query fetchable by its id, and its wider ones for as long as it is.
func (w *World) teach(q query) {
	id := q.id()
	if _, known := w.queries[id]; known {
		return
	}
	w.queries[id] = q
	for _, wider := range q.wider() {
		w.queries[wider.id()] = wider
		w.members[wider.id()]++
	}
}

func (w *World) forget(id effect.DepID) {
	q, known := w.queries[id]
	if !known || q.kind == widerQuery {
		return
	}
	delete(w.queries, id)
	delete(w.answers, id)
	for _, wider := range q.wider() {
		if w.members[wider.id()]--; w.members[wider.id()] == 0 {
			delete(w.queries, wider.id())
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

// SetVariable writes a variable of the node's own store.
func (w *World) SetVariable(path, value string) { w.changeVariable(path, value, true) }

// DeleteVariable deletes a variable.
func (w *World) DeleteVariable(path string) { w.changeVariable(path, "", false) }

func (w *World) changeVariable(path, value string, exists bool) {
	w.variables.set(path, entry{value, exists, 1})
	w.wake()
}

func (w *World) noteServices(s messages.ServicesStatus) {
	builtin := func(e messages.Endpoint) bool { return e.Service.Provider == messages.BuiltinProvider }
	matters := slices.ContainsFunc(w.endpoints[s.Alloc], builtin) || slices.ContainsFunc(s.Endpoints, builtin)
	if w.endpoints[s.Alloc] = s.Endpoints; matters && !w.inventData {
		w.wake()
	}
}

func (w *World) builtinInstances(name string) (addresses []string) {
	for _, endpoints := range w.endpoints {
		for _, e := range endpoints {
			if e.Service.Provider == messages.BuiltinProvider && (name == "" || e.Service.Name == name) {
				addresses = append(addresses, e.Address+":"+strconv.Itoa(e.Port))
			}
		}
	}
	slices.Sort(addresses)
	return addresses
}

// truth is what the source of a query would answer now. With invented data the
// catalogue leaves out the node's own services, or a task that lists itself would
// restart for ever.
func (w *World) truth(q query) (e entry) {
	var known bool
	invent := w.inventData
	switch q.kind {
	case keyQuery:
		e, known = w.Consul.kv.get(q.name)
	case listQuery:
		e = w.Consul.kv.list(q.name)
		known = e.value != ""
	case widerQuery:
		index := w.Consul.kv.list(q.name).index
		return entry{"index " + strconv.FormatUint(index, 10), true, index}
	case serviceQuery, catalogQuery:
		e, known = w.Consul.catalog.get(q.name)
		if e.exists, e.index = true, max(w.Consul.catalog.index, 1); !invent {
			e.value = strings.Trim(e.value+","+strings.Join(w.Consul.instances(q.name), ","), ",")
		}
	case secretQuery, certQuery:
		e, known = w.Vault.secrets.get(q.name)
	case secretsQuery:
		e = w.Vault.secrets.list(q.name)
	case variableQuery:
		e, known = w.variables.get(q.name)
	case varListQuery:
		e = w.variables.list(q.name)
		known = e.value != ""
	case builtinQuery:
		e = entry{value: strings.Join(w.builtinInstances(q.name), ","), exists: true}
	case fileQuery:
		if file := w.Dir(q.task).Files[q.name]; file != nil {
			e, known = entry{value: file.Content, exists: true}, true
		}
	}
	if invent && !known {
		e.value, e.exists = "v"+string(hash(strconv.FormatUint(w.seed, 10), q.name)[:4]), true
	}
	return e
}

var unknownDep = effect.Fetched{Fault: fault(effect.NotFound, "no template has asked for this")}

var replaying = fault(effect.Unreachable, "Consul: 500 not ready to serve consistent reads")

func (w *World) fetch(o *op, e effect.Fetch) effect.Result {
	q, known := w.queries[e.Dep]
	if !known {
		return unknownDep
	}
	if q.kind.source() == effect.FromVault {
		return w.fetchSecret(e.Dep, q)
	}
	c := &w.Consul
	wait, resets := cmp.Or(e.Wait, defaultWait), c.resets
	timeout := w.now.Add(wait)
	// A reset takes a moment, so it also ends a query that was between two requests.
	// One that it missed would block until its wait is over, as on a real Consul.
	if c.resetAt != 0 && w.now.Sub(c.resetAt) < time.Second && e.Index > w.truth(q).index {
		resets--
	}
	result := o.until(func() effect.Result {
		if o.line != nil && (c.condition == Down || c.condition == Denying) {
			if a := w.answers[e.Dep]; a != nil && c.condition == Down {
				a.interruptedIn = c.recovery.count
			}
			return effect.Fetched{Fault: c.condition.refusal("Consul")}
		}
		if o.line != nil && c.recovery.partial && !e.Stale {
			return effect.Fetched{Fault: replaying}
		}
		now := w.served(q)
		moved := now.index > e.Index || resets != c.resets
		if q.kind.source() == effect.FromNode {
			now.index = w.count(e.Dep, now)
			moved = now.index != e.Index
		}
		if !moved && w.now < timeout {
			return nil
		}
		return w.receive(q, e, now)
	})
	if result == nil {
		o.timeout = timeout
		w.After(wait, func() {
			if o.stage == blocked {
				w.finish(o, o.retry())
			}
		})
	}
	return result
}

// count makes up an index for a source that has none: it grows with each change that a fetch sees.
func (w *World) count(id effect.DepID, now entry) uint64 {
	last := w.answers[id]
	switch {
	case last == nil:
		return 1
	case last.rev() != now.rev():
		return last.index + 1
	default:
		return last.index
	}
}

func (w *World) keep(id effect.DepID, e entry) effect.Fetched {
	if _, wanted := w.queries[id]; wanted {
		w.answers[id] = &answer{entry: e}
	}
	return effect.Fetched{Rev: e.rev(), Index: e.index}
}

func (w *World) poll(e effect.Poll) (polled effect.Polled) {
	if w.Consul.recovery.partial {
		return effect.Polled{Fault: replaying}
	}
	for _, id := range e.Deps {
		fetched := unknownDep
		if q, known := w.queries[id]; known {
			fetched = w.receive(q, effect.Fetch{Dep: id, Refuse: e.Refuse[id]}, w.served(q))
		}
		polled.Answers = append(polled.Answers, fetched)
	}
	return polled
}
