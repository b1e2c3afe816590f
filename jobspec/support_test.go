package jobspec

import (
	"flag"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/internal/job/parse"
	"github.com/troupe/troupe/internal/world/drivers"
	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
)

var update = flag.Bool("update", false, "rewrite the generated part of docs/compatibility.md")

// eachKey visits every key of the job language, with the path of fields to it. It does not enter a block that is
// ignored or refused, as that verdict covers all that the block holds.
func eachKey(block reflect.Type, path []parse.Field, visit func(block reflect.Type, path []parse.Field)) {
	for _, field := range parse.Fields(block) {
		path := append(slices.Clip(path), field)
		visit(block, path)
		if r, _ := sectionOf(block).rule(field.Name); r.treatment == supported && parse.Element(field.Type).Kind() == reflect.Struct {
			eachKey(parse.Element(field.Type), path, visit)
		}
	}
}

func TestEveryKeyIsClassified(t *testing.T) {
	reached := map[string]bool{}
	eachKey(reflect.TypeFor[api.Job](), nil, func(block reflect.Type, path []parse.Field) {
		key := path[len(path)-1].Name
		reached[block.Name()+"."+key] = true
		if _, ok := sectionOf(block).rule(key); !ok {
			t.Errorf("%s.%s has no rule", block.Name(), key)
		}
	})
	for _, s := range language {
		for _, key := range append(strings.Fields(s.plain), sortedKeys(s.rules)...) {
			if !reached[s.block.Name()+"."+key] {
				t.Errorf("%s.%s has a rule, but is not in the language", s.block.Name(), key)
			}
		}
	}
}

// jobWith returns a job that sets only the key at path, to a value that is not its default.
func jobWith(path []parse.Field) *api.Job {
	job := &api.Job{}
	v := reflect.ValueOf(job).Elem()
	for _, field := range path {
		v = fill(v.FieldByIndex(field.Index))
	}
	return job
}

// fill gives v a value, and returns the innermost part of that.
func fill(v reflect.Value) reflect.Value {
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		return fill(v.Elem())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		return fill(v.Index(0))
	case reflect.Map:
		item := reflect.New(v.Type().Elem()).Elem()
		inner := fill(item)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(reflect.ValueOf("x"), item)
		return inner
	case reflect.String, reflect.Interface:
		v.Set(reflect.ValueOf("x").Convert(v.Type()))
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Struct:
	default:
		v.Set(reflect.ValueOf(7).Convert(v.Type()))
	}
	return v
}

func TestEveryKeyIsTreatedAsClassified(t *testing.T) {
	eachKey(reflect.TypeFor[api.Job](), nil, func(block reflect.Type, path []parse.Field) {
		key := path[len(path)-1].Name
		r, _ := sectionOf(block).rule(key)
		file := &File{Job: jobWith(path)}
		file.Effective() // must cope with a job as bare as this
		got := supported
		for _, p := range file.Validate() {
			if strings.HasSuffix(p.Message, key+" is ignored: "+r.reason) && p.Warning {
				got = ignored
			} else if strings.HasSuffix(p.Message, key+" is not supported: "+r.reason) && !p.Warning {
				got = refused
			}
		}
		if got != r.treatment {
			t.Errorf("%s.%s: got verdict %d, want %d", block.Name(), key, got, r.treatment)
		}
	})
}

func TestCompatibilityPageIsCurrent(t *testing.T) {
	const page = "../docs/compatibility.md"
	const marker = "<!-- The rest is generated: go test ./jobspec -run Compatibility -update -->\n"
	content, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	written, generated, _ := strings.Cut(string(content), marker)
	if want := reference(); *update {
		if err := os.WriteFile(page, []byte(written+marker+want), 0o600); err != nil {
			t.Fatal(err)
		}
	} else if generated != want {
		t.Errorf("%s is out of date; run this test with -update", page)
	}
}

func reference() string {
	var out strings.Builder
	fmt.Fprintf(&out, `
## Limits

| What | Limit |
|---|---|
| A job file, a variable file, or a file read by a function | %d MiB |
| Tokens in one file; a heredoc line counts as one | %d |
| Heredocs and strings | About 12,000 lines of 100 bytes in one; text from `+"`file`"+` does not count |
| Nesting of blocks, expressions, values and locals | %d levels |
| Blocks, with dynamic ones expanded | %d |
| All values that expressions compute, intermediate ones included | %d MiB |
| Text in a job | %d MiB |
| Text that one task's references stand for when it runs | %d MiB |
| A group's count | %d |
| Tasks in all allocations of a job | %d |
| The name of a job, group or task | %d bytes |
| Errors listed at once | %d |

## Blocks and keys

A block that is ignored or refused is so with all that it holds. A key that is set to Nomad's default gives no warning.
`, parse.MaxFileSize>>20, parse.MaxTokens, parse.MaxNesting, parse.MaxBlocks, parse.MaxWork>>20, maxJobSize>>20, interp.MaxExpansion>>20,
		maxCount, maxInstances, maxNameSize, parse.MaxProblems)
	for _, s := range language {
		var keys table
		for _, field := range parse.Fields(s.block) {
			r, _ := s.rule(field.Name)
			keys.add(field.Name, r)
		}
		keys.write(&out, s.title)
	}
	out.WriteString("\n## Driver config\n")
	for _, name := range drivers.Names() {
		var keys table
		builtin, _ := drivers.Lookup(name)
		keys.addDriverKeys("", builtin.Keys())
		keys.write(&out, name)
	}
	return out.String()
}

func (t *table) addDriverKeys(prefix string, keys driverconfig.Keys) {
	for _, name := range sortedKeys(keys) {
		path := prefix + name
		switch target := keys[name].(type) {
		case driverconfig.Block:
			t.addDriverKeys(path+".", target())
		case driverconfig.Blocks:
			if path == "mounts" {
				t.add(path, remark("A list of objects with the keys of `mount`."))
			} else {
				t.addDriverKeys(path+".", target())
			}
		case driverconfig.Ignored:
			t.add(path, ignore(string(target)))
		case driverconfig.Refused:
			t.add(path, refuse(string(target)))
		default:
			t.add(path, remark(""))
		}
	}
}

// table has one row for all the keys that have the same rule.
type table []row

type row struct {
	rule
	keys []string
}

func (t *table) add(key string, r rule) {
	i := slices.IndexFunc(*t, func(row row) bool { return row.treatment == r.treatment && row.reason == r.reason })
	if i < 0 {
		i, *t = len(*t), append(*t, row{rule: r})
	}
	(*t)[i].keys = append((*t)[i].keys, key)
}

func (t table) write(out *strings.Builder, title string) {
	status := map[treatment]string{supported: "Supported", ignored: "Ignored with a warning", refused: "Refused"}
	slices.SortStableFunc(t, func(a, b row) int {
		return 2*int(b.treatment-a.treatment) + min(len(a.reason), 1) - min(len(b.reason), 1)
	})
	fmt.Fprintf(out, "\n### %s\n\n| Keys | Status | Note |\n|---|---|---|\n", title)
	for _, row := range t {
		note := row.reason
		if row.treatment != supported {
			note = strings.ToUpper(note[:1]) + note[1:] + "."
		}
		fmt.Fprintf(out, "| `%s` | %s | %s |\n", strings.Join(row.keys, "`, `"), status[row.treatment], note)
	}
}
