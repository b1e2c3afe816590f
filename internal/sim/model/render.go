package model

import (
	"cmp"
	"slices"
	"strings"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

func (w *World) render(e effect.Render) (rendered effect.Rendered) {
	rendered.Fault = w.inTask(e.Task, func(t *TaskDir) {
		t.rendering = &e
		for _, template := range e.Templates {
			rendered.Templates = append(rendered.Templates, w.renderOne(&e, template))
		}
	})
	return rendered
}

func (w *World) renderOne(e *effect.Render, t effect.RenderTemplate) (out effect.RenderedTemplate) {
	name := w.Path(e.Task, t.Template.Destination)
	if name == ".." || strings.HasPrefix(name, "../") {
		out.Fault = fault(effect.Fatal, "the destination is outside the task's directory")
		return out
	}
	x := w.execute(e, t.Template, func(q query) (entry, bool) {
		if w.teach(q); q.kind.source() == effect.FromNode {
			return w.truth(q), true
		}
		if a := w.answers[q.id()]; a != nil {
			return a.entry, true
		}
		return entry{}, false
	})
	for _, r := range x.reads {
		read := effect.Read{Dep: effect.Dep{ID: r.id(), Source: r.kind.source(), Label: r.label(), Catalog: r.kind == serviceQuery, Setting: r.kind.setting()}, Rev: r.rev, Absent: r.absent}
		for _, wider := range r.wider() {
			read.Prefixes = append(read.Prefixes, wider.id())
		}
		out.Reads = append(out.Reads, read)
	}
	slices.SortFunc(out.Reads, func(a, b effect.Read) int { return cmp.Compare(a.ID, b.ID) })
	old := w.Dir(e.Task).Files[name]
	intact := old != nil && old.Rev == t.Have.Rev
	if out.Fault = x.fault; !x.complete() {
		out.Intact = intact
		return out
	}
	inputs, content := x.inputs(), x.output.String()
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
	file := w.write(e.Task, name, content, inputs)
	if token := w.Vault.Tokens[e.Task]; token != nil {
		file.token = &token.lease
	}
	for _, r := range x.reads {
		if r.leased() {
			file.leases = append(file.leases, &w.answers[r.id()].lease)
		}
	}
	out.File = file.File
	return out
}

// Outlook is what a template would give if it read straight from the sources.
type Outlook struct {
	Absent  bool // something that it needs does not exist
	Broken  bool // it fails to execute
	Expired bool // the agent holds no valid lease for a secret that it reads
	Leased  bool // it reads such a secret, and so changes for ever
	Inputs  effect.Rev
}

// Outlook executes a template of a task that has rendered before, on the newest data.
func (w *World) Outlook(task messages.TaskRef, t messages.Template) (o Outlook) {
	e := w.Dir(task).rendering
	if e == nil {
		return o
	}
	x := w.execute(e, t, func(q query) (entry, bool) {
		if !q.leased() {
			return w.truth(q), true
		}
		o.Leased = true
		a := w.answers[q.id()]
		if a == nil || a.lease.expires <= w.now {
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
func (w *World) Data() (data []Datum) {
	for _, q := range w.queries {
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

// Set changes a datum, and reports whether there is such a kind.
func (w *World) Set(d Datum, value string) bool {
	switch queryKind(d.Kind) {
	case keyQuery:
		w.SetKey(d.Name, value)
	case serviceQuery:
		w.SetService(d.Name, value)
	case secretQuery:
		w.SetSecret(d.Name, value)
	case variableQuery:
		w.SetVariable(d.Name, value)
	default:
		return false
	}
	return true
}

// Delete deletes a datum, and reports whether there is such a kind.
func (w *World) Delete(d Datum) bool {
	switch queryKind(d.Kind) {
	case keyQuery:
		w.DeleteKey(d.Name)
	case serviceQuery:
		w.SetService(d.Name, "")
	case secretQuery:
		w.DeleteSecret(d.Name)
	case variableQuery:
		w.DeleteVariable(d.Name)
	default:
		return false
	}
	return true
}
