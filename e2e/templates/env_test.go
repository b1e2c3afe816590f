package templates_test

import (
	"testing"

	"github.com/troupe/troupe/e2e/internal/operator"
)

func TestAnAllowedPluginIsFoundByItsName(t *testing.T) {
	n := newNode(t)
	n.Boot(`template { allow_functions = ["plugin"] }`)
	n.Deploy(operator.Spec{ID: "app", Type: "batch", Script: "cat local/x", Group: operator.Once, Task: template("local/x", `{{ plugin "echo" "hi" }}`)})
	if got := n.Output("app"); got != "hi" {
		t.Errorf("the plugin gave %q", got)
	}
}

func TestEnvSeesWhatTheTaskSees(t *testing.T) {
	n := newNode(t)
	n.Boot(`task_env { FROM_NODE = "set" }`)
	const data = `{{ env "FROM_NODE" }} {{ env "HOME" }} {{ env "PATH" }} {{ env "USER" }} {{ env "PWD" }} {{ env "BOTH" }}`
	n.Deploy(operator.Spec{ID: "app", Type: "batch", Group: operator.Once,
		Script: `echo "$FROM_NODE $HOME $PATH $USER $PWD $BOTH" > local/want; diff local/want local/x; echo $BOTH`,
		Task:   "env {\nPATH = \"${PATH}:/opt\"\nBOTH = \"${FROM_NODE}-${NOMAD_JOB_NAME}\"\n}\n" + template("local/x", data+"\n")})
	if got := n.Output("app"); got != "set-app\n" {
		t.Errorf("the task and its template differ:\n%s", got)
	}
}
