package docs

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const (
	root = "../../.."
	// faultTests lists the tests for each known fault of Nomad and Consul.
	faultTests = "e2e/faults/README.md"
)

var (
	codeSpan = regexp.MustCompile("^`([^`]+)`$")
	goTest   = regexp.MustCompile(`^(?:([\w/]+)\.)?(Test[A-Z]\w*)$`)
)

func TestEveryTestThatKnownFaultsNamesExists(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(root, faultTests))
	if err != nil {
		t.Fatal(err)
	}
	named := 0
	for i, line := range strings.Split(string(page), "\n") {
		cells := strings.Split(line, "|")
		if len(cells) < 4 {
			continue
		}
		tests := strings.TrimSpace(cells[2])
		if slices.Contains([]string{"Tests", "---"}, tests) {
			continue
		}
		for entry := range strings.SplitSeq(tests, "<br>") {
			named++
			if span := codeSpan.FindStringSubmatch(entry); span == nil || !exists(t, span[1]) {
				t.Errorf("%s:%d: %q is neither a transcript nor a Go test; name the test that checks this row", faultTests, i+1, entry)
			}
		}
	}
	if named == 0 {
		t.Errorf("%s names no test in the second column of a table", faultTests)
	}
}

// exists reads the sources, so it also finds a test that is built only for another system.
func exists(t *testing.T, name string) bool {
	parts := goTest.FindStringSubmatch(name)
	if parts == nil {
		info, err := os.Stat(filepath.Join(root, "actors", "testdata", name))
		return err == nil && info.Mode().IsRegular()
	}
	files, _ := filepath.Glob(filepath.Join(root, parts[1], "*_test.go")) // the pattern is well formed
	return slices.ContainsFunc(files, func(file string) bool {
		source, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		return strings.Contains(string(source), "\nfunc "+parts[2]+"(t *testing.T)")
	})
}
