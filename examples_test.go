package troupe_test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/troupe/troupe/internal/test/testenv"
)

func TestTheExampleProgramsRunAndLeaveNothing(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]string{
		"embed":     "hello from hello\n",
		"scheduler": string(must(os.ReadFile("examples/scheduler/testdata/output.txt"))),
	} {
		t.Run(name, func(t *testing.T) {
			program, dir := testenv.BuildStatic(t, "./examples/"+name), t.TempDir()
			command := exec.CommandContext(patient(t), program)
			command.Env = []string{"TMPDIR=" + dir}
			if out, err := command.CombinedOutput(); err != nil || string(out) != want {
				t.Errorf("%v, with the output:\n%s", err, out)
			}
			if left := must(os.ReadDir(dir)); len(left) > 0 {
				t.Errorf("it left %v", left)
			}
			wantNoProcesses(t, dir)
		})
	}
}
