package jobparse

import (
	"fmt"
	"math/big"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

// Limits on a job file. Past one, the parse ends at once with a problem that names it.
const (
	MaxFileSize = 2 << 20  // a job file, a variable file or one that file() reads, as UTF-8
	MaxTokens   = 200_000  // words, signs and heredoc lines in one file
	MaxNesting  = 200      // open brackets and pending operators, the depth of a value, or a chain of locals
	MaxBlocks   = 20_000   // blocks after dynamic ones are expanded
	MaxWork     = 64 << 20 // bytes of all values computed, intermediate ones included
	MaxProblems = 100
)

const (
	valueCost   = 64   // what each value counts towards MaxWork, besides its text
	maxExponent = 1100 // binary; beyond float64, and a number takes time and memory by its digits
)

// budget counts what a parse has used.
type budget struct {
	work, blocks int
	last         hcl.Range // what was paid for last, which places a function call
	exceeded     *Problem
}

// check unwinds the parse if a limit was passed. It is called again after library code, which may recover a panic.
func (b *budget) check() {
	if b.exceeded != nil {
		panic(b.exceeded)
	}
}

// refuse ends the parse.
func (p *parser) refuse(at hcl.Range, format string, args ...any) {
	if p.budget.exceeded == nil {
		p.budget.exceeded = new(p.problemAt(at, fmt.Sprintf(format, args...)))
	}
	p.budget.check()
}

func (p *parser) spend(at hcl.Range, cost int) {
	p.budget.check()
	if cost > MaxWork-p.budget.work {
		p.refuse(at, "the job's expressions compute more than the limit of %d MiB; make its loops and values smaller", MaxWork>>20)
	}
	p.budget.work += cost
	p.budget.last = at
}

func (p *parser) countBlock(at hcl.Range) {
	if p.budget.blocks++; p.budget.blocks > MaxBlocks {
		p.refuse(at, "the job has more than the limit of %d blocks, with dynamic ones expanded; split it", MaxBlocks)
	}
}

func (p *parser) checkDepth(at hcl.Range, depth int) {
	if depth > MaxNesting {
		p.refuse(at, "nested deeper than the limit of %d levels", MaxNesting)
	}
}

// spendOn charges for a whole value, shared parts as often as they occur.
func (p *parser) spendOn(at hcl.Range, v cty.Value, depth int) {
	p.checkDepth(at, depth)
	p.spend(at, valueCost)
	switch t := v.Type(); {
	case !v.IsKnown() || v.IsNull():
	case t == cty.String:
		p.spend(at, len(v.AsString()))
	case t == cty.Number:
		p.checkNumber(at, v.AsBigFloat())
	case v.CanIterateElements():
		for key, element := range v.Elements() {
			if key.Type() == cty.String {
				p.spendOn(at, key, depth)
			}
			p.spendOn(at, element, depth+1)
		}
	}
}

func (p *parser) checkNumber(at hcl.Range, n *big.Float) {
	if exp := n.MantExp(nil); exp > maxExponent || exp < -maxExponent {
		p.refuse(at, "a number is beyond the limit of about 300 digits")
	}
}

// checkShape bounds the recursion of the library's parser and evaluator, which have no bound of their own.
func (p *parser) checkShape(name string, src []byte) {
	tokens, _ := hclsyntax.LexConfig(src, name, hcl.InitialPos) // the parser reports these errors again
	if len(tokens) > MaxTokens {
		p.refuse(tokens[MaxTokens].Range, "the file has more than the limit of %d tokens; move long text to a file()", MaxTokens)
	}
	var shape nesting
	for i, token := range tokens {
		shape.read(tokens, i)
		p.checkDepth(token.Range, shape.depth())
	}
}

// nesting follows a token stream and gives an upper bound on the depth of its syntax tree.
type nesting struct {
	open       []bracket
	top        bracket
	operators  int // in top and in all of open
	directives int // open %{if} and %{for}
}

type bracket struct {
	closer    hclsyntax.TokenType
	multiline bool // a newline does not end an expression here
	operators int  // in the current expression
}

var closers = map[hclsyntax.TokenType]hclsyntax.TokenType{
	hclsyntax.TokenOBrace:          hclsyntax.TokenCBrace,
	hclsyntax.TokenOBrack:          hclsyntax.TokenCBrack,
	hclsyntax.TokenOParen:          hclsyntax.TokenCParen,
	hclsyntax.TokenTemplateInterp:  hclsyntax.TokenTemplateSeqEnd,
	hclsyntax.TokenTemplateControl: hclsyntax.TokenTemplateSeqEnd,
}

func (n *nesting) depth() int { return len(n.open) + n.operators + n.directives }

func (n *nesting) read(tokens hclsyntax.Tokens, i int) {
	switch kind := tokens[i].Type; kind {
	case hclsyntax.TokenOBrace, hclsyntax.TokenOBrack, hclsyntax.TokenOParen, hclsyntax.TokenTemplateInterp, hclsyntax.TokenTemplateControl:
		word := nextWord(tokens[i+1:])
		if kind == hclsyntax.TokenOBrack {
			n.operator() // indexes and splats chain as operators do
		}
		if kind == hclsyntax.TokenTemplateControl {
			n.directive(word)
		}
		n.open = append(n.open, n.top)
		n.top = bracket{closer: closers[kind], multiline: kind != hclsyntax.TokenOBrace || word == "for"}
	case n.top.closer:
		n.endExpression()
		n.top, n.open = n.open[len(n.open)-1], n.open[:len(n.open)-1]
	case hclsyntax.TokenComma:
		n.endExpression()
	case hclsyntax.TokenNewline, hclsyntax.TokenComment:
		if text := tokens[i].Bytes; !n.top.multiline && text[len(text)-1] == '\n' {
			n.endExpression()
		}
	case hclsyntax.TokenBang, hclsyntax.TokenMinus, hclsyntax.TokenPlus, hclsyntax.TokenStar, hclsyntax.TokenSlash,
		hclsyntax.TokenPercent, hclsyntax.TokenQuestion, hclsyntax.TokenAnd, hclsyntax.TokenOr, hclsyntax.TokenEqualOp,
		hclsyntax.TokenNotEqual, hclsyntax.TokenLessThan, hclsyntax.TokenLessThanEq, hclsyntax.TokenGreaterThan,
		hclsyntax.TokenGreaterThanEq:
		n.operator()
	default:
	}
}

func (n *nesting) operator() {
	n.top.operators++
	n.operators++
}

func (n *nesting) endExpression() {
	n.operators -= n.top.operators
	n.top.operators = 0
}

func (n *nesting) directive(word string) {
	switch word {
	case "if", "for":
		n.directives++
	case "endif", "endfor":
		n.directives = max(n.directives-1, 0)
	}
}

func nextWord(tokens hclsyntax.Tokens) string {
	for _, token := range tokens {
		if token.Type == hclsyntax.TokenIdent {
			return string(token.Bytes)
		}
		if token.Type != hclsyntax.TokenNewline && token.Type != hclsyntax.TokenComment {
			break
		}
	}
	return ""
}
