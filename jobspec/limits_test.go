package jobspec_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/jobspec"
)

// chain returns a job that uses the last of n locals, each made from the one before by step, where @ stands for that.
func chain(n int, first, step string) string {
	var src strings.Builder
	fmt.Fprintf(&src, "%slocals {\nl0 = %s\n", withMeta(fmt.Sprintf("length([local.l%d])", n)), first)
	for i := range n {
		fmt.Fprintf(&src, "l%d = %s\n", i+1, strings.ReplaceAll(step, "@", fmt.Sprintf("local.l%d", i)))
	}
	return src.String() + "}\n"
}

func TestPastALimitComesARefusalThatNamesIt(t *testing.T) {
	const deep, work, digits = "limit of 200 levels", "limit of 64 MiB", "limit of about 300 digits"
	many := func(s string) string { return strings.Repeat(s, 2000) }
	long := `"` + strings.Repeat("a", 20_000) + `"`
	var aliases strings.Builder
	aliases.WriteString(`a0: &a0 [x, x]\n`)
	for i := range 60 {
		fmt.Fprintf(&aliases, `a%d: &a%[1]d [*a%d, *a%[2]d]\n`, i+1, i)
	}
	for name, test := range map[string]struct{ src, want string }{
		"size":              {strings.Repeat("#", 2<<20+1), "limit of 2 MiB"},
		"tokens":            {strings.Repeat("\n", 200_001), "limit of 200000 tokens"},
		"blocks":            {many("a {\n"), deep},
		"brackets":          {withMeta(many("[")), deep},
		"mismatched":        {withMeta(many("(]")), deep},
		"unary":             {withMeta(many("!") + "true"), deep},
		"binary over lines": {withMeta("(" + many("1 +\n") + "1)"), deep},
		"conditional":       {withMeta(many("true ? 1 : ") + "1"), deep},
		"splat":             {withMeta("[]" + many("[*]")), deep},
		"interpolation":     {withMeta(many(`"${`)), deep},
		"directives":        {withMeta(`"` + many("%{if true}") + `"`), deep},
		"JSON":              {many(`{"a":`), deep},
		"jsondecode":        {withMeta(`jsondecode("` + many("[") + `")`), deep},
		"yamldecode":        {withMeta(`yamldecode("` + many("- ") + `")`), deep},
		"nested locals":     {chain(300, "1", "[@]"), deep},
		"doubled text":      {chain(60, `"aa"`, `"${@}${@}"`), work},
		"doubled list":      {chain(60, long, `[@, @]`), work},
		"loops":             {withMeta(`[for a in range(999) : [for b in range(999) : [for c in range(999) : ` + long + `]]]`), work},
		"small result":      {withMeta(`[for a in range(999) : [for b in range(999) : [` + long + `, 1][1]]]`), work},
		"type default":      {withMeta("1") + `variable "v" { type = object({a = optional(string, "${1e99999999} ")}) }`, digits},
		"long list":         {withMeta(`true ? [` + strings.Repeat("1,", 30_000) + `] : []`), work},
		"long heredoc":      {withMeta("<<EOT\n" + strings.Repeat("a\n", 50_000) + "EOT"), "limit of about 12,000 full lines"},
		"long number":       {withMeta(many("9")), digits},
		"hidden by try":     {withMeta(`try(indent(1e12, "a\nb"), "x")`), work},
		"format":            {withMeta(`format("%999999999s", "")`), work},
		"replace":           {withMeta(`replace(` + long + `, "a", ` + long + `)`), work},
		"regex_replace":     {withMeta(`regex_replace(` + long + `, "a", ` + long + `)`), work},
		"setproduct":        {withMeta(`setproduct(range(999), range(999), range(999))`), work},
		"bcrypt":            {withMeta(`bcrypt("a", 31)`), work},
		"YAML aliases":      {withMeta(`yamldecode("` + aliases.String() + `")`), work},
		"number":            {withMeta(`1e99999999`), digits},
		"numeral":           {withMeta(`"1e99999999" + 1`), digits},
		"formatted numeral": {withMeta(`format("%d", "1e99999999")`), digits},
		"dynamic": {`job "j" {
			dynamic "group" {
				for_each = range(999)
				labels   = ["g"]
				content {
					dynamic "service" {
						for_each = range(999)
						content {}
					}
				}
			}
		}`, "limit of 20000 blocks"},
	} {
		t.Run(name, func(t *testing.T) { expect(t, parseProblems(t, test.src, jobspec.Options{}), test.want) })
	}
}

func TestProblemsAreBounded(t *testing.T) {
	problems := parseProblems(t, "job \"j\" {\n"+strings.Repeat("nope {}\n", 500)+"}", jobspec.Options{})
	if len(problems) != 101 || !strings.Contains(problems[100].Message, "stopped after 100 problems") {
		t.Errorf("got %d problems, the last being %v", len(problems), problems[len(problems)-1])
	}
	problems = parse(t, inTask(strings.Repeat("artifact {}\n", 150)), jobspec.Options{}).Validate()
	if len(problems) != 101 || problems[100].Message != "and 50 more problems" {
		t.Errorf("got %d problems, the last being %v", len(problems), problems[len(problems)-1])
	}
}

func TestLargeRealisticJobIsWithinTheLimits(t *testing.T) {
	spec := compile(t, `locals {
		keys = {for i in range(500) : "t${i}" => "key/${i}"}
	}
	job "j" {
		dynamic "group" {
			for_each = local.keys
			labels   = [group.key]
			content {
				task "t" {
					driver = "raw_exec"
					config { command = "x" }
					env { TEXT = "${local.keys[group.key]} `+strings.Repeat("x", 2000)+`" }
				}
			}
		}
	}`)
	if len(spec.Groups) != 500 {
		t.Errorf("got %d groups, want 500", len(spec.Groups))
	}
}

func TestJobsWithoutAFileHaveLimitsToo(t *testing.T) {
	cycle := map[string]any{}
	cycle["self"] = cycle
	for want, change := range map[string]func(*api.Job){
		"a group block is null": func(j *api.Job) { j.TaskGroups = append(j.TaskGroups, nil) },
		"limit of 16 MiB":       func(j *api.Job) { j.Meta = map[string]string{"a": strings.Repeat("a", 17<<20)} },
		"limit of 20000 blocks": func(j *api.Job) {
			j.TaskGroups[0].Services = []*api.Service{{Checks: make([]api.ServiceCheck, 20_000)}}
		},
		"nested too deeply": func(j *api.Job) { j.TaskGroups[0].Tasks[0].Config = cycle },
	} {
		job := parse(t, inTask(""), jobspec.Options{}).Job
		change(job)
		expect(t, (&jobspec.File{Job: job}).Validate(), want)
	}
	expect(t, new(jobspec.File).Validate(), "there is no job")
}

func FuzzJob(f *testing.F) {
	paths, _ := filepath.Glob(filepath.Join(registrations, "*"+extension))
	for _, path := range paths {
		f.Add(read(f, path))
		f.Add(read(f, strings.TrimSuffix(path, extension)+".stored.json"))
	}
	f.Add([]byte(everything))
	f.Add([]byte(chain(3, `{a = [1, "${x}"]}`, `merge(@, {for k, v in @ : "${k}b" => try(v[*], null)})`)))
	f.Fuzz(func(t *testing.T, src []byte) {
		file, err := jobspec.Parse("job", src, jobspec.Options{NoFiles: true})
		if err != nil {
			if err.Error() == "" || strings.Contains(err.Error(), "runtime error") {
				t.Fatalf("the refusal is %q", err)
			}
			return
		}
		file.Effective()
		if spec, problems := file.Compile(jobspec.CompileOptions{}); (spec == nil) != (problems.Err() != nil) {
			t.Fatalf("got a spec: %t, with the problems:\n%v", spec != nil, problems)
		}
	})
}
