package model

import (
	"cmp"
	"slices"
	"strings"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

func (m *Machine) render(e effect.Render) (rendered effect.Rendered) {
	rendered.Fault = m.inTask(e.Task, func(t *TaskDir) {
		for _, template := range e.Templates {
			if template.Secret != nil {
				rendered.Templates = append(rendered.Templates, m.renderSecret(&e, *template.Secret))
				continue
			}
			t.rendering = &e
			rendered.Templates = append(rendered.Templates, m.renderOne(&e, template))
		}
	})
	return rendered
}

func (m *Machine) renderOne(e *effect.Render, t effect.RenderTemplate) (out effect.RenderedTemplate) {
	name := m.Path(e.Task, t.Template.Destination)
	if name == ".." || strings.HasPrefix(name, "../") {
		out.Fault = fault(effect.Fatal, "the destination is outside the task's directory")
		return out
	}
	x := m.execute(e, t.Template, m.cached)
	out.Reads = x.describeReads()
	old := m.Dir(e.Task).Files[name]
	intact := old != nil && old.Rev == t.Have.Rev
	if out.Fault = x.fault; !x.complete() {
		out.Intact = intact
		return out
	}
	inputs, content := x.inputs(), x.content()
	if t.Template.Once { // it could never be corrected
		content = strings.ReplaceAll(content, Crashing, "harmless")
	}
	if intact && t.Have.Inputs == inputs {
		content = old.Content
	}
	if t.Write == effect.WriteNever || t.Write == effect.WriteIfLost && intact && content != old.Content {
		out.Withheld, out.Intact = inputs, intact
		return out
	}
	file := m.write(e.Task, name, content, inputs)
	if token := m.Vault.Tokens[e.Task]; token != nil {
		file.token = &token.lease
	}
	for _, r := range x.reads {
		if r.leased() {
			file.leases = append(file.leases, &m.answers[r.id()].lease)
		}
	}
	out.File = file.File
	return out
}

// cached returns the answer that the agent holds for a query, and lets it be fetched.
func (m *Machine) cached(q query) (entry, bool) {
	if m.addQuery(q); q.kind.source() == effect.FromNode {
		return m.currentValue(q), true
	}
	if a := m.answers[q.id()]; a != nil {
		return a.entry, true
	}
	return entry{}, false
}

func (x *execution) describeReads() (reads []effect.Read) {
	for _, r := range x.reads {
		read := effect.Read{Dep: effect.Dep{ID: r.id(), Source: r.kind.source(), Label: r.label(), Catalog: r.kind == serviceQuery, Setting: r.kind.setting()}, Rev: r.rev, Absent: r.absent}
		for _, prefixes := range r.prefixes() {
			read.Prefixes = append(read.Prefixes, prefixes.id())
		}
		reads = append(reads, read)
	}
	slices.SortFunc(reads, func(a, b effect.Read) int { return cmp.Compare(a.ID, b.ID) })
	return reads
}

// Preview is the result that a template would have with up-to-date data.
type Preview struct {
	Absent  bool // something that it needs does not exist
	Broken  bool // it fails to execute
	Expired bool // the agent holds no valid lease for a secret that it reads
	Leased  bool // it reads such a secret, and so changes for ever
	Inputs  effect.Rev
}

// Preview executes a template of a task that has rendered before, on the newest data.
func (m *Machine) Preview(task messages.TaskRef, t messages.Template) (o Preview) {
	e := m.Dir(task).rendering
	if e == nil {
		return o
	}
	x := m.execute(e, t, func(q query) (entry, bool) {
		if !q.leased() {
			return m.currentValue(q), true
		}
		o.Leased = true
		a := m.answers[q.id()]
		if a == nil || a.lease.expires <= m.now {
			o.Expired = true
			return entry{exists: true}, true
		}
		return a.entry, true
	})
	o.Absent, o.Broken, o.Inputs = x.missing, x.fault.Kind == effect.Fatal, x.inputs()
	return o
}

// Datum names something that templates read and that can be changed.
type Datum struct {
	Kind string // key, service, secret or nomadVar
	Name string
}

// Data lists what the templates of the current agent have read, in order.
func (m *Machine) Data() (data []Datum) {
	for _, q := range m.queries {
		switch q.kind {
		case keyQuery, serviceQuery, variableQuery, secretQuery:
			data = append(data, Datum{string(q.kind), q.name})
		case listQuery:
			data = append(data, Datum{string(keyQuery), strings.TrimPrefix(strings.TrimSuffix(q.name, "/")+"/extra", "/")})
		}
	}
	slices.SortFunc(data, func(a, b Datum) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name)) })
	return slices.Compact(data)
}

// Reads reports whether a template of the current agent has read a datum, alone or in a list.
func (m *Machine) Reads(d Datum) bool {
	for _, q := range m.queries {
		if string(q.kind) == d.Kind && q.name == d.Name || q.kind == listQuery && d.Kind == string(keyQuery) && strings.HasPrefix(d.Name, q.name) {
			return true
		}
	}
	return false
}

// Set changes a datum. A secret whose path holds /creds/ needs no value: each read gives a new one, with a lease.
func (m *Machine) Set(d Datum, value string) { m.change(d, value, true) }

// Delete deletes a datum. A service stays, without instances on other nodes.
func (m *Machine) Delete(d Datum) { m.change(d, "", false) }

func (m *Machine) change(d Datum, value string, exists bool) {
	switch queryKind(d.Kind) {
	case keyQuery:
		m.changeConsul(false, d.Name, value, exists)
	case serviceQuery:
		m.changeConsul(true, d.Name, value, true)
	case secretQuery:
		m.Vault.secrets.set(d.Name, entry{value, exists, 1})
	case variableQuery:
		m.variables.set(d.Name, entry{value, exists, 1})
		m.wake()
	default:
		panic("no kind of data is called " + d.Kind)
	}
}
