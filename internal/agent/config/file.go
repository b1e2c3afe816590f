package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"github.com/troupe/troupe/internal/text"
	"github.com/troupe/troupe/internal/text/suggest"
	"github.com/troupe/troupe/jobspec"
)

const (
	maxFileSize = 256 << 10
	maxNesting  = 16
)

// file is a config file while it is read.
type file struct {
	name, dir string
	src       []byte
	problems  jobspec.Problems
}

func (c *Config) readFile(path string, stdin io.Reader) error {
	f := &file{name: path, dir: filepath.Dir(path)}
	var err error
	if path == "-" {
		f.name = "<stdin>"
		f.src, err = text.Read(stdin, maxFileSize)
	} else {
		f.src, err = text.ReadFile(path, maxFileSize)
	}
	if bad, ok := errors.AsType[*text.Error](err); ok {
		f.problems = append(f.problems, jobspec.Problem{File: f.name, Line: bad.Line, Message: bad.Reason})
	} else if err != nil {
		return fmt.Errorf("cannot read the config file %s: %w", f.name, err)
	} else if body := f.parse(); body != nil {
		f.readBody(body, "", c.settings(), c.repeatedBlocks(), map[string]int{})
	}
	slices.SortStableFunc(f.problems, func(a, b jobspec.Problem) int { return cmp.Compare(a.Line, b.Line) })
	return f.problems.Err()
}

func (f *file) errorf(at hcl.Range, format string, args ...any) {
	f.problems = append(f.problems, jobspec.Problem{File: f.name, Line: at.Start.Line, Message: fmt.Sprintf(format, args...)})
}

func (f *file) parse() *hclsyntax.Body {
	if bytes.HasPrefix(bytes.TrimSpace(f.src), []byte("{")) {
		f.errorf(hcl.Range{}, `this looks like JSON, and the config file is HCL, as in: data_dir = "/srv/troupe"`)
	}
	if len(f.problems) > 0 || !f.onlyLiterals() {
		return nil
	}
	parsed, diags := hclsyntax.ParseConfig(f.src, f.name, hcl.InitialPos)
	if diags.HasErrors() {
		// Report only the first: later ones mostly follow from it.
		f.errorf(*cmp.Or(diags[0].Subject, new(hcl.Range)), "%s: %s", diags[0].Summary, diags[0].Detail)
		return nil
	}
	body, _ := parsed.Body.(*hclsyntax.Body)
	return body
}

// onlyLiterals refuses expressions and deep nesting, on which HCL's parser recurses without limit.
func (f *file) onlyLiterals() bool {
	tokens, _ := hclsyntax.LexConfig(f.src, f.name, hcl.InitialPos) // the parser reports these errors again
	depth := 0
	for i, token := range tokens {
		switch token.Type {
		case hclsyntax.TokenOBrace, hclsyntax.TokenOBrack:
			if depth++; depth > maxNesting {
				f.errorf(token.Range, "brackets are nested more than %d deep", maxNesting)
				return false
			}
		case hclsyntax.TokenCBrace, hclsyntax.TokenCBrack:
			depth = max(depth-1, 0)
		case hclsyntax.TokenMinus, hclsyntax.TokenBang, hclsyntax.TokenStar, hclsyntax.TokenQuestion, hclsyntax.TokenOParen,
			hclsyntax.TokenTemplateInterp, hclsyntax.TokenTemplateControl:
			if token.Type != hclsyntax.TokenMinus || tokens[i+1].Type != hclsyntax.TokenNumberLit {
				f.errorf(token.Range, "%q begins an expression, and the config file takes only plain values; put text in quotes, and write $${ for ${ in it", token.Bytes)
				return false
			}
		default:
		}
	}
	return true
}

// readBody reads the block whose keys start with prefix. seen has the line of each key so far.
func (f *file) readBody(body *hclsyntax.Body, prefix string, settings []setting, repeatedBlocks []repeatedBlock, seen map[string]int) {
	first := func(key string, at hcl.Range) bool {
		line, again := seen[key]
		if seen[key] = at.Start.Line; again {
			f.errorf(at, "%s is set on line %d too", key, line)
		}
		return !again
	}
	for _, name := range slices.Sorted(maps.Keys(body.Attributes)) {
		attr, key := body.Attributes[name], prefix+name
		if s, ok := find(settings, key); !ok {
			f.unknown(attr.NameRange, prefix, name, settings, repeatedBlocks)
		} else if first(key, attr.NameRange) {
			f.readValue(s, attr.Expr)
		}
	}
	for _, block := range body.Blocks {
		key := prefix + block.Type
		s, isSetting := find(settings, key)
		switch i := slices.IndexFunc(repeatedBlocks, func(e repeatedBlock) bool { return e.key == key }); {
		case i >= 0:
			if name := strings.Join(block.Labels, " "); !repeatedBlocks[i].named || first(fmt.Sprintf("%s %q", key, name), block.TypeRange) {
				f.readRepeatedBlock(repeatedBlocks[i], name, block)
			}
		case isSetting && s.value.table == nil:
			f.errorf(block.TypeRange, "%s is not a block; write %s = VALUE", key, block.Type)
		case !isSetting && !isBlock(settings, key):
			f.unknown(block.TypeRange, prefix, block.Type, settings, repeatedBlocks)
		case len(block.Labels) > 0:
			f.errorf(block.TypeRange, "the %s block takes no name", key)
		case !isSetting:
			f.readBody(block.Body, key+".", settings, repeatedBlocks, seen)
		case first(key, block.TypeRange):
			f.readTable(s, block.Body)
		}
	}
}

func find(settings []setting, key string) (setting, bool) {
	if i := slices.IndexFunc(settings, func(s setting) bool { return s.key == key }); i >= 0 {
		return settings[i], true
	}
	return setting{}, false
}

func isBlock(settings []setting, key string) bool {
	return slices.ContainsFunc(settings, func(s setting) bool { return strings.HasPrefix(s.key, key+".") })
}

func (f *file) unknown(at hcl.Range, prefix, name string, settings []setting, repeatedBlocks []repeatedBlock) {
	var here, elsewhere []string
	for _, s := range settings {
		if rest, ok := strings.CutPrefix(s.key, prefix); ok {
			head, _, _ := strings.Cut(rest, ".")
			here = append(here, head)
		}
		if block, last, _ := strings.Cut(s.key, "."); last == name {
			elsewhere = append(elsewhere, block)
		}
	}
	for _, e := range repeatedBlocks {
		if prefix == "" {
			here = append(here, e.key)
		}
	}
	switch hint := suggest.Hint(name, here); {
	case slices.Contains(here, name):
		f.errorf(at, "%s is a block; write %s { ... } without the =", name, name)
	case hint == "" && len(elsewhere) > 0:
		f.errorf(at, "unknown key %q; it belongs in the block %s", prefix+name, strings.Join(elsewhere, " or "))
	default:
		f.errorf(at, "unknown key %q%s", prefix+name, cmp.Or(hint, "; docs/config.md lists the keys"))
	}
}

func (f *file) readRepeatedBlock(e repeatedBlock, name string, block *hclsyntax.Block) {
	if e.named && (len(block.Labels) != 1 || name == "") {
		f.errorf(block.TypeRange, `the %s block takes one name, as in: %[1]s "NAME" { ... }`, e.key)
	} else if !e.named && len(block.Labels) > 0 {
		f.errorf(block.TypeRange, "the %s block takes no name", e.key)
	}
	settings, add := e.begin(name)
	for i, s := range settings {
		if i < e.required && block.Body.Attributes[s.key] == nil {
			f.errorf(block.TypeRange, "the %s block needs its %s", e.key, s.key)
		}
		settings[i].key = e.key + "." + s.key
	}
	f.readBody(block.Body, e.key+".", settings, nil, map[string]int{})
	add()
}

func (f *file) readTable(s setting, body *hclsyntax.Body) {
	for _, block := range body.Blocks {
		f.errorf(block.TypeRange, "%s holds NAME = VALUE lines, and no blocks", s.key)
	}
	for name, attr := range body.Attributes {
		value, _ := f.literal(s.key+"."+name, attr.Expr)
		put(s.value.table, name, value)
	}
}

func (f *file) readValue(s setting, expr hclsyntax.Expression) {
	object, isObject := expr.(*hclsyntax.ObjectConsExpr)
	tuple, isTuple := expr.(*hclsyntax.TupleConsExpr)
	switch {
	case s.value.table != nil && isObject:
		for _, item := range object.Items {
			name := hcl.ExprAsKeyword(item.KeyExpr)
			if key, ok := item.KeyExpr.(*hclsyntax.ObjectConsKeyExpr); ok && name == "" {
				name, _ = f.literal("a name in "+s.key, key.Wrapped)
			}
			value, _ := f.literal(s.key+"."+name, item.ValueExpr)
			put(s.value.table, name, value)
		}
	case s.value.table != nil:
		f.errorf(expr.Range(), `%s is a map, as in: %[1]s { NAME = "VALUE" }`, s.key)
	case s.value.list != nil && isTuple:
		*s.value.list = []string{} // not nil, which is a list that was not given
		for _, item := range tuple.Exprs {
			value, _ := f.literal("an item of "+s.key, item)
			*s.value.list = append(*s.value.list, value)
		}
	case s.value.list != nil:
		f.errorf(expr.Range(), `%s is a list, as in: ["a", "b"]`, s.key)
	default:
		if value, ok := f.literal(s.key, expr); ok {
			if err := s.value.parse(value, f.dir); err != nil {
				f.errorf(expr.Range(), "%s: %v", s.key, err)
			}
		}
	}
}

// literal returns a string's content, or a number or a bool as it is written.
func (f *file) literal(what string, expr hclsyntax.Expression) (string, bool) {
	switch e := expr.(type) {
	case *hclsyntax.TemplateExpr:
		if value, diags := e.Value(nil); !diags.HasErrors() {
			return value.AsString(), true
		}
	case *hclsyntax.UnaryOpExpr:
		return string(e.Range().SliceBytes(f.src)), true
	case *hclsyntax.LiteralValueExpr:
		if kind := e.Val.Type(); kind == cty.Number || kind == cty.Bool {
			return string(e.Range().SliceBytes(f.src)), true
		}
	}
	f.errorf(expr.Range(), "%s must be a string in double quotes, a number, true or false", what)
	return "", false
}
