package parse

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"reflect"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
	"github.com/zclconf/go-cty/cty/gocty"
)

// setValue converts value to the type of target. Its error continues a sentence that starts with the key's name,
// and never quotes the value, which may be a secret.
func setValue(value cty.Value, target reflect.Value) error {
	if value.IsNull() {
		if kind := target.Kind(); kind != reflect.Pointer && kind != reflect.Slice && kind != reflect.Map {
			return errors.New("must not be null")
		}
		return nil
	}
	target = allocate(target)
	if target.Type() == reflect.TypeFor[time.Duration]() && value.Type() == cty.String {
		d, err := time.ParseDuration(value.AsString())
		if err != nil {
			return mismatch(value, target.Type())
		}
		target.SetInt(int64(d))
		return nil
	}
	kind, err := gocty.ImpliedType(target.Interface())
	if err != nil {
		return fmt.Errorf("cannot be set in a job file: %w", err)
	}
	if kind == cty.Number && size(value) > maxDigits {
		return mismatch(value, target.Type())
	}
	converted, err := convert.Convert(value, kind)
	if err != nil || kind == cty.Number && !converted.AsBigFloat().IsInt() {
		return mismatch(value, target.Type())
	}
	if err := gocty.FromCtyValue(converted, target.Addr().Interface()); err != nil {
		return fmt.Errorf("is unsuitable: %w", err)
	}
	return nil
}

func mismatch(value cty.Value, want reflect.Type) error {
	if strings.HasPrefix(asText(value), "${") {
		return fmt.Errorf("must be %s, which a runtime reference cannot give; is var. or local. missing before it?", describe(want))
	}
	return fmt.Errorf("must be %s", describe(want))
}

// describe names a Go type for the author of a job.
func describe(t reflect.Type) string {
	switch kind := t.Kind(); {
	case t == reflect.TypeFor[time.Duration]():
		return `a duration such as "30s" or "1h30m"`
	case kind == reflect.String:
		return "a string"
	case kind == reflect.Bool:
		return "true or false"
	case kind == reflect.Slice && t.Elem().Kind() == reflect.String:
		return "a list of strings"
	case kind == reflect.Slice:
		return "a list"
	case kind == reflect.Map && t.Elem().Kind() == reflect.String:
		return "a map of strings"
	case kind == reflect.Map || kind == reflect.Struct:
		return "an object"
	}
	return "a whole number"
}

// toGoValue converts a value to the Go types of a free-form config.
func (p *parser) toGoValue(v cty.Value, at hcl.Range) any {
	switch t := v.Type(); {
	case v.IsNull():
		return nil
	case t == cty.String:
		return v.AsString()
	case t == cty.Bool:
		return v.True()
	case t == cty.Number:
		if n, accuracy := v.AsBigFloat().Int64(); accuracy == big.Exact {
			return int(n)
		}
		if math.IsInf(number(v), 0) {
			p.errorf(at, "a number is infinite or too large")
		}
		return number(v)
	case t.IsObjectType() || t.IsMapType():
		object := map[string]any{}
		for key, element := range v.Elements() {
			object[key.AsString()] = p.toGoValue(element, at)
		}
		return object
	}
	list := []any{}
	for _, element := range v.Elements() {
		list = append(list, p.toGoValue(element, at))
	}
	return list
}
