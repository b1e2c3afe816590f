// Package doctest keeps the generated part of a manual page true to the code.
package doctest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/test/testenv"
)

const marker = "<!-- The rest is generated from the code. To refresh it, run this package's tests with REWRITE=1: "

// Check fails the test unless a page in docs ends, after its marker, with the generated
// text. With REWRITE=1 it puts that text there. It returns the whole page.
func Check(t *testing.T, page, generated string) string {
	t.Helper()
	path := filepath.Join(testenv.Root(t), "docs", page)
	content, err := os.ReadFile(path)
	testenv.Check(t, err)
	written, rest, found := strings.Cut(string(content), marker)
	if !found {
		t.Fatalf("docs/%s lacks the line: %s", page, marker)
	}
	source, _, _ := strings.Cut(rest, "\n")
	want := written + marker + source + "\n" + generated
	if os.Getenv("REWRITE") == "1" {
		testenv.Check(t, os.WriteFile(path, []byte(want), 0o644))
	} else if string(content) != want {
		t.Errorf("docs/%s has drifted from the code; run this test with REWRITE=1", page)
	}
	return want
}
