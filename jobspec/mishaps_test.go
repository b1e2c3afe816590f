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
