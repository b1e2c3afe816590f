package parse

import (
	"fmt"
	"math/big"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
)

// Limits on a job file. Exceeding one ends the parse at once, with a problem that names the limit.
const (
	MaxFileSize = 2 << 20  // a job file, a variable file or one that file() reads, as UTF-8
	MaxTokens   = 200_000  // identifiers, punctuation and heredoc lines in one file
	MaxNesting  = 200      // open brackets and pending operators, the depth of a value, or a chain of locals
	MaxBlocks   = 20_000   // blocks after dynamic ones are expanded
	MaxWork     = 64 << 20 // bytes of all values computed, intermediate ones included
	MaxProblems = 100
)

const (
	valueCost   = 64 // what each value counts towards MaxWork, besides its text
	maxDigits   = 340
	maxExponent = 1100 // binary; a little beyond float64. Time and memory grow with a number's digits.
)

// budget counts what a parse has used.
type budget struct {
	work, blocks int
	last         hcl.Range // where the last charge was made; used as the position of a function call
	exceeded     *Problem
}

// check unwinds the parse if a limit was passed. It is called again after library code, which may recover a panic.
func (b *budget) check() {
	if b.exceeded != nil {
		panic(b.exceeded)
	}
}

// abort ends the parse with a problem, by panicking.
func (p *parser) abort(at hcl.Range, format string, args ...any) {
	if p.budget.exceeded == nil {
		p.budget.exceeded = new(p.problemAt(at, fmt.Sprintf(format, args...)))
	}
	p.budget.check()
}

func (p *parser) charge(at hcl.Range, cost int) {
	p.budget.check()
	if cost > MaxWork-p.budget.work {
		p.abort(at, "the job's expressions compute more than the limit of %d MiB; make its loops and values smaller", MaxWork>>20)
	}
	p.budget.work += cost
	p.budget.last = at
}

func (p *parser) countBlock(at hcl.Range) {
	if p.budget.blocks++; p.budget.blocks > MaxBlocks {
		p.abort(at, "the job has more than the limit of %d blocks, with dynamic ones expanded; split it", MaxBlocks)
	}
}

func (p *parser) checkDepth(at hcl.Range, depth int) {
	if depth > MaxNesting {
		p.abort(at, "nested deeper than the limit of %d levels", MaxNesting)
	}
}

// chargeValue charges for a whole value, shared parts as often as they occur.
func (p *parser) chargeValue(at hcl.Range, v cty.Value, depth int) {
	p.checkDepth(at, depth)
	p.charge(at, valueCost)
	switch t := v.Type(); {
	case !v.IsKnown() || v.IsNull():
	case t == cty.String:
		p.charge(at, len(v.AsString()))
	case t == cty.Number:
		p.checkNumber(at, v.AsBigFloat())
	case v.CanIterateElements():
		p.charge(at, v.LengthInt()*v.LengthInt()/8) // cty compares every pair of elements when it converts them
		for key, element := range v.Elements() {
			if key.Type() == cty.String {
				p.chargeValue(at, key, depth)
			}
			p.chargeValue(at, element, depth+1)
		}
	}
}

func (p *parser) checkNumber(at hcl.Range, n *big.Float) {
	if n.IsInf() { // it would become the text "+Inf"
		p.abort(at, "a number is infinite or too large")
	}
	if exp := n.MantExp(nil); exp > maxExponent || exp < -maxExponent {
		p.abortOnNumber(at)
	}
}

func (p *parser) abortOnNumber(at hcl.Range) {
	p.abort(at, "a number is beyond the limit of about 300 digits")
}

// checkNumericString applies the limit on numbers to a string that may be read as one.
func (p *parser) checkNumericString(at hcl.Range, v cty.Value) {
	if v.Type() != cty.String || !v.IsKnown() {
		return
	}
	if digits := strings.TrimLeft(asText(v), "+-"); len(digits) > maxDigits {
		if strings.Trim(digits[:maxDigits], "0123456789.") == "" {
			p.abortOnNumber(at)
		}
	}
	if n, err := convert.Convert(v, cty.Number); err == nil {
		p.chargeValue(at, n, 0)
	}
}
