package jobspec_test

import (
	"strings"
	"testing"

	"github.com/troupe/troupe/jobspec"
)

func TestAFaultInParsingHidesNoOtherProblem(t *testing.T) {
	const other = `kill_signal "x" is not`
	for src, want := range map[string][]string{
		inTask("usr = 1\nkill_signal = \"x\""):                            {`:3: job "j", task "t": unknown key "usr"`, other},
		inTask("logz {}\nkill_signal = \"x\""):                            {`unknown block "logz"`, other},
		inTask("resources { memory = \"a\" }\nkill_signal = \"x\""):       {"memory must be a whole number", other},
		withDriver("exec", "command = var.nope", `kill_signal = "x"`):     {other, "var.nope is not declared"},
		"variable \"v\" {}\n" + withDriver("exec", "command = var.v", ""): {`variable "v" has no value`},
		strings.Replace(inTask(""), `"exec"`, "nope()", 1):                {"unknown function"},
		`job "j" {`: {"Unclosed"},
		"{\"ID\": \"j\", \"Priority\": \"a\",\n\"TaskGroups\": [],\n\"Type\": \"x\"}": {"Priority must be", `type is "x"`},
	} {
		expect(t, parseProblems(t, src, jobspec.Options{ValidateRest: true}), want...)
	}
}
