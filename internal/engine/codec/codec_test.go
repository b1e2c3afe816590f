package codec_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"math/rand"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"testing"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/messages"
)

// fill sets every exported field to something random, and sometimes to empty.
func fill(v reflect.Value, r *rand.Rand) {
	switch v.Kind() {
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() && field.Tag.Get("json") != "-" {
				fill(value, r)
			}
		}
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), r)
	case reflect.Slice:
		n := r.Intn(3)
		v.Set(reflect.MakeSlice(v.Type(), n, n))
		for i := range n {
			fill(v.Index(i), r)
		}
	case reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for range r.Intn(3) {
			key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
			fill(key, r)
			fill(value, r)
			v.SetMapIndex(key, value)
		}
	case reflect.String:
		v.SetString("\xff\x00é" + strconv.Itoa(r.Int()))
	case reflect.Bool:
		v.SetBool(r.Intn(2) == 0)
	default:
		v.Set(reflect.ValueOf(r.Int63()).Convert(v.Type()))
	}
}

func roundTrips[T any](t *testing.T, values []T, open func(codec.Box) (T, error)) {
	r := rand.New(rand.NewSource(1))
	for _, zero := range values {
		for range 10 {
			ptr := reflect.New(reflect.TypeOf(zero))
			fill(ptr.Elem(), r)
			value, _ := reflect.TypeAssert[T](ptr.Elem())
			box := codec.Pack(value)
			got, err := open(box)
			if err != nil || !codec.Equal(got, value) || !slices.Equal(codec.Pack(got).Body, box.Body) {
				t.Fatalf("%s: %v\n got %+v\nwant %+v", box.Type, err, got, value)
			}
		}
	}
}

func TestEveryMessageSurvivesItsRoundTrip(t *testing.T) {
	roundTrips(t, codec.Inputs(), codec.Box.Message)
	roundTrips(t, codec.Outputs(), codec.Box.Output)
}

func TestEveryMessageTypeIsListed(t *testing.T) {
	listed := map[string]bool{"ForJob": true, "Origin": true}
	for _, m := range codec.Inputs() {
		listed[codec.Name(m)] = true
	}
	for _, o := range codec.Outputs() {
		listed[codec.Name(o)] = true
	}
	files, _ := filepath.Glob("../../../messages/*.go")
	wiring, _ := filepath.Glob("../../../messages/*/*.go")
	files = append(files, wiring...)
	found := 0
	for _, name := range files {
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		for n := range ast.Preorder(file) {
			if spec, ok := n.(*ast.TypeSpec); ok && marked(spec) {
				if found++; !listed[spec.Name.Name] {
					t.Errorf("%s is in neither Inputs nor Outputs: add it to the list at the top of its file, or to All", spec.Name)
				}
			}
		}
	}
	if found != len(listed) {
		t.Errorf("%d types are declared, and %d listed", found, len(listed))
	}
}

func marked(spec *ast.TypeSpec) bool {
	s, ok := spec.Type.(*ast.StructType)
	if !ok || len(s.Fields.List) == 0 || s.Fields.List[0].Names != nil {
		return false
	}
	first := s.Fields.List[0].Type
	switch named := first.(type) {
	case *ast.IndexExpr:
		first = named.X
	case *ast.SelectorExpr:
		first = named.Sel
	}
	id, ok := first.(*ast.Ident)
	return ok && slices.Contains([]string{"message", "IsMessage", "returns", "notice", "ForJob", "Origin"}, id.Name)
}

func TestEqualTellsValuesApart(t *testing.T) {
	base := messages.TaskStatus{Exit: &messages.Exit{Code: 1}, RestartChain: []string{"a"}}
	for _, other := range []messages.TaskStatus{
		{Exit: &messages.Exit{Code: 2}, RestartChain: []string{"a"}},
		{RestartChain: []string{"a"}},
		{Exit: base.Exit, RestartChain: []string{"b"}},
		{Exit: base.Exit},
	} {
		if codec.Equal(base, other) {
			t.Errorf("%+v equals %+v", base, other)
		}
	}
	if codec.Equal(map[string]int{"a": 0}, map[string]int{"b": 0}) {
		t.Error("maps with different keys are equal")
	}
}
