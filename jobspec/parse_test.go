package jobspec_test

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/troupe/troupe/jobspec"
)

func parse(t testing.TB, src string, options jobspec.Options) *jobspec.File {
	t.Helper()
	file, err := jobspec.Parse("job.hcl", []byte(src), options)
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func parseProblems(t *testing.T, src string, options jobspec.Options) jobspec.Problems {
	t.Helper()
	file, err := jobspec.Parse("job.hcl", []byte(src), options)
	problems, ok := errors.AsType[jobspec.Problems](err)
	if !ok || file != nil {
		t.Fatalf("got a file: %t, and the error %v; want only problems", file != nil, err)
	}
	return problems
}

// expect checks that there is exactly one problem for each of the texts, in order, whose line of output holds it.
func expect(t *testing.T, problems jobspec.Problems, want ...string) {
	t.Helper()
	if !slices.EqualFunc(problems, want, func(p jobspec.Problem, text string) bool { return strings.Contains(p.String(), text) }) {
		t.Errorf("got:\n%.3000v\nwant:\n%s", problems, strings.Join(want, "\n"))
	}
}

func write(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// withMeta returns a job whose meta key v is the expression, on line 3.
func withMeta(expr string) string { return "job \"j\" {\nmeta {\nv = " + expr + "\n}\n}\n" }

func TestExpressions(t *testing.T) {
	const declarations = `
		variable "n" { default = 2 }
		variable "o" {
			type    = object({a = string, b = optional(number, 7)})
			default = {a = "x"}
		}
		locals {
			first  = "${local.second}-${NOMAD_DC}"
			second = var.n * 2
		}`
	for expr, want := range map[string]string{
		`"${NOMAD_PORT_http}:${attr.unique.network.ip-address}"`: "${NOMAD_PORT_http}:${attr.unique.network.ip-address}",
		`node.class`: "${node.class}",
		`"${ meta.a } ${meta.b[0]} ${env["a.b"]}"`:                 `${ meta.a } ${meta.b[0]} ${env["a.b"]}`,
		`"$${var.n} %%{x}"`:                                        "${var.n} %{x}",
		`format("%s/%03d", NOMAD_TASK_DIR, var.n)`:                 "${NOMAD_TASK_DIR}/002",
		`join(",", [for x in [1, 2] : "${x}${y}"])`:                "1${y},2${y}",
		`jsonencode({for k, v in {a = 1} : k => v if v > 0})`:      `{"a":1}`,
		`jsonencode({plain = 1, (NOMAD_DC) = 2})`:                  `{"${NOMAD_DC}":2,"plain":1}`,
		`"%{for x in ["a", "b"]}${x}%{endfor}%{if true}!%{endif}"`: "ab!",
		`local.first`:                                  "4-${NOMAD_DC}",
		`var.o.b`:                                      "7",
		`try(var.o.missing, "none")`:                   "none",
		`var.n > 1 ? "many" : "one"`:                   "many",
		`convert(["1"], list(number))[0] + 1`:          "2",
		`join("", reverse([{a = 1}, {a = 2}][*].a))`:   "21",
		`reverse("ab")`:                                "ba",
		`max([1, 3]...)`:                               "3",
		`yamldecode("a: [x]").a[0]`:                    "x",
		`cidrhost("10.0.0.0/24", 5)`:                   "10.0.0.5",
		`regex_replace("a1", "[0-9]", "<$0>")`:         "a<1>",
		"<<-EOT\n    {{ a }}\n      ${var.n}\n    EOT": "{{ a }}\n  2\n",
	} {
		t.Run(expr, func(t *testing.T) {
			if got := parse(t, withMeta(expr)+declarations, jobspec.Options{}).Job.Meta["v"]; got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}

func TestStrongerSourceOfAVariableWins(t *testing.T) {
	src := withMeta(`join(" ", concat([var.a, var.b, var.c, var.d, var.e, var.f, var.n + 1], var.l))`) + `
		variables {
			a = "default"
			b = "default"
			c = "default"
			d = "default"
			e = "default"
			f = "default"
			n = 0
		}
		variable "l" { type = list(string) }`
	dir := t.TempDir()
	t.Setenv("NOMAD_VAR_a", "process")
	got := parse(t, src, jobspec.Options{
		Environ:  []string{"NOMAD_VAR_b=env", "NOMAD_VAR_c=env", "NOMAD_VAR_other=1", "NOMAD_VAR_n=4"},
		VarFiles: []string{write(t, dir, "one", "c = \"hcl\"\nd = \"hcl\""), write(t, dir, "two", `{"d": "${json}", "e": "json"}`)},
		VarText:  "e = \"text\"\nf = \"text\"",
		Vars:     []string{"f=early", `f=a="${b}"`, `l=["x", "y"]`},
	}).Job.Meta["v"]
	if want := `default env hcl ${json} text a="${b}" 5 x y`; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestEveryProblemWithVariablesIsListedOnce(t *testing.T) {
	path := write(t, t.TempDir(), "vars", "\nimgae = 1")
	expect(t, parseProblems(t, `variable "image" {}
		variable "port" {
			default = 80
			validation {
				condition     = var.port > 1024
				error_message = "Use a high port."
			}
		}
		variable "n" { type = number }
		locals {
			a = local.b
			b = local.a
			c = local.aa
		}
		job "j" {
			name      = "${var.image}${var.n}${local.a}"
			namespace = var.prot
		}`, jobspec.Options{Vars: []string{"n=many", "bare"}, VarFiles: []string{path, path + "-gone"}}),
		`--var n: variable "n" is of type number`,
		`vars:2: variable "imgae" is given a value, but the job does not declare it; did you mean "image"?`,
		`vars-gone: cannot read the file: no such file`,
		`job.hcl: --var bare has no value`,
		`job.hcl:1: variable "image" has no value`,
		`job.hcl:5: variable "port" has an invalid value: Use a high port.`,
		`job.hcl:11: local.a depends on itself: a -> b -> a`,
		`job.hcl:13: local.aa is not declared; did you mean "a"?`,
		`job.hcl:17: job "j": var.prot is not declared; did you mean "port"?`)
}

func TestEveryProblemWithBlocksIsListedOnceWithItsLine(t *testing.T) {
	expect(t, parseProblems(t, `job "j" {
		datacentres = ["a"]
		group "g" {
			count = "many"
			restart = {}
			dynamic "task" {
				for_each = ["a", "b"]
				labels   = [task.value]
				content {
					templat {}
					kill_timeout = "5"
					user {}
					lifecycle {}
					driver = uppr("x")
					leader = flag
				}
			}
			task {}
			volume "v" {}
			volume "v" {}
			update { canary = 1.5 }
		}
	}
	job "k" {}`, jobspec.Options{}),
		`:2: job "j": unknown key "datacentres"; did you mean "datacenters"?`,
		`:4: job "j", group "g": count must be a whole number`,
		`:5: job "j", group "g": restart is a block`,
		`:10: job "j", group "g", task "a": unknown block "templat"; did you mean "template"?`,
		`:11: job "j", group "g", task "a": kill_timeout must be a duration`,
		`:12: job "j", group "g", task "a": user is not a block`,
		`:13: job "j", group "g", task "a": a lifecycle block needs hook`,
		`:14: job "j", group "g", task "a": unknown function "uppr"; did you mean "upper"?`,
		`:15: job "j", group "g", task "a": leader must be true or false, which a runtime reference cannot give`,
		`:18: job "j", group "g": a task block needs exactly one label`,
		`:20: job "j", group "g": this volume block repeats the one on line 19`,
		`:21: job "j", group "g": canary must be a whole number`,
		`:24: a file holds one job`)
}

func TestDynamicBlocksAndConfigShapes(t *testing.T) {
	job := parse(t, `job "j" {
		vault { policies = ["outer"] }
		dynamic "group" {
			for_each = { web = [80, 443] }
			iterator = g
			labels   = [g.key]
			content {
				vault { role = g.key }
				task "t" {
					env = { "a.b" = g.key }
					config {
						labels = { inner = { n = 1.5 } }
						named "x" { on = true }
						dynamic "mount" {
							for_each = g.value
							content { target = "/${g.key}/${mount.key}/${mount.value}" }
						}
					}
				}
			}
		}
		task "lone" {}
	}`, jobspec.Options{}).Job
	lone, web := job.TaskGroups[0], job.TaskGroups[1].Tasks[0]
	if *lone.Name != "lone" || lone.Tasks[0].Vault.Policies[0] != "outer" || web.Vault.Role != "web" || web.Env["a.b"] != "web" {
		t.Errorf("got %v", tree(t, job))
	}
	config, _ := json.Marshal(web.Config)
	want := `{"labels":[{"inner":{"n":1.5}}],"mount":[{"target":"/web/0/80"},{"target":"/web/1/443"}],"named":[{"x":[{"on":true}]}]}`
	if string(config) != want {
		t.Errorf("got %s, want %s", config, want)
	}
}

func TestFileFunctionsStartAtTheJobsFolder(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "a b.tpl", "${kept}\r\n")
	path := write(t, dir, "job", withMeta(`jsonencode([file("a b.tpl"), file("~/a b.tpl"), fileexists("no"), fileset(".", "*.tpl")])`))
	file, err := jobspec.ParseFile(path, jobspec.Options{Environ: []string{"HOME=" + dir}})
	if err != nil {
		t.Fatal(err)
	}
	if got, want := file.Job.Meta["v"], `["${kept}\r\n","${kept}\r\n",false,["a b.tpl"]]`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	expect(t, parseProblems(t, withMeta(`file("`+dir+`")`), jobspec.Options{}), "is not a regular file")
	expect(t, parseProblems(t, withMeta(`file("~/a")`), jobspec.Options{}), "HOME is not set")
}

func TestNoFilesRefusesEveryFileFunction(t *testing.T) {
	path := write(t, t.TempDir(), "private", "text")
	for _, name := range []string{"file", "filebase64", "fileexists", "fileset", "abspath", "pathexpand"} {
		expect(t, parseProblems(t, withMeta(name+`("`+path+`")`), jobspec.Options{NoFiles: true}), "file functions are off here")
	}
}

func TestJSONProblemsHaveLines(t *testing.T) {
	expect(t, parseProblems(t, "{\n\"ID\": \"j\",\n}", jobspec.Options{}), "job.hcl:3: invalid JSON")
	expect(t, parseProblems(t, `{"job": {"web": {}}}`, jobspec.Options{}), "the job has no ID")
	expect(t, parseProblems(t, `{"ID": "j",
		"Priority": "high",
		"TaskGroups": [{"Tasks": [{"KillTimeout": "5s"}]}],
		"id": "k"}`, jobspec.Options{}),
		":2: Priority must be a whole number", ":3: KillTimeout must be a whole number of nanoseconds", ":4: id is set twice")

	const job = `{"ID": "j", "VaultToken": null, "TaskGroups": [{"Name": "g",
		"Cuont": 2, "Tasks": [{"Name": "a", "Driver": "exec", "Config": {"command": "x"}},
		{"Name": "b", "Driver": "exec", "Config": {"command": "x"},
		"KillSignal": "nope"}]}]}`
	for _, src := range []string{job, `{"Job": ` + job + `}`} {
		expect(t, parse(t, src, jobspec.Options{}).Validate(),
			`:2: warning: unknown field "Cuont" is ignored; did you mean "Count"?`, `:4: job "j", group "g", task "b": kill_signal`)
	}
}

func TestFilesGiveTheSameResultHoweverTheyWereSaved(t *testing.T) {
	inUTF16 := func(order binary.AppendByteOrder, text string) string {
		var encoded []byte
		for _, unit := range utf16.Encode([]rune(text)) {
			encoded = order.AppendUint16(encoded, unit)
		}
		return string(encoded)
	}
	crlf := func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") }
	ways := map[string]func(string) string{
		"clean":            func(s string) string { return s },
		"mark":             func(s string) string { return "\ufeff" + s },
		"CRLF":             crlf,
		"CR":               func(s string) string { return strings.ReplaceAll(s, "\n", "\r") },
		"no final newline": func(s string) string { return strings.TrimSuffix(s, "\n") },
		"UTF-16 LE":        func(s string) string { return inUTF16(binary.LittleEndian, "\ufeff"+crlf(s)) },
		"UTF-16 BE":        func(s string) string { return inUTF16(binary.BigEndian, "\ufeff"+s) },
	}
	sources := map[string]string{
		"job.json": "variable \"x\" {}\n" + withMeta("<<EOT\né\n${var.x}EOT\nEOT"),
		"job.hcl":  "{\n\"ID\": \"j\", \"Meta\": {\"v\": \"é\\n🎭\\nEOT\\n\"}\n}\n",
	}
	for way, save := range ways {
		for name, src := range sources {
			t.Run(way+" "+name, func(t *testing.T) {
				dir := t.TempDir()
				options := jobspec.Options{VarFiles: []string{write(t, dir, "my vars.json", save("x = <<EOT\n🎭\nEOT\n"))}}
				file, err := jobspec.ParseFile(write(t, dir, "my "+name, save(src)), options)
				if err != nil {
					t.Fatal(err)
				}
				if got, want := file.Job.Meta["v"], "é\n🎭\nEOT\n"; got != want {
					t.Errorf("got %q, want %q", got, want)
				}
				if piped := parse(t, save(src), options); !reflect.DeepEqual(piped.Job, file.Job) {
					t.Error("Parse and ParseFile differ")
				}
			})
		}
	}
	expect(t, parseProblems(t, withMeta("\"caf\xe9\""), jobspec.Options{}), "job.hcl:3: byte 0xE9 is not UTF-8")
	expect(t, parseProblems(t, inUTF16(binary.LittleEndian, withMeta("1")), jobspec.Options{}),
		"job.hcl:1: the file holds a zero byte, so it is UTF-16 without a byte-order mark, UTF-32, or not text; save it as UTF-8")
	expect(t, parseProblems(t, "", jobspec.Options{}), "the file has no job")
}

func TestProblemsAreSafeForATerminal(t *testing.T) {
	problem := jobspec.Problem{File: "a\x1b[2J", Line: 2, Message: "é\n\u202eb", Warning: true}
	if got, want := problem.String(), "a [2J:2: warning: é  b"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAKeyInTheWrongBlockIsToldWhereItBelongs(t *testing.T) {
	for src, want := range map[string]string{
		inTask(`max_run_duration = "1h"`): `unknown key "max_run_duration"; it belongs in the block group`,
		inJob(`max_run_duration = "1h"`):  `unknown key "max_run_duration"; it belongs in the block group`,
		inGroup("template {}"):            `unknown block "template"; it belongs in the block task`,
		inGroup(`kill_timeout = "1s"`):    `it belongs in the block sidecar_task or task`,
	} {
		if _, err := jobspec.Parse("job.hcl", []byte(src), jobspec.Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
