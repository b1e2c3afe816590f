package parse

import (
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"github.com/troupe/troupe/internal/text/suggest"
)

// block is a block from the file or from a dynamic block, with the scope of its expressions.
type block struct {
	kind   string
	parent string // the kind of the block around it
	labels []string
	body   *hclsyntax.Body
	scope  *hcl.EvalContext
	at     hcl.Range
}

func newBlock(b *hclsyntax.Block, scope *hcl.EvalContext) block {
	return block{kind: b.Type, labels: b.Labels, body: b.Body, scope: scope, at: b.DefRange()}
}

// children returns the blocks in b, with dynamic ones expanded.
func (p *parser) children(b block) []block {
	var list []block
	for _, child := range b.body.Blocks {
		p.countBlock(child.DefRange())
		if child.Type == "dynamic" {
			expanded := p.expand(child, b.scope)
			if list = append(list, expanded...); len(expanded) == 0 && p.failed {
				p.markUnread(b, child.DefRange())
			}
		} else {
			list = append(list, newBlock(child, b.scope))
		}
	}
	return list
}

func (p *parser) expand(dynamic *hclsyntax.Block, scope *hcl.EvalContext) []block {
	at, attrs := dynamic.DefRange(), dynamic.Body.Attributes
	if !p.checkLabels("dynamic", dynamic.Labels, 1, at) ||
		!p.checkNames(dynamic.Body, []string{"for_each", "iterator", "labels"}, []string{"content"}) {
		return nil
	}
	if attrs["for_each"] == nil || len(dynamic.Body.Blocks) != 1 {
		p.errorf(at, "a dynamic block needs for_each and one content block")
		return nil
	}
	kind, iterator := dynamic.Labels[0], dynamic.Labels[0]
	if attr := attrs["iterator"]; attr != nil {
		if iterator = hcl.ExprAsKeyword(attr.Expr); iterator == "" {
			p.errorf(attr.SrcRange, "iterator must be a single name, without quotes")
			return nil
		}
	}
	items, ok := p.eval(attrs["for_each"].Expr, scope)
	if !ok {
		return nil
	}
	if items.IsNull() || !items.CanIterateElements() {
		p.errorf(attrs["for_each"].SrcRange, "for_each must be a list, a map or a set")
		return nil
	}
	var list []block
	for key, value := range items.Elements() {
		p.countBlock(at)
		b := block{kind: kind, body: dynamic.Body.Blocks[0].Body, scope: scope.NewChild(), at: at}
		b.scope.Variables = map[string]cty.Value{iterator: cty.ObjectVal(map[string]cty.Value{"key": key, "value": value})}
		if attrs["labels"] == nil || p.decodeAttribute(attrs["labels"], b.scope, &b.labels) {
			list = append(list, b)
		}
	}
	return list
}

func (p *parser) checkLabels(kind string, labels []string, want int, at hcl.Range) bool {
	switch {
	case len(labels) == want:
		return true
	case want == 0:
		p.errorf(at, "a %s block takes no label here", kind)
	default:
		p.errorf(at, `a %s block needs exactly one label, as in %[1]s "name" { ... }`, kind)
	}
	return false
}

// checkNames reports the keys and blocks of body that are not among those given.
func (p *parser) checkNames(body *hclsyntax.Body, keys, blocks []string) bool {
	ok := true
	for _, attr := range attributes(body) {
		if !slices.Contains(keys, attr.Name) {
			p.unknownKey(attr, keys, blocks, nil)
			ok = false
		}
	}
	for _, b := range body.Blocks {
		if !slices.Contains(blocks, b.Type) {
			p.unknownBlock(b.Type, b.DefRange(), keys, blocks, nil)
			ok = false
		}
	}
	return ok
}

func (p *parser) unknownKey(attr *hclsyntax.Attribute, keys, blocks, homes []string) {
	if slices.Contains(blocks, attr.Name) {
		p.errorf(attr.NameRange, "%s is a block; write %[1]s { ... } without the =", attr.Name)
		return
	}
	p.errorf(attr.NameRange, "unknown key %q%s", attr.Name, advice(attr.Name, slices.Concat(keys, blocks), homes))
}

func (p *parser) unknownBlock(kind string, at hcl.Range, keys, blocks, homes []string) {
	if slices.Contains(keys, kind) {
		p.errorf(at, "%s is not a block; write %[1]s = ...", kind)
		return
	}
	p.errorf(at, "unknown block %q%s", kind, advice(kind, slices.Concat(keys, blocks), homes))
}

// advice ends the error about an unknown name: with a near one of this block, or else with the blocks that have it.
func advice(name string, known, homes []string) string {
	const most = 4
	if hint := suggest.Hint(name, known); hint != "" || len(homes) == 0 || len(homes) > most {
		return hint
	}
	return "; it belongs in the block " + strings.Join(homes, " or ")
}

// onlyAttributes returns the attributes of a body that may hold no block.
func (p *parser) onlyAttributes(body *hclsyntax.Body) []*hclsyntax.Attribute {
	for _, b := range body.Blocks {
		p.errorf(b.DefRange(), "no block is allowed here; write %s = ...", b.Type)
	}
	return attributes(body)
}
