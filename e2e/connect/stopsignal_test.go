package connect_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/test/testenv"
)

func TestAContainerIsStoppedWithItsImagesSignal(t *testing.T) {
	if !inNetns(t) {
		return
	}
	docker, n := testenv.StartDocker(t), operator.New(t)
	files := map[string]string{"/probe": testenv.BuildStatic(t, "./internal/world/drivers/docker/testdata/probe")}
	docker.ImportImage("plain:1", files)
	for image, signal := range map[string]string{"quit": "SIGQUIT", "realtime": "SIGRTMIN+3"} { // An import cannot set one.
		docker.Call(http.MethodPost, "/containers/create?name="+image, `{"Image": "plain:1", "Cmd": ["/probe"]}`)
		docker.Call(http.MethodPost, "/commit?tag=1&container="+image+"&repo="+image, `{"StopSignal": "`+signal+`"}`)
	}
	tasks := map[string]struct{ image, killSignal, heard string }{
		"main":     {"plain:1", "", "terminated"},
		"quit":     {"quit:1", "", "quit"},
		"realtime": {"realtime:1", "", "signal 37"},
		"explicit": {"quit:1", "SIGINT", "interrupt"},
	}
	var group string
	for name, task := range tasks {
		group += fmt.Sprintf(`task %q {
			driver = "docker"
			kill_signal = %q
			config {
				image = %q
				args = ["/probe", "trap"]
			}
		}
		`, name, task.killSignal, task.image)
	}
	withoutRegistry(t, n, docker)
	n.Boot("").Submit("job \"j\" {\ngroup \"g\" {\n" + group + "}\n}")
	alloc := n.Running("j", 1)[0]
	for name := range tasks {
		awaitLog(t, n, alloc, name, "^listening$")
	}
	n.Agent.Kill() // The next agent has not seen the tasks start.
	n.Again()
	n.Stop("j")
	for name, task := range tasks {
		if heard := awaitLog(t, n, alloc, name, "listening\n(.+)\n")[1]; heard != task.heard {
			t.Errorf("%s heard %q, want %q", name, heard, task.heard)
		}
	}
}
