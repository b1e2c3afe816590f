package templates_test

import (
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/e2e/internal/operator"
)

func TestFaultsQuoteNothingThatATemplateRendered(t *testing.T) {
	n := newNode(t)
	consul := n.UseConsul()
	n.SetKey(consul, "word", "one")
	n.SetKey(consul, "password", `sesame"street//bigbird`)
	n.Boot(`log { level = "trace" }`)
	env := template("secrets/env", `WORD={{ key "password" | toJSON }}`, "env = true")
	script := func(destination, settings string) string {
		return template(destination, `{{ key "word" }}`, `change_mode = "script"`, "change_script {", settings, "}")
	}

	n.Submit(`job "start" {
	  group "g" {
	    ` + operator.Once + `
	    task "main" {
	      driver = "raw_exec"
	      env { INDIRECT = "${WORD}" }
	      config { command = "/no/${INDIRECT}" }
	      ` + env + `
	    }
	  }
	}`)
	n.Deploy(operator.Spec{ID: "prints", Task: script("secrets/word", `command = "sh"`+"\n"+`args = ["-c", "cat secrets/word; exit 1"]`)})
	n.Deploy(operator.Spec{ID: "missing", Task: env + script("secrets/word", `command = "/no/${WORD}"`)})
	prints := n.Running("prints", 1)[0]
	n.Running("missing", 1)
	n.SetKey(consul, "word", "rendered-text")

	expectFailure(t, n, "start", `/no/.* was not found`)
	n.Says("missing", `/no/.* was not found`)
	n.Says("prints", `exited with code 1`)
	if got := n.Read(prints, "main/change_script.log"); !strings.Contains(got, "rendered-text") {
		t.Errorf("the script's log holds %q", got)
	}
	expectNoLeak(t, n, "", "sesame", "street", "bigbird", "rendered-text")
}

func TestAChecksOutputQuotesNothingThatATemplateRead(t *testing.T) {
	n := newNode(t)
	consul, v := n.UseConsul(), startVault(t)
	n.SetKey(consul, "settings", `{"password": "from-a-key"}`)
	n.Boot(v.trusted())
	_, _, err := n.API.Variables().Create(&nomad.Variable{Path: "nomad/jobs", Items: nomad.VariableItems{"word": "from-a-variable"}}, nil)
	operator.Check(t, err)
	text := `bad login {{ (key "settings" | parseJSON).password }} {{ with nomadVar "nomad/jobs" }}{{ .word }}{{ end }} ` + readsV2 + ` refused`
	for _, provider := range []string{"consul", "nomad"} {
		n.Deploy(operator.Spec{ID: provider, Task: withVault + operator.Config(text), Group: `
			service {
			  port     = "http"
			  provider = "` + provider + `"
			  check {
			    type     = "http"
			    path     = "/"
			    interval = "1s"
			    timeout  = "1s"
			  }
			}`})
	}
	const redacted = `"Output":"[^"]*bad login \[redacted\] \[redacted\] \[redacted\] refused`
	var secrets []string
	for _, provider := range []string{"consul", "nomad"} {
		secrets = strings.Fields(operator.Ask(n.Says(provider, redacted).Allocs[0]))[2:5]
		if out := n.Must("status", provider+".g[0]"); strings.Contains(out, secrets[2]) {
			t.Errorf("status shows a secret:\n%s", out)
		}
	}

	// A new agent learns the secrets before it keeps any output.
	log := n.Agent.Stop().Stderr
	n.Again()
	n.Says("consul", redacted)
	n.Says("nomad", redacted)
	expectNoLeak(t, n, log, secrets...)
}
