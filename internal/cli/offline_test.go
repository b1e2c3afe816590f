package cli_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	nomad "github.com/hashicorp/nomad/api"
)

const variableJob = `variable "a" { default = "default" }
variable "b" { default = "default" }
variable "c" { default = "default" }
variable "d" { default = "default" }
job "j" {
  task "t" {
    driver = "raw_exec"
    config { command = "${var.a} ${var.b} ${var.c} ${var.d} é" }
  }
}
`

func TestParseTakesVariablesAndStandardInput(t *testing.T) {
	r := newHarness(t)
	command := func(out string) string {
		return decode[struct{ Job nomad.Job }](t, out).Job.TaskGroups[0].Tasks[0].Config["command"].(string)
	}
	for _, name := range []string{"a", "b", "c"} {
		r.Setenv("NOMAD_VAR_"+name, "env")
	}
	job, vars := r.File("my job.txt", variableJob), "a = \"file\"\nb = \"file\""
	const want = "x,y=z file env default é"
	equal(t, command(r.Must("parse", "--var", "a=x,y=z", "--var-file", r.File("vars", vars), job)), want)
	equal(t, command(r.RunWithInput(vars, "parse", job, "--var", "a=x,y=z", "--var-file", "-").Expect(0).Stdout), want)

	var asWindowsSavesIt []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + strings.ReplaceAll(variableJob, "\n", "\r\n"))) {
		asWindowsSavesIt = append(asWindowsSavesIt, byte(unit), byte(unit>>8))
	}
	equal(t, r.RunWithInput(string(asWindowsSavesIt), "parse", "-").Expect(0).Stdout, r.Must("parse", job))
	r.Run("parse", "-", "--var-file", "-").Expect(2, "standard input can be read once")
	r.RunWithInput("job {", "parse", "-").Expect(1, `^<stdin>:1: `)
}

func TestValidateListsTheProblemsOfEveryFile(t *testing.T) {
	r := newHarness(t)
	r.File("good.hcl", variableJob)
	r.File("typo.hcl", strings.Replace(variableJob, "driver", "drivr", 1))
	r.File("warned.hcl", strings.Replace(variableJob, `job "j" {`, "job \"j\" {\n  spread { attribute = \"${node.datacenter}\" }", 1))
	r.Run("validate", "good.hcl", "warned.hcl").Expect(0, `^good\.hcl: valid$`, `^warned\.hcl:\d+: warning: `, `^warned\.hcl: valid$`)
	r.Run("validate", "typo.hcl", "absent.hcl", "good.hcl").Expect(1, `^typo\.hcl:7: .*did you mean "driver"`, `^absent\.hcl: .*no such file`, `^good\.hcl: valid$`)
	r.File("both.hcl", strings.Replace(variableJob, `job "j" {`, "job \"j\" {\n  cuont = 2\n  type = \"servce\"", 1))
	r.Run("validate", "both.hcl").Expect(1, `^both\.hcl:6: .*unknown key "cuont"`, `^both\.hcl:7: .*did you mean "service"`)
	verdicts := decode[[]struct{ Valid bool }](t, r.Run("validate", "--json", "typo.hcl", "good.hcl").Expect(1).Stdout)
	if len(verdicts) != 2 || verdicts[0].Valid || !verdicts[1].Valid {
		t.Errorf("the verdicts are %v", verdicts)
	}
}

func TestEveryExampleIsValidWithoutWarnings(t *testing.T) {
	r := newHarness(t)
	examples, _ := filepath.Glob(example(t, "*"))
	equal(t, r.Run(append([]string{"validate"}, examples...)...).Expect(0).Stderr, "")
}

func TestMistakesInACommandLineGetAdvice(t *testing.T) {
	r := newHarness(t)
	r.Run("stauts", "--json").Expect(2, `unknown command "stauts"; did you mean "status"\?`)
	r.Run("var", "putt").Expect(2, `did you mean "put"\?`)
	r.Run("validate", "-var=a=b", "x").Expect(2, `unknown flag -var; did you mean "--var"\?`)
	r.Run("up", "--consul-adr", "x").Expect(2, `did you mean "--consul-addr"\?`)
	r.Run("up").Expect(2, `an argument is missing: runtime up FILE\.\.\.$`)
	r.Run("version").Expect(0, `^Troupe \S+$`)
	r.Run("completion", "bash").Expect(0, "__start_runtime")
}

func TestReplayChecksAndShowsAJournal(t *testing.T) {
	r := newHarness(t)
	r.Up(example(t, "hello"), shellJob{name: "other", kind: "batch", script: "true"}.file(r)).Wait().Expect(0)
	r.Run("replay", "-v", r.DataDir).Expect(0, "StartTask", "other/", "the actors did the same again")
	equal(t, strings.Count(r.Must("replay", "--quiet", r.DataDir), "\n"), 1)
	if filtered := r.Run("replay", "-v", r.DataDir, "--job", "hello", "--task", "hello").Expect(0, "StartTask"); strings.Contains(filtered.Stdout, "other/") {
		t.Errorf("another job shows: %s", filtered)
	}
	r.Run("replay", r.DataDir, "--mermaid").Expect(0, `\AsequenceDiagram\n`)
	states := decode[[]struct{ Addr string }](t, r.Must("replay", r.DataDir, "--until", "1", "--actor", "node"))
	if len(states) != 1 || states[0].Addr != "node" {
		t.Errorf("the states are of %v", states)
	}
	r.Run("replay", r.DataDir, "--until", "1", "--actor", "hello").Expect(1, `no actor "hello"`)

	segments, _ := filepath.Glob(r.DataDir + "/journal/*")
	content, err := os.ReadFile(segments[0])
	if err != nil {
		t.Fatal(err)
	}
	content[len(content)/2] ^= 0xff
	r.Run("replay", r.File(filepath.Base(segments[0]), string(content))).Expect(1, "damaged")
	r.Run("replay", r.TempDir()).Expect(1, "journal")
}

func TestSimRepeatsItself(t *testing.T) {
	r := newHarness(t)
	args := []string{"sim", example(t, "greeter"), "--seed", "7"}
	first := r.Run(args...).Expect(0, "greeter", `^seed 7: .* trace hash [0-9a-f]{32}$`).Stdout
	r.Setenv("GOMAXPROCS", "1")
	equal(t, r.Must(args...), first)
	if r.Must(append(args, "--faults", "none")...) == first {
		t.Error("--faults changes nothing")
	}
	sweep := r.Run("sim", "--seeds", "20", example(t, "hello")).Expect(0, `^20 seeds passed`)
	if !strings.Contains(sweep.Stderr, "#] 20/20\n") || strings.Contains(sweep.Stdout, "#") {
		t.Errorf("the progress bar belongs on stderr: %s", sweep)
	}
}

func TestSimJudgesAJob(t *testing.T) {
	r := newHarness(t)
	job := func(name, template string) string {
		return r.File(name, `job "web" {
  group "api" {
    count = 2
    task "main" {
      driver = "raw_exec"
      config { command = "/bin/web" }
      template {
        destination = "local/n"
        data        = "`+template+`"
      }
    }
  }
}`)
	}
	good, page := job("good.nomad.hcl", `{{ key \"n\" | parseInt }}`), filepath.Join(t.TempDir(), "page.html")
	r.Run("sim", good, "--faults", "none", "--html", page).Expect(0, `^web.api +2 +2 +0s +2 +v0 successful$`, "No program ran")
	if html, _ := os.ReadFile(page); !strings.Contains(string(html), "Simulation of seed 1") || !strings.Contains(string(html), "api[1]") {
		t.Errorf("the page lacks its title or a lane: %.200s", html)
	}
	r.Run("sim", good, "--set", "n=a b", "--seeds", "5").Expect(1, `template local/n: line 1: .*parseInt`, `--set 'n=a b' --seed 1 --faults none$`)
	r.Run("sim", good, "--bad-version", "--min-healthy", "2", "--json").Expect(1, `"Needed": 2`, `"Repeat": ".* --min-healthy 2 --bad-version --seed 1 --faults none"`)
	r.Run("sim", good, "--then", good, "--seeds", "3", "--faults", "none").Expect(0, `^web.api +2 +1 \(seed 1\) +0s +6 successful$`)
	r.Run("sim", good, "--set", "n").Expect(2, "KEY=VALUE")
	r.Run("sim", "--min-healthy", "1").Expect(1, "need a job file")
}
