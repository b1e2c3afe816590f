package release

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/troupe/troupe"

// newImporter reads what the compiler exports of some packages and their dependencies.
func newImporter(t *testing.T, paths ...string) types.Importer {
	exports := map[string]string{}
	for line := range strings.Lines(run(t, "go", append([]string{"list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}"}, paths...)...)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		exports[path] = file
	}
	return importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
}

// documentedNames returns the names that the manual and the examples show, by the path of their package.
func documentedNames(t *testing.T) map[string][]string {
	text, err := os.ReadFile("testdata/documented.txt")
	must(t, err)
	names := map[string][]string{}
	for line := range strings.Lines(string(text)) {
		words := strings.Fields(line)
		path := module
		if words[0] != "troupe" {
			path += "/" + words[0]
		}
		names[path] = append(names[path], words[1:]...)
	}
	return names
}

// listAPI has one entry for each thing that a program can use, starting from some names: their
// fields and methods, and every type of the module that those lead to, with its constants.
func listAPI(t *testing.T, names map[string][]string) []string {
	paths := slices.Sorted(maps.Keys(names))
	l := &lister{t: t, importer: newImporter(t, paths...), seen: map[types.Object]bool{}, named: map[types.Type]bool{}}
	var objects []types.Object
	for _, path := range paths {
		pkg, err := l.importer.Import(path)
		must(t, err)
		for _, name := range names[path] {
			object := pkg.Scope().Lookup(name)
			if object == nil {
				t.Fatalf("%s.%s is documented, and does not exist", pkg.Name(), name)
			}
			if _, isType := object.(*types.TypeName); isType {
				l.named[types.Unalias(object.Type())] = true
			}
			objects = append(objects, object)
		}
	}
	for _, object := range objects {
		l.object(object)
	}
	return l.entries
}

type lister struct {
	t        *testing.T
	importer types.Importer
	seen     map[types.Object]bool
	named    map[types.Type]bool // the types among the starting names
	entries  []string
}

func (l *lister) add(format string, args ...any) {
	l.entries = append(l.entries, strings.TrimSpace(fmt.Sprintf(format, args...)))
}

func (l *lister) exported(path string) (objects []types.Object) {
	pkg, err := l.importer.Import(path)
	must(l.t, err)
	for _, name := range pkg.Scope().Names() {
		if token.IsExported(name) {
			objects = append(objects, pkg.Scope().Lookup(name))
		}
	}
	return objects
}

func ours(pkg *types.Package) bool { return pkg != nil && strings.HasPrefix(pkg.Path(), module) }

// qualify keeps the full path of another module's package, so that a new major version shows as a change.
func qualify(pkg *types.Package) string {
	if ours(pkg) {
		return pkg.Name()
	}
	return pkg.Path()
}

func (l *lister) object(object types.Object) {
	if l.seen[object] || !ours(object.Pkg()) {
		return
	}
	l.seen[object] = true
	name := qualify(object.Pkg()) + "." + object.Name()
	switch object := object.(type) {
	case *types.Const:
		l.add("%s const %s = %s", name, l.spell(object.Type()), object.Val().ExactString())
	case *types.Var:
		l.add("%s var %s", name, l.spell(object.Type()))
	case *types.Func:
		l.add("%s %s", name, l.spell(object.Type()))
	case *types.TypeName:
		if object.IsAlias() {
			l.add("%s = %s", name, l.spell(object.Type()))
		} else {
			l.definition(name, object)
		}
	}
}

func (l *lister) definition(name string, object *types.TypeName) {
	typ := object.Type()
	if fields, ok := typ.Underlying().(*types.Struct); ok {
		l.add("%s type struct", name)
		l.fields(name, fields)
	} else {
		l.add("%s type %s", name, l.spell(typ.Underlying()))
	}
	// The types of package messages also have methods for the actors, which are no promise.
	if object.Pkg().Name() != "messages" || l.named[typ] {
		l.methods(name, typ)
	}
	for _, other := range l.exported(object.Pkg().Path()) {
		if _, constant := other.(*types.Const); constant && types.Identical(other.Type(), typ) {
			l.object(other)
		}
	}
}

// methods leaves out those of an exported embedded field, which that field's entry covers.
func (l *lister) methods(owner string, typ types.Type) {
	onValue := types.NewMethodSet(typ)
	fields, _ := typ.Underlying().(*types.Struct)
	for method := range types.NewMethodSet(types.NewPointer(typ)).Methods() {
		switch m, path := method.Obj(), method.Index(); {
		case !m.Exported(), len(path) > 1 && fields.Field(path[0]).Exported():
		case onValue.Lookup(nil, m.Name()) != nil:
			l.add("%s.%s method %s", owner, m.Name(), l.spell(m.Type()))
		default:
			l.add("%s.%s pointer method %s", owner, m.Name(), l.spell(m.Type()))
		}
	}
}

func (l *lister) fields(owner string, fields *types.Struct) {
	for i := range fields.NumFields() {
		field := fields.Field(i)
		inner, isStruct := field.Type().Underlying().(*types.Struct)
		switch {
		case field.Embedded() && isStruct && inner.NumFields() == 0: // a marker of the actors' messages
		case field.Exported() && field.Embedded():
			l.add("%s.%s embedded %s %s", owner, field.Name(), l.spell(field.Type()), fields.Tag(i))
		case field.Exported():
			l.add("%s.%s field %s %s", owner, field.Name(), l.spell(field.Type()), fields.Tag(i))
		case field.Embedded() && isStruct:
			l.fields(owner, inner)
		}
	}
}

// spell writes a type without the names of parameters, and lists the types that it mentions.
func (l *lister) spell(typ types.Type) string {
	if alias, ok := typ.(*types.Alias); ok {
		l.object(alias.Obj())
	}
	switch typ := types.Unalias(typ).(type) {
	case *types.Named:
		l.object(typ.Obj())
		for argument := range typ.TypeArgs().Types() {
			l.spell(argument)
		}
	case *types.Pointer:
		return "*" + l.spell(typ.Elem())
	case *types.Slice:
		return "[]" + l.spell(typ.Elem())
	case *types.Map:
		return "map[" + l.spell(typ.Key()) + "]" + l.spell(typ.Elem())
	case *types.Signature:
		if typ.Results().Len() == 0 {
			return "func" + l.tuple(typ.Params(), typ.Variadic())
		}
		return "func" + l.tuple(typ.Params(), typ.Variadic()) + " " + l.tuple(typ.Results(), false)
	case *types.Interface:
		// All in one entry, since a new method breaks those who implement it.
		var methods []string
		for method := range typ.Methods() {
			methods = append(methods, method.Name()+strings.TrimPrefix(l.spell(method.Type()), "func"))
		}
		slices.Sort(methods)
		return "interface{" + strings.Join(methods, "; ") + "}"
	case *types.Struct:
		for field := range typ.Fields() {
			l.spell(field.Type())
		}
	case interface{ Elem() types.Type }:
		l.spell(typ.Elem())
	}
	return types.TypeString(types.Unalias(typ), qualify)
}

func (l *lister) tuple(values *types.Tuple, variadic bool) string {
	var spelt []string
	for value := range values.Variables() {
		spelt = append(spelt, l.spell(value.Type()))
	}
	if last := len(spelt) - 1; variadic {
		spelt[last] = "..." + strings.TrimPrefix(spelt[last], "[]")
	}
	return "(" + strings.Join(spelt, ", ") + ")"
}
