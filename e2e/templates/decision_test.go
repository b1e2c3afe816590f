package templates_test

import (
	"strings"
	"testing"

	"github.com/troupe/troupe/e2e/internal/operator"
)

func TestATemplateThatReadsAnothersFileJoinsItsChange(t *testing.T) {
	n := newNode(t)
	consul := n.UseConsul()
	n.SetKey(consul, "word", "one")
	n.Boot("").Deploy(operator.Spec{
		ID: "app", Group: operator.Once, Script: `echo "$(cat local/inner) $(cat local/outer)"; exec sleep 600`,
		Task: template("local/outer", `{{ file "local/inner" }}`) + template("local/inner", `{{ key "word" }}`),
	})
	alloc := n.Running("app", 1)[0]
	awaitStdout(t, n, alloc, "one one")
	n.SetKey(consul, "word", "two")
	awaitStdout(t, n, alloc, "one one", "two two")
	n.Agent.Await(`(?s)event=Started.*event=Started`) // The log follows a moment later.
	if log := n.Agent.Output(); strings.Count(log, "Restart Signaled") != 1 {
		t.Errorf("want one restart:\n%s", log)
	}
}

func TestWhyNamesAChangeThatWaits(t *testing.T) {
	n := newNode(t)
	consul := n.UseConsul()
	n.SetKey(consul, "word", "one")
	n.Boot("").Deploy(operator.Spec{
		ID: "app", Script: "exec sleep 600",
		Task: template("local/word", `{{ key "word" }}`, "wait {", `min = "1h"`, `max = "2h"`, "}"),
	})
	n.Running("app", 1)
	n.SetKey(consul, "word", "two")
	n.Until(`key word changed, and the wait of template local/word is passing, for \w+ more`, "why", "app")
}
