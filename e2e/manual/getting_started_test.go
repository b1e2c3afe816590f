package manual

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/test/e2e"
	"github.com/troupe/troupe/internal/test/testenv"
)

var (
	jobFile      = regexp.MustCompile("(?s)Save this as `([^`]+)`.*?```hcl\n(.*?)```")
	consoleBlock = regexp.MustCompile("(?s)```console\n(.*?)```")
	// readOnly matches the commands that a reader can repeat until the node has caught up.
	readOnly = regexp.MustCompile(`^(runtime (status|why|logs|history)|consul catalog)\b`)
	// varying matches what differs between two runs.
	varying = regexp.MustCompile(strings.Join([]string{
		`(\d{4}-\d\d-\d\d )?\d\d:\d\d:\d\d`, // a time
		`\b(\d+m)?[\d.]*\d(ms|s|m)\b`,       // a duration
		`\b[0-9a-f]{8}\b`,                   // an allocation's id
		`\b\d{2,}\b`,                        // a process id
		`\[\d\]`,                            // a replica's index
		`\b(address|data_dir|version)=\S+`,  // the machine and the build
	}, "|"))
)

// A step is a command of the page, and the output shown below it.
type step struct{ command, output string }

// The page's ```sh block, which installs the programs, is not run.
func TestGettingStartedRunsAsWritten(t *testing.T) {
	// The page uses Consul's usual port.
	if !testenv.InNetns(t) {
		return
	}
	page, err := os.ReadFile(filepath.Join(testenv.Root(t), "docs", "getting-started.md"))
	operator.Check(t, err)
	job, steps := jobFile.FindStringSubmatch(string(page)), stepsOf(string(page))
	if job == nil || len(steps) < 2 || !strings.HasPrefix(steps[0].command, "runtime agent") {
		t.Fatal("the page must have a job file, a command that starts the agent, and more commands after it")
	}

	h := e2e.New(t)
	h.File(job[1], job[2])
	operator.Check(t, os.Symlink(h.Binary, filepath.Join(h.Dir, "runtime")))
	h.Setenv("PATH", strings.Join([]string{h.Dir, filepath.Dir(testenv.Binary(t, "consul")), os.Getenv("PATH")}, ":"))
	h.Setenv("TROUPE_DATA_DIR", h.DataDir)
	h.Setenv("CONSUL_HTTP_ADDR", "")
	start := func(command string) *e2e.Process {
		cmd := exec.Command("sh", "-c", "exec "+command)
		cmd.Dir, cmd.Env = h.Dir, h.Env
		return h.Launch(cmd)
	}

	agent := start(steps[0].command)
	operator.Eventually(t, func() error { return steps[0].check(agent.Output()) })
	for _, s := range steps[1:] {
		run := func() error {
			process := start(s.command)
			process.Wait().Expect(0)
			return s.check(process.Output())
		}
		if readOnly.MatchString(s.command) {
			operator.Eventually(t, run)
		} else {
			operator.Check(t, run())
		}
	}
	agent.Signal(os.Interrupt)
	agent.Wait().Expect(0)
	testenv.Eventually(t, "the end of every process", func() bool { return len(h.Processes()) == 0 })
	h.ExpectNothingLeft()
}

func stepsOf(page string) (steps []step) {
	for _, block := range consoleBlock.FindAllStringSubmatch(page, -1) {
		for _, text := range strings.Split("\n"+block[1], "\n$ ")[1:] {
			command, output, _ := strings.Cut(text, "\n")
			steps = append(steps, step{command, output})
		}
	}
	return steps
}

// check compares a command's output with the page's. An excerpt, in which "..." stands for any
// lines, must match in order. A whole output may come in any order, because it lists the
// replicas by index, and any of them can be the one that gets the bad key.
func (s step) check(output string) error {
	want, got := normalize(s.output), normalize(output)
	var same bool
	if slices.Contains(want, "...\n") {
		pattern := strings.ReplaceAll(regexp.QuoteMeta(strings.Join(want, "")), `\.\.\.`+"\n", `(.*\n)*`)
		same = regexp.MustCompile("^" + pattern + "$").MatchString(strings.Join(got, ""))
	} else {
		same = slices.Equal(slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(got)))
	}
	if !same {
		return fmt.Errorf("$ %s\nprints:\n%s\nbut docs/getting-started.md shows:\n%s", s.command, output, s.output)
	}
	return nil
}

// normalize splits output into lines, without what varies and without the padding of columns.
func normalize(output string) (lines []string) {
	for line := range strings.Lines(varying.ReplaceAllString(output, "_")) {
		lines = append(lines, strings.Join(strings.Fields(line), " ")+"\n")
	}
	return lines
}
