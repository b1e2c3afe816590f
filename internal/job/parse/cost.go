package parse

import (
	"math"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2"
	yaml "github.com/zclconf/go-cty-yaml"
	"github.com/zclconf/go-cty/cty"
)

// chargeCall charges the budget for functions whose result or running time can far exceed the size of their arguments.
func (p *parser) chargeCall(name string, args []cty.Value) {
	at := p.budget.last
	for _, arg := range args {
		if !arg.IsWhollyKnown() {
			return
		}
		if arg.Type() == cty.Number {
			p.chargeValue(at, arg, 0) // it may have been a string until the call
		}
	}
	var cost float64
	switch name {
	case "bcrypt":
		rounds := 10.0
		if len(args) > 1 {
			rounds = max(rounds, number(args[1]))
		}
		cost = math.Exp2(rounds) * 2048
	case "csvdecode":
		header, _, _ := strings.Cut(strings.TrimLeft(asText(args[0]), "\r\n"), "\n")
		cost = count(args[0], "\n")*float64(len(header)) + count(args[0], ",")*valueCost
	case "distinct":
		cost = length(args[0]) * length(args[0]) * 8
	case "format", "formatlist":
		cost = p.formatCost(at, args)
	case "indent":
		cost = number(args[0]) * (1 + count(args[1], "\n"))
	case "join":
		for _, list := range args[1:] {
			cost += length(list) * size(args[0])
		}
	case "jsondecode":
		p.checkJSONDepth(at, []byte(asText(args[0])))
	case "parseint":
		cost = size(args[0]) * size(args[0])
	case "regex_replace":
		// Each byte may start a match, each $ may copy a match, and matching is linear in both text and pattern.
		cost = (size(args[0]) + 1) * (size(args[2]) + size(args[1])/8)
	case "replace":
		cost = count(args[0], asText(args[1])) * size(args[2])
	case "setproduct":
		cost = valueCost * float64(len(args))
		for _, set := range args {
			cost *= length(set)
		}
	case "split":
		cost = count(args[1], asText(args[0])) * valueCost
	case "yamldecode":
		p.checkYAML(at, asText(args[0]))
	}
	if cost > 0 {
		p.charge(at, int(min(cost, MaxWork+1)))
	}
}

// formatCost assumes that every verb prints the largest argument, padded to the widths in the format.
func (p *parser) formatCost(at hcl.Range, args []cty.Value) float64 {
	var largest, padding float64
	rows := 1.0
	for _, arg := range args[1:] {
		rows = max(rows, length(arg))
		before := p.budget.work
		p.chargeValue(at, arg, 0)
		largest = max(largest, float64(p.budget.work-before)/max(length(arg), 1))
	}
	for _, verb := range strings.Split(asText(args[0]), "%")[1:] {
		flags := verb[:len(verb)-len(strings.TrimLeft(verb, "0123456789.+-# "))]
		for digits := range strings.FieldsFuncSeq(flags, func(r rune) bool { return r < '0' || r > '9' }) {
			width, _ := strconv.ParseFloat(digits, 64)
			padding += width
		}
		if rest := verb[len(flags):]; rest != "" && !strings.ContainsAny(rest[:1], "sqv") {
			// A numeric verb may convert any string among the arguments.
			for _, v := range cty.DeepValues(cty.TupleVal(args[1:])) {
				p.charge(at, 1)
				p.checkNumericString(at, v)
			}
		}
	}
	return rows * (size(args[0]) + padding + count(args[0], "%")*largest)
}

// checkJSONDepth bounds the recursion of the JSON decoders.
func (p *parser) checkJSONDepth(at hcl.Range, src []byte) {
	depth, quoted := 0, false
	for i := 0; i < len(src); i++ {
		switch c := src[i]; {
		case c == '"':
			quoted = !quoted
		case quoted && c == '\\':
			i++
		case quoted:
		case c == '[' || c == '{':
			depth++
			p.checkDepth(at, depth)
		case c == ']' || c == '}':
			depth = max(depth-1, 0)
		}
	}
}

// checkYAML bounds the recursion of the YAML decoder. The bound is rough, as it counts brackets in quoted text too.
// It then charges for the document's size with aliases expanded, which the implied type shows without copying them.
func (p *parser) checkYAML(at hcl.Range, src string) {
	depth := 0
	for line := range strings.Lines(src) {
		indent := line[:len(line)-len(strings.TrimLeft(line, " -?:\t"))]
		p.checkDepth(at, strings.Count(indent, "- ")+strings.Count(indent, "? ")+strings.Count(indent, ": "))
		for _, c := range line {
			switch c {
			case '[', '{':
				depth++
				p.checkDepth(at, depth)
			case ']', '}':
				depth = max(depth-1, 0)
			}
		}
	}
	if kind, err := yaml.Standard.ImpliedType([]byte(src)); err == nil {
		p.chargeType(at, kind, 0)
	}
}

func (p *parser) chargeType(at hcl.Range, kind cty.Type, depth int) {
	p.checkDepth(at, depth)
	p.charge(at, valueCost)
	switch {
	case kind.IsTupleType():
		for _, element := range kind.TupleElementTypes() {
			p.chargeType(at, element, depth+1)
		}
	case kind.IsObjectType():
		for _, attribute := range kind.AttributeTypes() {
			p.chargeType(at, attribute, depth+1)
		}
	}
}

func asText(v cty.Value) string {
	if v.IsNull() || v.Type() != cty.String {
		return ""
	}
	return v.AsString()
}

func size(v cty.Value) float64 { return float64(len(asText(v))) }

func count(v cty.Value, part string) float64 { return float64(strings.Count(asText(v), part)) }

func number(v cty.Value) float64 {
	if v.IsNull() || v.Type() != cty.Number {
		return 0
	}
	n, _ := v.AsBigFloat().Float64()
	return n
}

func length(v cty.Value) float64 {
	if v.IsNull() || !v.CanIterateElements() {
		return 0
	}
	return float64(v.LengthInt())
}
