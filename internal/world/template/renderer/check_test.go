package renderer

import (
	"strings"
	"testing"
)

func TestCheckNamesTheLineAndCause(t *testing.T) {
	for _, c := range []struct {
		text, left, right string
		line              int
		cause             string
	}{
		{text: ""},
		{text: `{{ range service "web" }}{{ .Port | add 1 | sprig_quote }}{{ break }}{{ end }}{{ len "" }}`},
		{text: `{{ define "x" }}{{ executeTemplate "x" }}{{ end }}{{ executeTemplate "x" }}`},
		{text: `{{ nope }} [[ key "a" ]]`, left: "[[", right: "]]"},
		{text: "a\n{{ key \"a\" ", line: 2, cause: "unclosed action"},
		{text: "\n\n{{ end }}", line: 3, cause: "unexpected {{end}}"},
		{text: "{{ $x }}", line: 1, cause: "undefined variable"},
		{text: "\n{{ if 1 }}{{ else }}{{ (nope).X }}{{ end }}\n{{ never }}", line: 2, cause: `function "nope" not defined`},
		{text: "{{ define \"x\" }}\n{{ template \"y\" quote 1 }}{{ end }}", line: 2, cause: `did you mean "sprig_quote"`},
		{text: strings.Repeat("{{if 1}}", 400_000), cause: "actions"},
		{text: "{{" + strings.Repeat("(", 1<<20), line: 1, cause: "depth"},
		{text: strings.Repeat("x", MaxText+1), cause: "limit"},
	} {
		line, err := Check(c.text, c.left, c.right)
		if line != c.line || (err == nil) != (c.cause == "") || err != nil && !strings.Contains(err.Error(), c.cause) {
			t.Errorf("Check(%.60q) = %d, %v; want %d, %q", c.text, line, err, c.line, c.cause)
		}
	}
}
