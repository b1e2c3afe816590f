package parse

import (
	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

// addSource keeps a text, and bounds the recursion and time of HCL's parser and evaluator, which have no limits of their own.
func (p *parser) addSource(name string, src []byte) {
	p.sources[name] = src
	tokens := p.lex(name, src)
	var shape nesting
	for i, token := range tokens {
		shape.read(tokens, i)
		p.checkDepth(token.Range, shape.depth())
		if token.Type == hclsyntax.TokenNumberLit && len(token.Bytes) > maxDigits {
			p.abortOnNumber(token.Range)
		}
	}
	p.checkStringSizes(tokens)
}

// lex tokenizes ever longer prefixes of src, because HCL's lexer cannot stop at a limit and a token takes 100 bytes.
func (p *parser) lex(name string, src []byte) hclsyntax.Tokens {
	for end := MaxTokens; ; end += MaxTokens {
		tokens, _ := hclsyntax.LexConfig(src[:min(end, len(src))], name, hcl.InitialPos) // the parser reports these errors again
		if len(tokens) > MaxTokens {
			p.abort(tokens[MaxTokens].Range, "the file has more than the limit of %d tokens; move long text to a file()", MaxTokens)
		}
		if end >= len(src) {
			return tokens
		}
	}
}

// maxJoining is the most bytes that HCL may copy to concatenate the pieces of a file's strings. It copies all the
// text so far for each line of a heredoc, so this allows one of about 12,000 lines of 100 bytes.
const maxJoining = 8 << 30

func (p *parser) checkStringSizes(tokens hclsyntax.Tokens) {
	const pieceSize = 16 // the list of pieces is copied too
	sizes, copied := []int64{0}, int64(0)
	for _, token := range tokens {
		last := len(sizes) - 1
		switch token.Type {
		case hclsyntax.TokenOQuote, hclsyntax.TokenOHeredoc:
			sizes = append(sizes, 0)
		case hclsyntax.TokenCQuote, hclsyntax.TokenCHeredoc:
			sizes = sizes[:max(last, 1)]
		case hclsyntax.TokenQuotedLit, hclsyntax.TokenStringLit:
			sizes[last] += int64(len(token.Bytes)) + pieceSize
			if copied += sizes[last]; copied > maxJoining {
				p.abort(token.Range, "this text passes the limit of about 12,000 full lines; move it to a file, and read that with file()")
			}
		default:
		}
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
