package parse

import (
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"github.com/troupe/troupe/internal/text/suggest"
)

// locals resolves local values, each after those that it refers to.
type locals struct {
	p        *parser
	scope    *hcl.EvalContext
	names    []string
	declared map[string]*hclsyntax.Attribute
	values   map[string]cty.Value
	pending  []string
}

// localValues returns the value of local.
func (p *parser) localValues(body *hclsyntax.Body, scope *hcl.EvalContext) cty.Value {
	l := locals{p: p, scope: scope, declared: map[string]*hclsyntax.Attribute{}, values: map[string]cty.Value{}}
	for _, block := range body.Blocks {
		if block.Type != "locals" || !p.checkLabels(block.Type, block.Labels, 0, block.DefRange()) {
			continue
		}
		for _, attr := range p.onlyAttributes(block.Body) {
			if first := l.declared[attr.Name]; first != nil {
				p.errorf(attr.NameRange, "local.%s is already declared on line %d", attr.Name, first.NameRange.Start.Line)
				continue
			}
			l.declared[attr.Name] = attr
			l.names = append(l.names, attr.Name)
		}
	}
	for _, name := range l.names {
		l.resolve(name)
	}
	return cty.ObjectVal(l.values)
}

func (l *locals) resolve(name string) cty.Value {
	if value, ok := l.values[name]; ok {
		return value
	}
	attr := l.declared[name]
	if i := slices.Index(l.pending, name); i >= 0 {
		l.p.errorf(attr.NameRange, "local.%s depends on itself: %s -> %s", name, strings.Join(l.pending[i:], " -> "), name)
		return cty.DynamicVal
	}
	l.pending = append(l.pending, name)
	l.p.checkDepth(attr.NameRange, len(l.pending))
	used := map[string]cty.Value{}
	for _, ref := range attr.Expr.Variables() {
		switch other := firstAttribute(ref); {
		case ref.RootName() != "local":
		case other == "":
			l.p.errorf(ref.SourceRange(), "a local value must refer to another by name, as in local.NAME")
		case l.declared[other] == nil:
			l.p.errorf(ref.SourceRange(), "local.%s is not declared%s", other, suggest.Hint(other, l.names))
			used[other] = cty.DynamicVal
		default:
			used[other] = l.resolve(other)
		}
	}
	l.pending = l.pending[:len(l.pending)-1]

	scope := l.scope.NewChild()
	scope.Variables = map[string]cty.Value{"local": cty.ObjectVal(used)}
	l.values[name], _ = l.p.eval(attr.Expr, scope)
	return l.values[name]
}
