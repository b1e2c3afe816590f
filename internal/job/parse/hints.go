package parse

import (
	"bytes"
	"regexp"
	"slices"

	"github.com/hashicorp/hcl/v2"
)

// hints are common copy-and-paste mistakes that HCL's own errors do not explain.
// The capture group of each pattern is the position of the mistake.
var hints = []struct{ pattern, message string }{
	{`(?m)(<<-?[\pL_][\pL\pN_-]*)[ \t]+$`, "spaces follow the word that opens this heredoc; remove them, since it must end its line"},
	{"(?m)^[ \t]*(```)", "this line is a Markdown fence; remove it, and the one that closes it"},
	{`(\x1b)\[`, "this line holds a terminal's colour codes; save the text without them"},
	{`\A\s*(//|#).*\n(?:\s*(?://|#).*\n)*\s*\{`, "JSON has no comments; remove this line"},
}

// findHint returns the hint, if any, that explains the first syntax error.
func findHint(name string, src []byte, diags hcl.Diagnostics) (Problem, bool) {
	var lines []int
	for _, d := range diags {
		if d.Severity == hcl.DiagError && d.Subject != nil {
			lines = append(lines, d.Subject.Start.Line)
		}
	}
	if len(lines) == 0 {
		return Problem{}, false
	}
	first := slices.Min(lines)
	for _, hint := range hints {
		line, counted := 1, 0
		for _, match := range regexp.MustCompile(hint.pattern).FindAllSubmatchIndex(src, MaxProblems) {
			line, counted = line+bytes.Count(src[counted:match[2]], []byte("\n")), match[2]
			if last := line + bytes.Count(src[match[2]:match[1]], []byte("\n")); line <= first && first <= last {
				return Problem{File: name, Line: line, Message: hint.message}, true
			}
		}
	}
	return Problem{}, false
}
