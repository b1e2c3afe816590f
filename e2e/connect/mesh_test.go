package connect_test

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/test/e2e"
	"github.com/troupe/troupe/internal/test/testenv"
)

func TestTheMeshExampleCarriesARequestUnlessAnIntentionDeniesIt(t *testing.T) {
	if !inNetns(t) {
		return
	}
	r := e2e.New(t)
	settings, err := exec.Command("go", "env", "GOCACHE", "GOMODCACHE").Output()
	if err != nil {
		t.Fatal(err)
	}
	caches := strings.Split(string(settings), "\n") // the rig has a home of its own
	script := exec.Command(filepath.Join(testenv.Root(t), "examples", "mesh", "run.sh"))
	script.Env = slices.Concat(r.Env, []string{"RUNTIME=" + r.Binary, "GOCACHE=" + caches[0], "GOMODCACHE=" + caches[1], "CGO_ENABLED=0"})

	const answer = `\| answer: hello from api.api\[0\]`
	result := r.Launch(script).Wait().Expect(0, `(?s)`+answer+`.*intention create.*\| no answer.*intention delete.*`+answer, `Matched intention: DENY`)
	if strings.Contains(result.Stdout, "Warning") {
		t.Errorf("the example warns: %s", result)
	}
	r.ExpectNothingLeft()
}
