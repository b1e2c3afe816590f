package api

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"regexp/syntax"
	"slices"
	"strings"

	"github.com/hashicorp/go-bexpr"
	"github.com/hashicorp/go-bexpr/grammar"
)

// The limits of a filter. Without them, a short one could keep a core busy for good: parsing takes time that is
// exponential in the depth of parentheses, and applying it in that of any and all.
const (
	maxFilterSize  = 4096
	maxParseSteps  = 500_000
	maxLoopDepth   = 5    // of any and all
	maxPatternSize = 2000 // of all its regular expressions, with their repetitions written out

	// Work is counted in about what it takes to match one byte against one state of a pattern.
	maxWork, maxWorkPerItem              = 40_000_000, 50_000
	lookupWork, elementWork, compareWork = 200, 20, 800
)

// filtered returns the items of a list for which the request's filter holds.
func filtered[T any](c *call, items []T) []T {
	return filteredAs(c, items, func(item T) T { return item })
}

// filteredAs applies the filter to the object that each item stands for. That must hold nothing that
// the caller may not read, or the filter would give it away.
func filteredAs[T, Object any](c *call, items []T, object func(T) Object) []T {
	expression := c.query.Get("filter")
	if expression == "" {
		return items
	}
	f, err := newFilter(expression, maxWork+maxWorkPerItem*int64(len(items)))
	if err != nil {
		c.fail(badRequest("cannot read the filter %.200q: %.500v", expression, err))
	}
	return slices.DeleteFunc(items, func(item T) bool {
		if c.fail(c.ctx.Err()); c.err != nil {
			return true
		}
		holds, err := f.holds(object(item))
		if err != nil {
			c.fail(badRequest("cannot apply the filter %.200q: %.500v", expression, err))
		}
		return !holds
	})
}

// filter is one request's expression.
type filter struct {
	evaluator   *bexpr.Evaluator
	patternSize int64
	// loopedTerms counts what is evaluated for each element, inside any or all.
	loopedTerms int64
	workLeft    int64
	shapes      map[reflect.Type]shape
}

func newFilter(expression string, work int64) (*filter, error) {
	if len(expression) > maxFilterSize {
		return nil, fmt.Errorf("it is longer than the limit of %d bytes", maxFilterSize)
	}
	// An evaluator does not show its tree.
	tree, err := grammar.Parse("", []byte(expression), grammar.MaxExpressions(maxParseSteps))
	if err != nil && strings.Contains(err.Error(), "max number of expres") {
		return nil, errors.New("it is too complex; nest fewer parentheses")
	} else if err != nil {
		return nil, err
	}
	f := &filter{workLeft: work, shapes: map[reflect.Type]shape{}}
	if err := f.measure(tree.(grammar.Expression), 0); err != nil {
		return nil, err
	}
	f.evaluator, err = bexpr.CreateEvaluator(expression, bexpr.WithHookFn(f.visit))
	return f, err
}

func (f *filter) measure(tree grammar.Expression, loops int) error {
	if loops > maxLoopDepth {
		return fmt.Errorf("any and all are nested more than %d deep", maxLoopDepth)
	}
	switch node := tree.(type) {
	case *grammar.UnaryExpression:
		return f.measure(node.Operand, loops)
	case *grammar.BinaryExpression:
		return cmp.Or(f.measure(node.Left, loops), f.measure(node.Right, loops))
	case *grammar.CollectionExpression:
		return f.measure(node.Inner, loops+1)
	case *grammar.MatchExpression:
		if loops > 0 {
			f.loopedTerms++
		}
		if node.Operator != grammar.MatchMatches && node.Operator != grammar.MatchNotMatches {
			return nil
		}
		pattern, err := syntax.Parse(node.Value.Raw, syntax.Perl)
		if err != nil {
			return err
		}
		if f.patternSize += patternSize(pattern); f.patternSize > maxPatternSize {
			return errors.New("its regular expressions are too large; use fewer or smaller repetitions")
		}
	}
	return nil
}

func patternSize(pattern *syntax.Regexp) int64 {
	size := int64(1)
	if pattern.Op == syntax.OpLiteral {
		size = int64(len(pattern.Rune))
	}
	for _, part := range pattern.Sub {
		size += patternSize(part) * int64(max(pattern.Min, pattern.Max, 1))
	}
	return size
}

func (f *filter) holds(object any) (holds bool, err error) {
	defer func() {
		// The library panics at some operators on a field that is nil.
		if cause := recover(); cause != nil {
			holds, err = false, fmt.Errorf("an operator does not suit its field, which may be nil: %v", cause)
		}
	}()
	holds, err = f.evaluator.Evaluate(f.asShown(reflect.ValueOf(object)).Interface())
	if f.workLeft < 0 {
		return false, errors.New("it takes too much work; nest any and all less, or use smaller regular expressions")
	}
	return holds, err
}

// visit gets each value on a selector's path, and charges for the most that can be done with it.
func (f *filter) visit(value reflect.Value) reflect.Value {
	f.workLeft -= lookupWork
	switch inner := indirect(value); inner.Kind() {
	case reflect.String:
		f.workLeft -= int64(inner.Len()) * (1 + f.patternSize)
	case reflect.Slice, reflect.Map:
		f.workLeft -= int64(inner.Len()) * (elementWork + compareWork*f.loopedTerms + f.patternSize)
	}
	if f.workLeft < 0 {
		return reflect.Value{} // This ends the evaluation.
	}
	return f.asShown(value)
}

func indirect(value reflect.Value) reflect.Value {
	for value.Kind() == reflect.Pointer || value.Kind() == reflect.Interface {
		value = value.Elem()
	}
	return value
}

// asShown gives a struct the fields that its JSON has. The library would find none that is
// promoted from an embedded struct, and would find those that JSON leaves out.
func (f *filter) asShown(value reflect.Value) reflect.Value {
	from := indirect(value)
	if from.Kind() != reflect.Struct {
		return value
	}
	s, known := f.shapes[from.Type()]
	if !known {
		s = shapeOf(from.Type())
		f.shapes[from.Type()] = s
	}
	if s.flat == nil {
		return value
	}
	to := reflect.New(s.flat).Elem()
	for i, source := range s.sources {
		if field, err := from.FieldByIndexErr(source); err == nil {
			to.Field(i).Set(field)
		}
	}
	return to
}

// shape says how to copy a struct's shown fields. It is zero if the struct is shown as it is.
type shape struct {
	flat    reflect.Type
	sources [][]int
}

func shapeOf(t reflect.Type) (s shape) {
	var fields []reflect.StructField
	var hidden [][]int
	differs := false
	for _, field := range reflect.VisibleFields(t) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		differs = differs || field.Anonymous || name != ""
		if name == "-" {
			hidden = append(hidden, field.Index)
		}
		isHidden := slices.ContainsFunc(hidden, func(index []int) bool { return slices.Equal(index, field.Index[:min(len(index), len(field.Index))]) })
		if field.IsExported() && !isHidden {
			fields = append(fields, reflect.StructField{Name: field.Name, Type: field.Type, Tag: reflect.StructTag(fmt.Sprintf("bexpr:%q", name))})
			s.sources = append(s.sources, field.Index)
		}
	}
	if !differs {
		return shape{}
	}
	s.flat = reflect.StructOf(fields)
	return s
}
