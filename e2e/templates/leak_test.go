package templates_test

import (
	"strings"
	"testing"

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
