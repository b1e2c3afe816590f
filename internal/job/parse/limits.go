package parse

import (
	"fmt"
	"math/big"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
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
	valueCost   = 64 // what each value counts towards MaxWork, besides its text
	maxDigits   = 340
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
		p.spend(at, v.LengthInt()*v.LengthInt()/8) // cty compares every pair of elements when it converts them
		for key, element := range v.Elements() {
			if key.Type() == cty.String {
				p.spendOn(at, key, depth)
			}
			p.spendOn(at, element, depth+1)
		}
	}
}

func (p *parser) checkNumber(at hcl.Range, n *big.Float) {
	if n.IsInf() { // it would become the text "+Inf"
		p.refuse(at, "a number is infinite or too large")
	}
	if exp := n.MantExp(nil); exp > maxExponent || exp < -maxExponent {
		p.refuseNumber(at)
	}
}

func (p *parser) refuseNumber(at hcl.Range) {
	p.refuse(at, "a number is beyond the limit of about 300 digits")
}

// checkNumeral applies the limit on numbers to a string that may be read as one.
func (p *parser) checkNumeral(at hcl.Range, v cty.Value) {
	if v.Type() != cty.String || !v.IsKnown() {
		return
	}
	if digits := strings.TrimLeft(asText(v), "+-"); len(digits) > maxDigits {
		if strings.Trim(digits[:maxDigits], "0123456789.") == "" {
			p.refuseNumber(at)
		}
	}
	if n, err := convert.Convert(v, cty.Number); err == nil {
		p.spendOn(at, n, 0)
	}
}
