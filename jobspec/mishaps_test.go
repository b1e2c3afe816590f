package jobspec_test

import (
	"strings"
	"testing"

	"github.com/troupe/troupe/jobspec"
)

func TestWhatCopyingDoesToAFileIsNamed(t *testing.T) {
	for src, want := range map[string]string{
		"job \"j\" {\n  region = <<-EOT  \n  a; b & c\n  EOT\n}\n":      "f:2: spaces follow the word that opens this heredoc",
		"```hcl\njob \"j\" {}\n```\n":                                   "f:1: this line is a Markdown fence",
		"\x1b[1mjob\x1b[0m \"j\" {}\n":                                  "f:1: this line holds a terminal's colour codes",
		"// exported\n// today\n{\"Job\": {}}\n":                        "f:1: JSON has no comments",
		"job \"j\" {\n  region = <<A\n```\ncat <<B \nA\n  type = \n}\n": "f:6: Invalid expression", // inside a heredoc they are text
	} {
		if _, err := jobspec.Parse("f", []byte(src), jobspec.Options{}); err == nil || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%q: got %v, want %s", src, err, want)
		}
	}
}

func TestNumbersThatAreNoneAreRefused(t *testing.T) {
	for expr, want := range map[string]string{
		"1e999999999": "a number is infinite", `"a${1 / 0}"`: "a number is infinite", "log(0, 10)": "a number is infinite",
		"log(-1, 10)": "the result is not a real number", "pow(-1, 0.5)": "the result is not a real number",
	} {
		expect(t, parseProblems(t, withMeta(expr), jobspec.Options{}), want)
	}
}

func TestAJSONVariableFileWithBadSyntaxGetsOneProblem(t *testing.T) {
	for text, want := range map[string]string{
		"{\n\"a\": 1,\n}":    "<variables>:3: invalid JSON: remove the comma before }",
		"{\"a\": [1, ]}":     "<variables>:1: invalid JSON: remove the comma before ]",
		"{\n\"a\": 1 \"b\"}": "<variables>:2: invalid JSON: invalid character",
	} {
		expect(t, parseProblems(t, "variable \"a\" { default = 0 }\njob \"j\" {}", jobspec.Options{VarText: text}), want)
	}
}
