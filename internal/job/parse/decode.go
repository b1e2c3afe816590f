package parse

import (
	"reflect"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

// decodeStruct decodes b by the struct's hcl tags alone.
func (p *parser) decodeStruct(b block, v reflect.Value) *Location {
	s, loc := schemaOf(v.Type()), &Location{line: b.at.Start.Line}
	if s.label == nil {
		p.checkLabels(b.kind, b.labels, 0, b.at)
	} else if p.checkLabels(b.kind, b.labels, 1, b.at) {
		allocate(v.FieldByIndex(s.label)).SetString(b.labels[0])
	}
	for _, attr := range attributes(b.body) {
		// Names that are not identifiers can only be written as env = { ... }.
		if f, ok := s.byName[attr.Name]; !ok || f.Block && f.Type != reflect.TypeFor[map[string]string]() {
			p.unknownKey(attr, s.keys, s.blocks, p.homesOf(attr.Name, b.kind))
		} else {
			if !p.decodeAttribute(attr, b.scope, v.FieldByIndex(f.Index).Addr().Interface()) {
				p.markUnread(b, attr.SrcRange)
			}
			loc.put(attr.Name, 0, p.locationOf(attr))
		}
	}
	for _, f := range s.fields {
		if f.Required && b.body.Attributes[f.Name] == nil {
			p.errorf(b.at, "a %s block needs %s", b.kind, f.Name)
		}
	}
	for _, child := range p.children(b) {
		child.parent = b.kind
		if f := s.byName[child.kind]; f.Block {
			p.decodeChild(child, v.FieldByIndex(f.Index), loc)
		} else {
			p.unknownBlock(child.kind, child.at, s.keys, s.blocks, p.homesOf(child.kind, b.kind))
		}
	}
	return loc
}

// decodeChild puts a nested block into its parent's field.
func (p *parser) decodeChild(b block, field reflect.Value, parent *Location) {
	t := field.Type()
	switch {
	case t.Kind() == reflect.Slice:
		item := reflect.New(t.Elem()).Elem()
		parent.put(b.kind, field.Len(), p.decodeBlock(b, allocate(item)))
		field.Set(reflect.Append(field, item))
	case t.Kind() == reflect.Map && Element(t).Kind() == reflect.Struct:
		item := reflect.New(t.Elem()).Elem()
		loc := p.decodeBlock(b, allocate(item))
		if len(b.labels) != 1 {
			return
		}
		if field.IsNil() {
			field.Set(reflect.MakeMap(t))
			parent.put(b.kind, 0, &Location{line: loc.line})
		}
		p.putOnce(parent.Key(b.kind), b.labels[0], loc, b)
		field.SetMapIndex(reflect.ValueOf(b.labels[0]), item)
	case t.Kind() == reflect.Map:
		p.putOnce(parent, b.kind, p.decodeMap(b, field), b)
	default:
		p.putOnce(parent, b.kind, p.decodeBlock(b, allocate(field)), b)
	}
}

func (p *parser) putOnce(parent *Location, name string, loc *Location, b block) {
	if first := parent.children[step{name: name}]; first != nil {
		p.errorf(b.at, "this %s block repeats the one on line %d; merge them", b.kind, first.line)
		return
	}
	parent.put(name, 0, loc)
}

// decodeMap fills a map from a block whose keys are the user's own.
func (p *parser) decodeMap(b block, field reflect.Value) *Location {
	p.checkLabels(b.kind, b.labels, 0, b.at)
	if field.Type() == reflect.TypeFor[map[string]any]() {
		config, loc := p.decodeConfig(b)
		field.Set(reflect.ValueOf(config))
		return loc
	}
	loc := &Location{line: b.at.Start.Line}
	field.Set(reflect.MakeMap(field.Type()))
	for _, attr := range p.onlyAttributes(b.body) {
		value := reflect.New(field.Type().Elem())
		if !p.decodeAttribute(attr, b.scope, value.Interface()) {
			p.markUnread(b, attr.SrcRange)
		}
		field.SetMapIndex(reflect.ValueOf(attr.Name), value.Elem())
		loc.put(attr.Name, 0, p.locationOf(attr))
	}
	return loc
}

// decodeConfig reads a free-form block into the shape that Nomad's drivers get: a nested block, or an object that is
// a key's whole value, becomes a list of maps, and each label adds a level.
func (p *parser) decodeConfig(b block) (map[string]any, *Location) {
	config, loc := map[string]any{}, &Location{line: b.at.Start.Line}
	for _, attr := range attributes(b.body) {
		loc.put(attr.Name, 0, p.locationOf(attr))
		if v, ok := p.eval(attr.Expr, b.scope); ok {
			config[attr.Name] = p.toGoValue(v, attr.SrcRange)
		} else {
			config[attr.Name] = nil // so that the block does not look empty
			p.markUnread(b, attr.SrcRange)
		}
		if object, ok := config[attr.Name].(map[string]any); ok {
			config[attr.Name] = []map[string]any{object}
		}
	}
	for _, child := range p.children(b) {
		if attr := b.body.Attributes[child.kind]; attr != nil {
			p.errorf(child.at, "%s is already set on line %d", child.kind, attr.SrcRange.Start.Line)
			continue
		}
		inner, innerLoc := p.decodeConfig(child)
		p.checkDepth(child.at, len(child.labels))
		for i := len(child.labels) - 1; i >= 0; i-- {
			inner = map[string]any{child.labels[i]: []map[string]any{inner}}
		}
		list, _ := config[child.kind].([]map[string]any)
		loc.put(child.kind, len(list), innerLoc)
		config[child.kind] = append(list, inner)
	}
	return config, loc
}

// decodeAttribute evaluates attr into the variable that target points to.
func (p *parser) decodeAttribute(attr *hclsyntax.Attribute, scope *hcl.EvalContext, target any) bool {
	value, ok := p.eval(attr.Expr, scope)
	if !ok {
		return false
	}
	if err := setValue(value, reflect.ValueOf(target).Elem()); err != nil {
		p.errorf(attr.Expr.Range(), "%s %v", attr.Name, err)
		return false
	}
	return true
}

func (p *parser) locationOf(attr *hclsyntax.Attribute) *Location {
	loc := &Location{line: attr.SrcRange.Start.Line}
	if at := attr.Expr.Range(); p.sources[at.Filename][at.Start.Byte] == '<' {
		loc.textLine = at.Start.Line + 1
	}
	return loc
}

// allocate returns what v points to, allocating it if v is nil. If v is not a pointer, it returns v.
func allocate(v reflect.Value) reflect.Value {
	if v.Kind() != reflect.Pointer {
		return v
	}
	if v.IsNil() {
		v.Set(reflect.New(v.Type().Elem()))
	}
	return v.Elem()
}
