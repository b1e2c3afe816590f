package parse

import (
	"bytes"
	"maps"
	"slices"
	"strconv"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"github.com/troupe/troupe/internal/text/suggest"
)

// eval returns an expression's value, or false. An unknown value comes from a variable or local whose problem is
// already recorded, so it adds no further problem.
func (p *parser) eval(expr hclsyntax.Expression, scope *hcl.EvalContext) (cty.Value, bool) {
	if !p.prepared[expr] {
		p.prepared[expr] = true
		p.keepRuntimeReferences(expr, scope)
		_ = hclsyntax.Walk(expr, meter{p})
	}
	p.charge(expr.Range(), sourceSize(expr))
	v, diags := expr.Value(scope)
	if !p.addDiagnostics(p.withSuggestions(diags)) {
		p.charge(expr.Range(), len(diags)*diagnosticCost)
		return cty.DynamicVal, false
	}
	p.chargeValue(expr.Range(), v, 0)
	if !v.IsWhollyKnown() {
		if !p.failed {
			p.errorf(expr.Range(), "the value cannot be determined")
		}
		return cty.DynamicVal, false
	}
	return v, true
}

// withSuggestions rewords the library's errors for an unknown function, var.NAME or local.NAME.
func (p *parser) withSuggestions(diags hcl.Diagnostics) hcl.Diagnostics {
	diags = diags[:min(len(diags), MaxProblems)]
	for _, d := range diags {
		if call, ok := hcl.DiagnosticExtra[hclsyntax.FunctionCallUnknownDiagExtra](d); ok {
			name := call.CalledFunctionNamespace() + call.CalledFunctionName()
			d.Summary, d.Detail = "unknown function "+strconv.Quote(name)+suggest.Hint(name, slices.Collect(maps.Keys(p.root.Functions))), ""
		}
		ref, ok := d.Expression.(*hclsyntax.ScopeTraversalExpr)
		if !ok {
			continue
		}
		root, name := ref.Traversal.RootName(), firstAttribute(ref.Traversal)
		all, _ := lookupVariable(d.EvalContext, root)
		if (root == "var" || root == "local") && name != "" && all.Type().IsObjectType() && !all.Type().HasAttribute(name) {
			known := slices.Collect(maps.Keys(all.Type().AttributeTypes()))
			p.charge(ref.Range(), len(known)*valueCost)
			d.Summary, d.Detail = root+"."+name+" is not declared"+suggest.Hint(name, known), ""
		}
	}
	return diags
}

// firstAttribute returns b for a.b and for a["b"].
func firstAttribute(t hcl.Traversal) string {
	if len(t) > 1 {
		switch step := t[1].(type) {
		case hcl.TraverseAttr:
			return step.Name
		case hcl.TraverseIndex:
			if step.Key.Type() == cty.String && !step.Key.IsNull() {
				return step.Key.AsString()
			}
		}
	}
	return ""
}

func lookupVariable(scope *hcl.EvalContext, name string) (cty.Value, bool) {
	for ; scope != nil; scope = scope.Parent() {
		if v, ok := scope.Variables[name]; ok {
			return v, true
		}
	}
	return cty.DynamicVal, false
}

// keepRuntimeReferences makes each reference that is not in scope, such as ${NOMAD_PORT_http}, evaluate to its own
// text. It is replaced by a variable whose name and value are that text, which no identifier can shadow.
func (p *parser) keepRuntimeReferences(expr hclsyntax.Expression, scope *hcl.EvalContext) {
	free := map[hcl.Range]bool{}
	for _, ref := range expr.Variables() {
		if _, ok := lookupVariable(scope, ref.RootName()); !ok && ref.RootName() != "var" && ref.RootName() != "local" {
			free[ref.SourceRange()] = true
		}
	}
	if len(free) == 0 {
		return
	}
	_ = hclsyntax.VisitAll(expr, func(node hclsyntax.Node) hcl.Diagnostics {
		switch node := node.(type) {
		case *hclsyntax.ObjectConsKeyExpr:
			// An unquoted a.b as a key must remain an error.
			if ref, ok := node.Wrapped.(*hclsyntax.ScopeTraversalExpr); ok {
				delete(free, ref.Traversal.SourceRange())
			}
		case *hclsyntax.FunctionCallExpr:
			// The second argument of convert is a type, whose words are not references.
			if node.Name == "convert" && len(node.Args) == 2 {
				for _, ref := range node.Args[1].Variables() {
					delete(free, ref.SourceRange())
				}
			}
		case *hclsyntax.ScopeTraversalExpr:
			if at := node.Traversal.SourceRange(); free[at] {
				text := referenceText(p.sources[at.Filename], at)
				p.root.Variables[text] = cty.StringVal(text)
				node.Traversal = hcl.Traversal{hcl.TraverseRoot{Name: text, SrcRange: at}}
			}
		}
		return nil
	})
}

// referenceText returns the reference wrapped in ${ and }. Like Nomad, it keeps the spaces inside the braces.
func referenceText(src []byte, at hcl.Range) string {
	before := bytes.TrimRight(src[:at.Start.Byte], " ")
	after := bytes.TrimLeft(src[at.End.Byte:], " ")
	if bytes.HasSuffix(before, []byte("${")) && bytes.HasPrefix(after, []byte("}")) {
		return string(src[len(before)-2 : len(src)-len(after)+1])
	}
	return "${" + string(at.SliceBytes(src)) + "}"
}

// meter makes every part of an expression that can repeat, copy or multiply a value charge the budget.
// It rewrites a node on leaving it, when its children have been visited.
type meter struct{ p *parser }

func (meter) Enter(hclsyntax.Node) hcl.Diagnostics { return nil }

func (m meter) Exit(node hclsyntax.Node) hcl.Diagnostics {
	switch node := node.(type) {
	case *hclsyntax.ForExpr:
		m.wrap(&node.CollExpr, &node.KeyExpr, &node.ValExpr, &node.CondExpr)
	case *hclsyntax.TemplateExpr:
		for i := range node.Parts {
			m.wrap(&node.Parts[i])
		}
	case *hclsyntax.FunctionCallExpr:
		for i := range node.Args {
			m.wrap(&node.Args[i])
		}
	case *hclsyntax.ConditionalExpr:
		m.wrap(&node.TrueResult, &node.FalseResult)
	case *hclsyntax.SplatExpr:
		m.wrap(&node.Source)
	case *hclsyntax.IndexExpr:
		m.wrap(&node.Key)
	case *hclsyntax.ObjectConsExpr:
		for i := range node.Items {
			m.wrap(&node.Items[i].KeyExpr)
		}
	case *hclsyntax.BinaryOpExpr:
		numeric := node.Op.Impl.Params()[0].Type == cty.Number
		node.LHS, node.RHS = &metered{node.LHS, m.p, numeric}, &metered{node.RHS, m.p, numeric}
	}
	return nil
}

func (m meter) wrap(exprs ...*hclsyntax.Expression) {
	for _, expr := range exprs {
		if *expr != nil {
			*expr = &metered{Expression: *expr, p: m.p}
		}
	}
}

// metered is an expression that charges the budget for its value each time it is evaluated.
type metered struct {
	hclsyntax.Expression
	p       *parser
	numeric bool // a string will be read as a number
}

// UnwrapExpression lets HCL read a type expression, which it does not evaluate.
func (m *metered) UnwrapExpression() hcl.Expression { return m.Expression }

func (m *metered) Value(scope *hcl.EvalContext) (cty.Value, hcl.Diagnostics) {
	v, diags := m.Expression.Value(scope)
	m.p.chargeValue(m.Range(), v, 0)
	m.p.charge(m.Range(), sourceSize(m)+len(diags)*diagnosticCost)
	if m.numeric {
		m.p.checkNumericString(m.Range(), v)
	}
	return v, diags
}

// sourceSize estimates the time that one evaluation takes, which can be long even if the result is small.
func sourceSize(expr hcl.Expression) int { return expr.Range().End.Byte - expr.Range().Start.Byte }

// diagnosticCost is about the size of one hcl.Diagnostic. A failing loop makes one for each iteration.
const diagnosticCost = 1024
