package testenv

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

// Other tests are only as trustworthy as the relaying of their verdicts.
func TestVerdictsComeOutOfTheNamespace(t *testing.T) {
	const verdictEnv = "TESTENV_TEST_VERDICT"
	if verdict := os.Getenv(verdictEnv); verdict != "" {
		if InNetns(t) {
			Require(t, verdict != "needy", "a unicorn")
			t.Error("it went wrong")
		}
		return
	}
	Require(t, os.Geteuid() == 0, "root, to make a network namespace")
	for _, c := range []struct{ reported, ci, want, reason string }{
		{"failing", "", "FAIL", "it went wrong"},
		{"needy", "", "SKIP", "needs a unicorn"},
		{"needy", "true", "FAIL", "needs a unicorn"},
	} {
		cmd := exec.Command(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), verdictEnv+"="+c.reported, "CI="+c.ci)
		out, _ := cmd.CombinedOutput()
		if !strings.Contains(string(out), "\n--- "+c.want) || !strings.Contains(string(out), c.reason) {
			t.Errorf("%+v printed\n%s", c, out)
		}
	}
}
