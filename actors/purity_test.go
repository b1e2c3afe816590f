package actors_test

import (
	"go/ast"
	"go/token"
	"go/types"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/tools/go/packages"
)

const module = "github.com/troupe/troupe/"

// pure lists the packages that decide, and those that they call.
var pure = []string{"actors/...", "messages/...", "internal/job/taskenv", "internal/job/interp", "internal/job/consulrules", "internal/job/waits"}

// harmless lists what they may import besides each other and the loop.
var harmless = []string{
	"bytes", "cmp", "crypto/sha256", "encoding/hex", "encoding/json", "errors", "fmt", "hash/fnv", "maps",
	"net/netip", "net/url", "path", "regexp", "slices", "strconv", "strings", "time", "github.com/hashicorp/go-version",
	module + "internal/engine/loop", module + "internal/engine/codec",
}

// partlyHarmless lists packages that also do I/O or expose map order, with the names in them that do not.
// Of consul/api those are its plain data types and constants.
var partlyHarmless = map[string]*regexp.Regexp{
	"github.com/hashicorp/consul/api": regexp.MustCompile(`^(AgentService\w+|AgentWeights|ServiceAddress|ServiceKind\w*|Upstream\w*|ExposePath|MeshGateway\w+)$`),
	"reflect":                         regexp.MustCompile(`^(Value|ValueOf|Indirect|Struct|Slice|Map|Kind|Fields|FieldByName|IsZero|Len|Index|Interface)$`),
}

// forbidden lists the functions of harmless packages that are not.
var forbidden = []string{
	"time.Now", "time.Since", "time.Until", "time.Sleep", "time.After", "time.AfterFunc", "time.Tick",
	"time.NewTimer", "time.NewTicker", "time.LoadLocation", "time.Local",
	"fmt.Print", "fmt.Printf", "fmt.Println", "fmt.Scan", "fmt.Scanf", "fmt.Scanln",
}

func TestActorsHaveNoIOClockLockGoroutineOrMapOrder(t *testing.T) {
	var patterns []string
	for _, p := range pure {
		patterns = append(patterns, module+p)
	}
	loaded := load(t, patterns...)
	if len(loaded) < 10 {
		t.Fatalf("only %d packages were loaded", len(loaded))
	}
	for _, pkg := range loaded {
		for _, finding := range impurities(pkg, loaded) {
			t.Error(finding)
		}
	}
}

func TestThePurityCheckFindsEachKindOfFault(t *testing.T) {
	pkg := load(t, "../internal/test/testdata/impure")
	got := strings.Join(impurities(pkg[0], pkg), "\n")
	for _, want := range []string{"imports os", "imports sync", "uses time.Now", "starts a goroutine", "uses a channel", "ranges over a map", "takes maps.Keys unsorted",
		"uses api.DefaultConfig", "uses reflect.MapKeys"} {
		if !strings.Contains(got, want) {
			t.Errorf("no finding says %q in:\n%s", want, got)
		}
	}
}

func load(t *testing.T, patterns ...string) []*packages.Package {
	t.Helper()
	mode := packages.NeedName | packages.NeedImports | packages.NeedSyntax | packages.NeedTypes | packages.NeedTypesInfo
	// As the program is built, which also spares compiling its dependencies a second way.
	loaded, err := packages.Load(&packages.Config{Mode: mode, Env: append(os.Environ(), "CGO_ENABLED=0")}, patterns...)
	if err != nil || packages.PrintErrors(loaded) > 0 {
		t.Fatalf("loading %v: %v", patterns, err)
	}
	return loaded
}

func impurities(pkg *packages.Package, peers []*packages.Package) (findings []string) {
	report := func(pos token.Pos, what string) {
		findings = append(findings, pkg.Fset.Position(pos).String()+": "+what)
	}
	for _, file := range pkg.Syntax {
		// A loop whose result does not depend on the order says so on its first line.
		anyOrder := map[int]bool{}
		for _, group := range file.Comments {
			anyOrder[pkg.Fset.Position(group.Pos()).Line] = strings.Contains(group.Text(), "in any order")
		}
		sorted := map[ast.Expr]bool{}
		ast.Inspect(file, func(n ast.Node) bool {
			switch n := n.(type) {
			case *ast.ImportSpec:
				path := strings.Trim(n.Path.Value, `"`)
				if !slices.Contains(harmless, path) && partlyHarmless[path] == nil && !slices.ContainsFunc(peers, func(p *packages.Package) bool { return p.PkgPath == path }) {
					report(n.Pos(), "imports "+path)
				}
			case *ast.GoStmt:
				report(n.Pos(), "starts a goroutine")
			case *ast.ChanType, *ast.SelectStmt, *ast.SendStmt:
				report(n.Pos(), "uses a channel")
			case *ast.RangeStmt:
				if isMap(pkg.TypesInfo.TypeOf(n.X)) && !anyOrder[pkg.Fset.Position(n.Pos()).Line] {
					report(n.Pos(), "ranges over a map")
				}
			case *ast.SelectorExpr:
				if name := qualified(pkg, n); slices.Contains(forbidden, name) {
					report(n.Pos(), "uses "+name)
				}
			case *ast.Ident:
				if object := pkg.TypesInfo.Uses[n]; object != nil && object.Pkg() != nil && !isField(object) {
					if allowed := partlyHarmless[object.Pkg().Path()]; allowed != nil && !allowed.MatchString(n.Name) {
						report(n.Pos(), "uses "+object.Pkg().Name()+"."+n.Name)
					}
				}
			case *ast.CallExpr:
				switch name := qualified(pkg, n.Fun); {
				case strings.HasPrefix(name, "slices.Sorted"):
					sorted[n.Args[0]] = true
				case (name == "maps.Keys" || name == "maps.Values" || name == "maps.All") && !sorted[n]:
					report(n.Pos(), "takes "+name+" unsorted")
				}
			}
			return true
		})
	}
	return findings
}

func isField(object types.Object) bool {
	v, ok := object.(*types.Var)
	return ok && v.IsField()
}

func isMap(t types.Type) bool {
	_, ok := t.Underlying().(*types.Map)
	return ok
}

// qualified returns the name of what an expression takes from a package, if it does.
func qualified(pkg *packages.Package, e ast.Expr) string {
	if selector, ok := e.(*ast.SelectorExpr); ok {
		if id, ok := selector.X.(*ast.Ident); ok {
			if name, ok := pkg.TypesInfo.Uses[id].(*types.PkgName); ok {
				return name.Imported().Path() + "." + selector.Sel.Name
			}
		}
	}
	return ""
}
