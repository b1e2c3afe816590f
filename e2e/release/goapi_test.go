package release

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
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

// listAPI has one entry for each thing that a program can use: what the packages export, and
// every type of the module that can be reached from there, with its constants.
func listAPI(t *testing.T, paths ...string) []string {
	l := &lister{t: t, importer: newImporter(t, paths...), seen: map[types.Object]bool{}}
	for _, path := range paths {
		for _, object := range l.exported(path) {
			l.object(object)
		}
	}
	return l.entries
}

type lister struct {
	t        *testing.T
	importer types.Importer
	seen     map[types.Object]bool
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

// qualify leaves a stranger's path whole, so that a new major version shows as a change.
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
	onValue := types.NewMethodSet(typ)
	for method := range types.NewMethodSet(types.NewPointer(typ)).Methods() {
		if m := method.Obj(); m.Exported() && onValue.Lookup(nil, m.Name()) != nil {
			l.add("%s.%s method %s", name, m.Name(), l.spell(m.Type()))
		} else if m.Exported() {
			l.add("%s.%s pointer method %s", name, m.Name(), l.spell(m.Type()))
		}
	}
	for _, other := range l.exported(object.Pkg().Path()) {
		if _, constant := other.(*types.Const); constant && types.Identical(other.Type(), typ) {
			l.object(other)
		}
	}
}

func (l *lister) fields(owner string, fields *types.Struct) {
	for i := range fields.NumFields() {
		field := fields.Field(i)
		inner, isStruct := field.Type().Underlying().(*types.Struct)
		switch {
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
