package parse

import (
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/ext/typeexpr"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	hcljson "github.com/hashicorp/hcl/v2/json"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"

	"github.com/troupe/troupe/internal/text"
	"github.com/troupe/troupe/internal/text/suggest"
)

const envPrefix = "NOMAD_VAR_"

// variable is an input variable. Its value is unknown after a problem with it.
type variable struct {
	name     string
	at       hcl.Range
	kind     cty.Type
	defaults *typeexpr.Defaults // of optional attributes
	value    cty.Value
	set      bool
	rules    []*hclsyntax.Block
}

type variables map[string]*variable

// inputVariables returns the value of var. In rising precedence, a value comes from the default, the
// environment, the variable files in order, and the flags in order.
func (p *parser) inputVariables(body *hclsyntax.Body) cty.Value {
	vars := variables{}
	for _, block := range body.Blocks {
		switch {
		case block.Type == "variable" && p.checkLabels(block.Type, block.Labels, 1, block.DefRange()):
			p.declareVariable(vars, block)
		case block.Type == "variables" && p.checkLabels(block.Type, block.Labels, 0, block.DefRange()):
			for _, attr := range p.onlyAttributes(block.Body) {
				p.setDefault(p.declare(vars, attr.Name, attr.NameRange), attr.Expr)
			}
		}
	}
	p.assignInputs(vars)

	values := map[string]cty.Value{}
	for _, name := range slices.Sorted(maps.Keys(vars)) {
		v := vars[name]
		if !v.set {
			p.errorf(v.at, "variable %q has no value; give it a default, or set it with --var, --var-file or %s%s", name, envPrefix, name)
		}
		values[name] = v.value
	}
	all := cty.ObjectVal(values)
	scope := p.root.NewChild()
	scope.Variables = map[string]cty.Value{"var": all}
	for _, name := range slices.Sorted(maps.Keys(vars)) {
		for _, rule := range vars[name].rules {
			p.validateVariable(name, rule, scope)
		}
	}
	return all
}

func (p *parser) declare(vars variables, name string, at hcl.Range) *variable {
	if first := vars[name]; first != nil {
		p.errorf(at, "variable %q is already declared on line %d", name, first.at.Start.Line)
	}
	if !hclsyntax.ValidIdentifier(name) {
		p.errorf(at, "variable name %q must start with a letter and hold only letters, digits, _ and -", name)
	}
	vars[name] = &variable{name: name, at: at, kind: cty.NilType, value: cty.DynamicVal}
	return vars[name]
}

func (p *parser) declareVariable(vars variables, block *hclsyntax.Block) {
	v := p.declare(vars, block.Labels[0], block.DefRange())
	p.checkNames(block.Body, []string{"type", "default", "description"}, []string{"validation"})
	if attr := block.Body.Attributes["type"]; attr != nil {
		_ = hclsyntax.Walk(attr.Expr, meter{p}) // the defaults of optional attributes are evaluated
		var diags hcl.Diagnostics
		v.kind, v.defaults, diags = typeexpr.TypeConstraintWithDefaults(attr.Expr)
		p.addDiagnostics(diags)
	}
	if attr := block.Body.Attributes["default"]; attr != nil {
		p.setDefault(v, attr.Expr)
	}
	for _, rule := range block.Body.Blocks {
		if rule.Type == "validation" {
			v.rules = append(v.rules, rule)
		}
	}
}

// setDefault also infers a missing type from a primitive default, so that --var n=2 is a number if the default is 1.
func (p *parser) setDefault(v *variable, expr hclsyntax.Expression) {
	value, _ := p.eval(expr, p.root)
	if v.kind == cty.NilType && value.Type().IsPrimitiveType() {
		v.kind = value.Type()
	}
	p.assign(v, value, expr.Range())
}

func (p *parser) assign(v *variable, value cty.Value, at hcl.Range) {
	v.set, v.value = true, value
	if v.kind == cty.NilType {
		return
	}
	if v.defaults != nil {
		value = v.defaults.Apply(value)
	}
	converted, err := convert.Convert(value, v.kind)
	if err != nil {
		p.errorf(at, "variable %q is of type %s: %v", v.name, typeexpr.TypeString(v.kind), err)
		converted = cty.DynamicVal
	}
	p.chargeValue(at, converted, 0)
	v.value = converted
}

func (p *parser) assignInputs(vars variables) {
	for _, entry := range p.options.Environ {
		key, text, _ := strings.Cut(entry, "=")
		// The environment is shared between jobs, so an undeclared variable in it is not an error.
		if name, ok := strings.CutPrefix(key, envPrefix); ok && vars[name] != nil {
			p.assignText(vars[name], text, key)
		}
	}
	for _, path := range p.options.VarFiles {
		src, err := text.ReadFile(path, MaxFileSize)
		p.assignFile(vars, path, src, err)
	}
	if p.options.VarText != "" {
		src, err := text.Decode([]byte(p.options.VarText), MaxFileSize)
		p.assignFile(vars, "<variables>", src, err)
	}
	for _, flag := range p.options.Vars {
		name, text, ok := strings.Cut(flag, "=")
		if !ok {
			p.errorf(hcl.Range{}, "--var %s has no value; write NAME=VALUE", name)
		} else if v := p.declared(vars, name, hcl.Range{}); v != nil {
			p.assignText(v, text, "--var "+name)
		}
	}
}

func (p *parser) declared(vars variables, name string, at hcl.Range) *variable {
	if vars[name] == nil {
		p.errorf(at, "variable %q is given a value, but the job does not declare it%s", name, suggest.Hint(name, slices.Collect(maps.Keys(vars))))
	}
	return vars[name]
}

// assignText takes text literally for a primitive type, and as an HCL expression for a collection.
func (p *parser) assignText(v *variable, text, origin string) {
	at := hcl.Range{Filename: origin}
	kind := v.kind
	if kind == cty.NilType {
		kind = v.value.Type()
	}
	if kind.IsPrimitiveType() || v.kind == cty.NilType && kind == cty.DynamicPseudoType {
		p.assign(v, cty.StringVal(text), at)
		return
	}
	src := []byte(text)
	p.addSource(origin, src)
	value := cty.DynamicVal
	if expr, diags := hclsyntax.ParseExpression(src, origin, hcl.InitialPos); p.addDiagnostics(diags) {
		value, _ = p.eval(expr, p.root)
	}
	p.assign(v, value, at)
}

func (p *parser) assignFile(vars variables, name string, src []byte, readErr error) {
	if readErr != nil {
		p.add(unreadable(name, readErr))
		return
	}
	if isJSON(src) {
		p.assignJSON(vars, name, src)
		return
	}
	body := p.parseHCL(name, src)
	if body == nil {
		return
	}
	for _, attr := range p.onlyAttributes(body) {
		if v := p.declared(vars, attr.Name, attr.NameRange); v != nil {
			value, _ := p.eval(attr.Expr, p.root)
			p.assign(v, value, attr.Expr.Range())
		}
	}
}

func (p *parser) assignJSON(vars variables, name string, src []byte) {
	if _, ok := p.jsonObject(name, src); !ok { // its syntax errors are clearer than HCL's
		return
	}
	file, diags := hcljson.Parse(src, name)
	if !p.addDiagnostics(diags) {
		return
	}
	attrs, diags := file.Body.JustAttributes()
	p.addDiagnostics(diags)
	for _, key := range slices.Sorted(maps.Keys(attrs)) {
		if v := p.declared(vars, key, attrs[key].NameRange); v != nil {
			value, diags := attrs[key].Expr.Value(nil) // without a scope, strings are plain text
			p.addDiagnostics(diags)
			p.chargeValue(attrs[key].Range, value, 0)
			p.assign(v, value, attrs[key].Range)
		}
	}
}

func (p *parser) validateVariable(name string, rule *hclsyntax.Block, scope *hcl.EvalContext) {
	p.checkNames(rule.Body, []string{"condition", "error_message"}, nil)
	condition, message := rule.Body.Attributes["condition"], rule.Body.Attributes["error_message"]
	if condition == nil || message == nil {
		p.errorf(rule.DefRange(), "a validation block needs condition and error_message")
		return
	}
	holds, text := true, ""
	if p.decodeAttribute(condition, scope, &holds); !holds {
		p.decodeAttribute(message, scope, &text)
		p.errorf(condition.SrcRange, "variable %q has an invalid value: %s", name, text)
	}
}
