package release

import (
	"flag"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/test/testenv"
)

var (
	update = flag.Bool("update", false, "add new entries to the lists of interfaces")
	record = flag.Bool("record", false, "replace the lists, and the data directory of the current formats")
)

func TestMain(m *testing.M) {
	troupe.RunHelper()
	os.Exit(m.Run())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// run returns the output of a command that runs in the project's root.
func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	var complaints strings.Builder
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = testenv.Root(t), append(os.Environ(), "CGO_ENABLED=0"), &complaints
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, &complaints)
	}
	return string(out)
}
