//go:build linux

package jobs

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	op "github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/test/testenv"
)

func TestAContainerGetsTheRuntimeThatItNames(t *testing.T) {
	t.Parallel()
	if !testenv.InNetns(t) {
		return
	}
	docker, n := testenv.StartDocker(t, "--add-runtime", "other="+testenv.Binary(t, "runc")), op.New(t)
	docker.ImportImage("app:1", map[string]string{"/app": n.App}, `ENTRYPOINT ["/app"]`)
	n.Setenv("TROUPE_DOCKER_HOST", docker.Host)
	n.Boot(`docker { allow_runtimes = ["other", "absent"] }`)
	job := func(id, runtime string) string {
		return fmt.Sprintf("job %q {\ngroup \"g\" {\n%s\ntask \"main\" {\ndriver = \"docker\"\nenv {\nLISTEN = \":80\"\nHIDDEN = \"runc\"\n}\n"+
			"config {\nimage = \"app:1\"\nruntime = %q\n}\n}\n}\n}", id, op.Once, runtime)
	}
	err := n.Offer(job("refused", "runc"))
	op.Check(t, op.Want(err != nil && strings.Contains(err.Error(), "docker.allow_runtimes"), "want a refusal, got %v", err))
	n.Submit(job("hidden", "${HIDDEN}"))
	n.Says("hidden", "docker.allow_runtimes")
	n.Submit(job("absent", "absent"))
	n.Says("absent", `the Docker engine has no runtime [^ ]*absent.*other`)

	n.Submit(job("other", "other"))
	n.Running("other", 1)
	var containers []struct{ ID string }
	op.Check(t, json.Unmarshal(docker.Call(http.MethodGet, "/containers/json?all=true", ""), &containers))
	op.Check(t, op.Want(len(containers) == 1, "the engine has %v", containers))
	details := docker.Call(http.MethodGet, "/containers/"+containers[0].ID+"/json", "")
	op.Check(t, op.Want(strings.Contains(string(details), `"Runtime":"other"`), "the container is %s", details))
	n.Stop("other")
}
