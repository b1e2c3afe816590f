package docs

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/jobspec"
)

var (
	fenced  = regexp.MustCompile("(?s)```(\\w+)\n(.*?)```")
	link    = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	heading = regexp.MustCompile(`(?m)^#+ (.*)`)
	// notInAnchor matches what GitHub drops from a heading to make its anchor.
	notInAnchor = regexp.MustCompile(`[^\w -]`)
	makeCall    = regexp.MustCompile("(?m)(?:^|`)make ([a-z-]+)")
	// varying matches the times and process ids of a run.
	varying = regexp.MustCompile(`\d\d:\d\d:\d\d|process \d+`)
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func pages() []string {
	all, _ := filepath.Glob(filepath.Join(root, "docs", "*.md")) // the pattern is well formed
	return append(all, filepath.Join(root, "README.md"), filepath.Join(root, faultTests), filepath.Join(root, "internal/sim/check/README.md"))
}

func TestTheREADMEsJobGivesItsOutput(t *testing.T) {
	testenv.Require(t, runtime.GOOS == "linux", "Linux")
	blocks := map[string]string{}
	for _, block := range fenced.FindAllStringSubmatch(read(t, filepath.Join(root, "README.md")), -1) {
		blocks[block[1]] = block[2]
	}
	command, want, _ := strings.Cut(blocks["console"], "\n")
	args := strings.Fields(strings.TrimPrefix(command, "$ bin/runtime"))
	if example := read(t, filepath.Join(root, args[len(args)-1])); blocks["hcl"] == "" || !strings.HasSuffix(example, blocks["hcl"]) {
		t.Errorf("the README's job is not %s", args[len(args)-1])
	}
	run := exec.CommandContext(t.Context(), testenv.BuildStatic(t, "github.com/troupe/troupe/cmd/runtime"), args...)
	run.Dir = root
	output, err := run.CombinedOutput()
	// A task's output and its events travel apart, so only the lines are compared, not their order.
	got := varying.ReplaceAllString(string(output), "")
	for line := range strings.Lines(varying.ReplaceAllString(want, "")) {
		if err != nil || !strings.Contains(got, line) {
			t.Fatalf("%s ends with %v, and lacks the line %q:\n%s", command, err, line, output)
		}
	}
}

func anchors(page string) (all []string) {
	for _, title := range heading.FindAllStringSubmatch(page, -1) {
		all = append(all, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-"))
	}
	return all
}

func TestEveryLinkAndMakeTargetExists(t *testing.T) {
	makefile := read(t, filepath.Join(root, "Makefile"))
	for _, page := range append(pages(), filepath.Join(root, "CHANGELOG.md")) {
		text := read(t, page)
		for _, target := range link.FindAllStringSubmatch(text, -1) {
			path := filepath.Join(filepath.Dir(page), cmp.Or(target[1], filepath.Base(page)))
			if _, err := os.Stat(path); err != nil {
				t.Errorf("%s links to %s, which does not exist", page, path)
			} else if anchor := target[2]; anchor != "" && !slices.Contains(anchors(read(t, path)), anchor) {
				t.Errorf("%s links to #%s, but %s has no such heading", page, anchor, path)
			}
		}
		for _, call := range makeCall.FindAllStringSubmatch(text, -1) {
			if !strings.Contains(makefile, "\n"+call[1]+":") {
				t.Errorf("%s says make %s, which the Makefile lacks", page, call[1])
			}
		}
	}
}

func TestEveryExampleIsValid(t *testing.T) {
	top, _ := filepath.Glob(filepath.Join(root, "examples", "*.nomad.hcl"))
	below, _ := filepath.Glob(filepath.Join(root, "examples", "*", "*.nomad.hcl"))
	if len(top) == 0 || len(below) == 0 {
		t.Fatal("no examples were found")
	}
	for _, path := range append(top, below...) {
		file, err := jobspec.ParseFile(path, jobspec.Options{Environ: []string{"NOMAD_VAR_app=/usr/local/bin/mesh-app"}})
		if err == nil {
			err = file.Validate().Err()
		}
		if err != nil {
			t.Error(err)
		}
	}
}
