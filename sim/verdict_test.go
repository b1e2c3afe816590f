package sim_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/sim"
)

func TestMain(m *testing.M) {
	troupe.RunHelper()
	os.Exit(m.Run())
}

// shop is a job with three replicas that works, until edits replace parts of its text, in pairs.
func shop(t *testing.T, edits ...string) []*jobspec.File {
	t.Helper()
	source := `job "shop" {
  group "api" {
    count = 3
    network {
      port "http" {}
    }
    update {
      max_parallel      = 1
      min_healthy_time  = "4s"
      healthy_deadline  = "20s"
      progress_deadline = "30s"
      auto_revert       = true
    }
    service {
      name = "shop"
      port = "http"
      check {
        type     = "tcp"
        interval = "1s"
        timeout  = "1s"
      }
    }
    # group
    task "server" {
      driver = "raw_exec"
      config { command = "/bin/server" }
      # task
      template {
        destination = "local/pool"
        splay       = "1s"
        data        = <<EOT
{{ key "shop/pool" }}
EOT
      }
    }
  }
}`
	for i := 0; i < len(edits); i += 2 {
		if !strings.Contains(source, edits[i]) {
			t.Fatalf("the job has no %s", edits[i])
		}
		source = strings.Replace(source, edits[i], edits[i+1], 1)
	}
	return []*jobspec.File{parse(t, source)}
}

const poolTemplate = `{{ key "shop/pool" }}`

func judge(t *testing.T, jobs []*jobspec.File, scenario sim.Scenario) *sim.Verdict {
	t.Helper()
	result, err := sim.Run(sim.RunOptions{Seed: 1, Jobs: jobs, Scenario: scenario, Faults: sim.Faults{}})
	if err != nil || result.Violation != nil {
		t.Fatal(err, result.Violation)
	}
	return result.Verdict
}

func TestAWrongJobGetsItsCause(t *testing.T) {
	for name, c := range map[string]struct {
		edits []string
		data  map[string]string
		want  string
	}{
		"static port":       {edits: []string{`"http" {}`, `"http" { static = 8080 }`}, want: `port "http" has static = 8080.*count = 3`},
		"slow check":        {edits: []string{`interval = "1s"`, `interval = "30s"`}, want: `service "shop" has interval = 30s.*healthy_deadline = 20s`},
		"distinct hosts":    {edits: []string{"# group", "constraint { distinct_hosts = true }"}, want: "cannot be placed: constraint distinct_hosts"},
		"misspelt field":    {edits: []string{poolTemplate, "{{ key \"a\" | parseJSON }}\n{{ range service \"db\" }}{{ .Prot }}{{ end }}"}, want: `local/pool: line 2: .*can't evaluate field Prot`},
		"text for a number": {edits: []string{poolTemplate, `{{ key "shop/pool" | add 1 }}`}, want: `local/pool: line 1: .*add`},
		"given value":       {edits: []string{poolTemplate, `{{ key "shop/pool" | parseInt }}`}, data: map[string]string{"shop/pool": "many"}, want: `local/pool: line 1: .*parseInt`},
		"given secret": {
			edits: []string{poolTemplate, `{{ with secret "db" }}{{ .Data.data.pasword }}{{ end }}`, "# task", "vault {}", `splay       = "1s"`, "error_on_missing_key = true"},
			data:  map[string]string{"secret:db": `{"password":"x"}`}, want: `no entry for key "pasword"`,
		},
		"no vault block":   {edits: []string{poolTemplate, `{{ with secret "db" }}{{ .Data.a }}{{ end }}`}, want: "vault block"},
		"unset variable":   {edits: []string{poolTemplate, `{{ mustEnv "NOMAD_PORT_htpp" }}`}, want: "NOMAD_PORT_htpp"},
		"not an env file":  {edits: []string{poolTemplate, `POOL: 5`, `splay       = "1s"`, "env = true"}, want: "line 1 of its output is not NAME=VALUE"},
		"endless template": {edits: []string{poolTemplate, `{{ define "a" }}{{ template "a" }}{{ end }}{{ template "a" }}`}, want: "template local/pool: it recurses"},
		"batch": {
			edits: []string{`job "shop" {`, "job \"shop\" {\ntype = \"batch\"\nperiodic { crons = [\"@daily\"] }", poolTemplate, `{{ "x" | parseInt }}`, "update {", "/*", "true\n    }", "*/"},
			want:  `^[^\n]*local/pool: line 1: .*parseInt.*$`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			v := judge(t, shop(t, c.edits...), sim.Scenario{Data: c.data})
			if len(v.Problems) != 1 || !regexp.MustCompile(c.want).MatchString(strings.Join(v.Problems[0].Causes, "\n")) {
				t.Errorf("got %+v, want a cause like %s", v, c.want)
			}
		})
	}
}

func TestMadeUpValuesWork(t *testing.T) {
	for text, doubt := range map[string]string{
		`{{ key "a" | parseInt | add 1 }} {{ key "b" | parseBool }} unhealthy_threshold crash poison`:                         "",
		`{{ with key "a" | parseJSON }}{{ .db.port | add 1 }}{{ end }} {{ key "b" | base64Decode }} {{ key "c" | parseInt }}`: "",
		`{{ range tree "a" }}{{ .Key }}{{ .Value | parseInt }}{{ end }}{{ range service "db" }}{{ .Port }}{{ end }}`:          "",
		`{{ with secret "kv/data/db" }}{{ .Data.data.user | toUpper }}{{ end }}{{ with pkiCert "p" }}{{ .Cert }}{{ end }}`:    "",
		`{{ with nomadVar "nomad/jobs/shop" }}{{ .user.Value }}{{ end }}{{ range nomadService "db" }}{{ .Port }}{{ end }}`:    "",
		`{{ mustEnv "NOMAD_PORT_http" | parseInt }}{{ mustEnv "node.unique.name" }}{{ mustEnv "VAULT_TOKEN" }}`:               "",
		`{{ with node }}{{ .Node.Address }}{{ end }}{{ range services }}{{ .Name }}{{ end }}{{ range nodes }}{{ end }}`:       "",
		`{{ index (key "a" | split ";") 7 }}`: "give it real data",
		`{{ (index (service "db") 1).Port }}`: "more than one instance",
	} {
		v := judge(t, shop(t, poolTemplate, text, "# task", "vault {}", "count = 3", "count = 1"), sim.Scenario{})
		if notes := strings.Join(v.Notes, "\n"); v.Failed() || !v.Groups[0].WasHealthy || (notes == "") != (doubt == "") || !strings.Contains(notes, doubt) {
			t.Errorf("%s: %+v", text, v)
		}
	}
}

func TestScenarios(t *testing.T) {
	next := shop(t, "/bin/server", "/bin/server2")
	atOnce := shop(t, "max_parallel      = 1", "max_parallel = 3")
	for name, c := range map[string]struct {
		jobs     []*jobspec.File
		scenario sim.Scenario
		want     string
	}{
		"nothing":              {shop(t), sim.Scenario{MinHealthy: 3}, "fewest 3, at the end 3, successful"},
		"an upgrade":           {shop(t), sim.Scenario{Then: next, MinHealthy: 2}, "fewest 2, at the end 3, successful, successful"},
		"the same version":     {shop(t), sim.Scenario{Then: shop(t), MinHealthy: 3}, "fewest 2, at the end 3, successful, successful, too few"},
		"all at once":          {shop(t), sim.Scenario{Then: shop(t, "max_parallel      = 1", "max_parallel = 3", "/bin/server", "/bin/2")}, "fewest 0, at the end 3, down, successful, successful"},
		"a canary":             {shop(t), sim.Scenario{Then: shop(t, "auto_revert       = true", "canary = 3", "/bin/server", "/bin/2")}, "fewest 3, at the end 3, successful, successful"},
		"a wrong upgrade":      {shop(t), sim.Scenario{Then: shop(t, `"http" {}`, `"http" { static = 80 }`)}, "fewest 2, at the end 3, successful, failed, successful, wrong upgrade"},
		"a bad version":        {shop(t), sim.Scenario{Then: next, BadVersion: true}, "fewest 2, at the end 3, successful, failed, successful"},
		"that is not reverted": {shop(t, "auto_revert       = true", ""), sim.Scenario{BadVersion: true}, "fewest 2, at the end 2, successful, failed"},
		"a bad key":            {shop(t), sim.Scenario{BadKey: "shop/pool"}, "fewest 2, at the end 3, successful"},
		"that all read":        {atOnce, sim.Scenario{BadKey: "shop/pool"}, "fewest 0, at the end 3, down, successful"},
	} {
		v := judge(t, c.jobs, c.scenario)
		g := v.Groups[0]
		got := fmt.Sprintf("fewest %d, at the end %d", g.Fewest, g.AtEnd)
		if g.WithNone > 500*time.Millisecond {
			got += ", down"
		}
		for _, d := range g.Deployments {
			got += ", " + string(d.State)
		}
		if len(v.Shortfalls) > 0 {
			got += ", too few"
		}
		if len(v.Problems) > 0 && v.Problems[0].Upgrade {
			got += ", wrong upgrade"
		}
		if got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestAShortfallShrinksToTheFaultsThatShowIt(t *testing.T) {
	jobs, scenario := shop(t), sim.Scenario{MinHealthy: 3}
	report, err := sim.Sweep(t.Context(), sim.SweepOptions{First: 1, Seeds: 100, Jobs: jobs, Scenario: scenario})
	if err != nil || len(report.Failures) != 1 || len(report.Failures[0].Faults) == 0 {
		t.Fatalf("got %+v, %v", report, err)
	}
	failure := report.Failures[0]
	for _, faults := range []sim.Faults{failure.Faults, failure.Faults[1:]} {
		result, err := sim.Run(sim.RunOptions{Seed: failure.Seed, Faults: faults, Jobs: jobs, Scenario: scenario})
		if all := len(faults) == len(failure.Faults); err != nil || result.Verdict.Failed() != all || all && !reflect.DeepEqual(*result.Failure, failure) {
			t.Errorf("faults %s give %+v (%v), and the sweep gave %+v", faults, result.Verdict, err, failure.Verdict)
		}
	}
	report, err = sim.Sweep(t.Context(), sim.SweepOptions{Seeds: 3, Jobs: jobs, Scenario: sim.Scenario{Then: jobs, MinHealthy: 2}, NoFaults: true})
	if g := report.Groups[0]; err != nil || len(report.Failures) > 0 || g.Fewest != 2 || g.Deployments["successful"] != 6 {
		t.Errorf("without faults: %+v, %v", report, err)
	}
}

func TestAScenarioThatMakesNoSenseIsRefused(t *testing.T) {
	for want, scenario := range map[string]sim.Scenario{
		"no template reads shop/poool": {BadKey: "shop/poool"},
		"has no first version":         {Then: shop(t, `job "shop"`, `job "other"`)},
		"must be a JSON object":        {Data: map[string]string{"secret:db": "x"}},
	} {
		if _, err := sim.Run(sim.RunOptions{Jobs: shop(t), Scenario: scenario}); !errors.Is(err, troupe.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestTheJobsOfTheManualAndTheExamplesPass(t *testing.T) {
	var files []*jobspec.File
	for _, pattern := range []string{"../README.md", "../docs/*.md", "../examples/*.nomad.hcl", "../examples/*/*.nomad.hcl"} {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			text, err := os.ReadFile(path)
			must(t, err)
			sources := []string{string(text)}
			if strings.HasSuffix(path, ".md") {
				sources = regexp.MustCompile(`(?ms)^job ".*?^}$`).FindAllString(string(text), -1)
			}
			for _, source := range sources {
				file, err := jobspec.Parse(path, []byte(source), jobspec.Options{Environ: []string{"NOMAD_VAR_app=/bin/app"}})
				must(t, err)
				files = append(files, file)
			}
		}
	}
	if len(files) < 8 {
		t.Fatalf("only %d jobs were found", len(files))
	}
	for _, file := range files {
		if v := judge(t, []*jobspec.File{file}, sim.Scenario{}); v.Failed() {
			t.Error(v.Problems)
		}
	}
}
