package release

import (
	"go/ast"
	"go/constant"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/cli"
	"github.com/troupe/troupe/internal/test/testenv"
)

// keeps compares what there is today with the list of what was promised.
func keeps(t *testing.T, name string, today []string) {
	t.Helper()
	path := filepath.Join("testdata", name)
	var promised []string
	if !*record {
		text, err := os.ReadFile(path)
		must(t, err)
		promised = strings.Split(strings.TrimSpace(string(text)), "\n")
	}
	if broken := without(promised, today); len(broken) > 0 {
		t.Errorf("%s promises these, which are gone or have changed:\n%s", path, strings.Join(broken, "\n"))
	}
	if added := without(today, promised); *update || *record {
		all := slices.Compact(slices.Sorted(slices.Values(append(promised, added...))))
		must(t, os.WriteFile(path, []byte(strings.Join(all, "\n")+"\n"), 0o644))
	} else if len(added) > 0 {
		t.Logf("these are new; add them to %s with `go test ./e2e/release -update`:\n%s", path, strings.Join(added, "\n"))
	}
}

func without(entries, others []string) []string {
	return slices.DeleteFunc(slices.Clone(entries), func(entry string) bool { return slices.Contains(others, entry) })
}

func TestTheGoAPIIsKept(t *testing.T) {
	keeps(t, "go.txt", listAPI(t, documentedNames(t)))
}

// Every name that the manual or an example writes with its package must be promised, so that
// documented.txt cannot fall behind them.
func TestTheGoNamesThatAreShownArePromised(t *testing.T) {
	promised := map[string]bool{}
	for _, entry := range listAPI(t, documentedNames(t)) {
		promised[strings.Fields(entry)[0]] = true
	}
	qualified, found := regexp.MustCompile(`\b(?:troupe|jobspec|driver|sim|messages)\.[A-Z]\w*`), 0
	for _, pattern := range []string{"README.md", "docs/*.md", "examples/*/*.go", "example_test.go", "*/example_test.go"} {
		paths, err := filepath.Glob(filepath.Join(testenv.Root(t), pattern))
		must(t, err)
		for _, path := range paths {
			// These two describe Troupe's own code.
			if name := filepath.Base(path); name == "architecture.md" || name == "contributing.md" {
				continue
			}
			text, err := os.ReadFile(path)
			must(t, err)
			for _, name := range qualified.FindAllString(string(text), -1) {
				if found++; !promised[name] {
					t.Errorf("%s shows %s; add it to testdata/documented.txt", path, name)
				}
			}
		}
	}
	if found == 0 {
		t.Error("found no name; has the manual moved?")
	}
}

func TestTheCommandsAndFlagsAreKept(t *testing.T) { keeps(t, "cli.txt", listCommands(t)) }

var (
	flagLine    = regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[\w-]+)( \S+)?(?:  |$)`)
	aliasesLine = regexp.MustCompile(`(?m)^Aliases:\n +(.*)`)
)

// listCommands reads a command's help, and then that of each command below it.
func listCommands(t *testing.T, path ...string) []string {
	output := func(args ...string) string {
		var out, complaints strings.Builder
		if code := cli.Run(args, nil, strings.NewReader(""), &out, &complaints); code != 0 {
			t.Fatalf("runtime %q: exit code %d: %s", args, code, &complaints)
		}
		return out.String()
	}
	name := strings.Join(append([]string{"runtime"}, path...), " ")
	entries := []string{name}
	help := output(append(slices.Clone(path), "--help")...)
	if aliases := aliasesLine.FindStringSubmatch(help); aliases != nil {
		for _, alias := range strings.Split(aliases[1], ", ")[1:] {
			entries = append(entries, name+", also named "+alias)
		}
	}
	_, flags, _ := strings.Cut(help, "\nFlags:\n")
	for _, match := range flagLine.FindAllStringSubmatch(flags, -1) {
		short, long := match[1], match[2]
		if match[3] != "" {
			long += " VALUE"
		}
		if entries = append(entries, name+" "+long); short != "" {
			entries = append(entries, name+" "+short+", short for "+long)
		}
	}
	// What completes `runtime help` is the commands, and never a job or a file.
	for line := range strings.Lines(output(slices.Concat([]string{"__completeNoDesc", "help"}, path, []string{""})...)) {
		if child := strings.TrimSpace(line); !strings.HasPrefix(child, ":") {
			entries = append(entries, listCommands(t, append(slices.Clone(path), child)...)...)
		}
	}
	return entries
}

// The routes are read from the API's own table, which it does not export. Those that
// only refuse are calls there, not literals, and are no promise.
func TestTheHTTPRoutesAreKept(t *testing.T) {
	files := token.NewFileSet()
	source, err := parser.ParseFile(files, filepath.Join(testenv.Root(t), "internal/agent/api/routes.go"), nil, 0)
	must(t, err)
	api, err := newImporter(t, module+"/internal/agent/api").Import(module + "/internal/agent/api")
	must(t, err)
	methods := map[string]string{"get": "GET", "put": "PUT and POST", "delete": "DELETE", "index": "blocking GET"}
	var entries []string
	for node := range ast.Preorder(source) {
		route, ok := node.(*ast.CompositeLit)
		if !ok || route.Type != nil {
			continue
		}
		var path string
		for _, element := range route.Elts {
			field, ok := element.(*ast.KeyValueExpr)
			if !ok {
				t.Fatalf("%s: a route must name its fields", files.Position(element.Pos()))
			}
			if key := types.ExprString(field.Key); key == "path" {
				value, err := types.Eval(files, api, token.NoPos, types.ExprString(field.Value))
				must(t, err)
				path = constant.StringVal(value.Value)
			} else if methods[key] != "" {
				entries = append(entries, path+" "+methods[key])
			}
		}
	}
	if len(entries) == 0 {
		t.Fatal("found no route; has the table moved?")
	}
	keeps(t, "http.txt", entries)
}
