package templates_test

import (
	"fmt"
	"strings"
	"testing"

	consulapi "github.com/hashicorp/consul/api"

	"github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/test/testenv"
)

// everyMode has a template in each change mode, each on a key of its own.
var everyMode = operator.Spec{
	ID: "app", Group: operator.Once,
	Script: `trap 'echo "hup $(cat local/signal)"' HUP; echo "start $WORD"; while :; do sleep 600 & wait; done`,
	Task: template("local/env", `WORD="{{ key "app/env" }}"`, "env = true") +
		template("local/signal", `{{ key "app/signal" }}`, `change_mode = "signal"`, `change_signal = "SIGHUP"`) +
		template("local/noop", `{{ key "app/noop" }}`, `change_mode = "noop"`) +
		template("local/script", `{{ key "app/script" }}`, `change_mode = "script"`,
			"change_script {", `command = "/bin/sh"`, `args = ["-c", "echo $WORD $(cat local/script) >> local/ran"]`, `timeout = "1m"`, "}"),
}

func deliversEveryMode(t *testing.T, n *operator.Node, consul *testenv.Consul) {
	t.Helper()
	for _, key := range []string{"signal", "noop", "script"} {
		n.SetKey(consul, "app/"+key, "value-one")
	}
	n.Deploy(everyMode)
	n.Says("app", `is missing [^"]*app/env`)
	n.SetKey(consul, "app/env", "value-one")
	alloc := n.Running("app", 1)[0]
	awaitStdout(t, n, alloc, "start value-one")

	n.SetKey(consul, "app/env", "value-one") // a write that changes nothing
	n.SetKey(consul, "app/noop", "value-two")
	awaitFile(t, n, alloc, "main/local/noop", "value-two")
	n.SetKey(consul, "app/signal", "value-two")
	awaitStdout(t, n, alloc, "start value-one", "hup value-two")
	n.SetKey(consul, "app/script", "value-two")
	awaitFile(t, n, alloc, "main/local/ran", "value-one value-two\n")
	n.Undisturbed(alloc)

	// The policy allows no restart, so these do not count against it.
	n.SetKey(consul, "app/env", "value-two")
	awaitStdout(t, n, alloc, "start value-one", "hup value-two", "start value-two")
	n.SetKey(consul, "app/env", "value-three")
	awaitStdout(t, n, alloc, "start value-one", "hup value-two", "start value-two", "start value-three")
}

func TestChangesAreDeliveredInEveryModeAndAnOutageKeepsTheFiles(t *testing.T) {
	n := newNode(t)
	consul := n.UseConsul()
	deliversEveryMode(t, n.Boot(`log { level = "trace" }`), consul)
	alloc := n.Running("app", 1)[0]

	consul.Stop()
	n.Await("app", "its templates stale", func(j operator.Job) bool {
		return strings.Contains(operator.MainTask(j.Allocs[0]).Stale, "unreachable")
	})
	consul.Start() // with no keys
	n.SetKey(consul, "app/noop", "value-four")
	awaitFile(t, n, alloc, "main/local/noop", "value-four")
	awaitFile(t, n, alloc, "main/local/signal", "value-two")
	n.Undisturbed(alloc)
	expectNoLeak(t, n, "", "value-one", "value-two", "value-three", "value-four")
}

func TestTemplatesReadWithTheirOwnTokenOverTLS(t *testing.T) {
	n := newNode(t)
	consul := testenv.StartConsul(t, testenv.ConsulOptions{ACL: true, TLS: true, VerifyClients: true})
	_, _, err := consul.Client.ACL().PolicyCreate(&consulapi.ACLPolicy{Name: "app", Rules: `key_prefix "app/" { policy = "read" }`}, nil)
	operator.Check(t, err)
	reader, _, err := consul.Client.ACL().TokenCreate(&consulapi.ACLToken{Policies: []*consulapi.ACLTokenPolicyLink{{Name: "app"}}}, nil)
	operator.Check(t, err)
	n.Setenv("CONSUL_HTTP_ADDR", consul.URL)
	n.Boot(fmt.Sprintf("log { level = \"trace\" }\nconsul {\ntoken = %q\ntemplate_token = %q\nca_file = %q\ncert_file = %q\nkey_file = %q\n}",
		consul.Token, reader.SecretID, consul.CAFile, consul.CertFile, consul.KeyFile))
	deliversEveryMode(t, n, consul)

	n.SetKey(consul, "private", "for-the-node-alone")
	n.Deploy(operator.Spec{ID: "nosy", Task: template("local/x", `{{ key "private" }}`)})
	if job := n.Says("nosy", `private[^"]*denied`); job.Runs(1) {
		t.Errorf("the task runs without its template: %s", job)
	}
	expectNoLeak(t, n, "", consul.Token, reader.SecretID, "for-the-node-alone", "value-two")
}

func TestKeysThatChangeTogetherMakeOneRestartAndNoSignal(t *testing.T) {
	n := newNode(t)
	consul := n.UseConsul()
	setAll := func(value string) {
		var ops consulapi.TxnOps
		for _, key := range []string{"env", "signal", "noop", "script"} {
			ops = append(ops, &consulapi.TxnOp{KV: &consulapi.KVTxnOp{Verb: consulapi.KVSet, Key: "app/" + key, Value: []byte(value)}})
		}
		_, _, _, err := consul.Client.Txn().Txn(ops, nil)
		operator.Check(t, err)
	}
	setAll("0")
	job := everyMode // with a wait, since a loaded machine can hear of the keys far apart
	job.Task = strings.ReplaceAll(job.Task, "template {", "template {\nwait {\nmin = \"1s\"\nmax = \"1m\"\n}")
	n.Boot("").Deploy(job)
	alloc := n.Running("app", 1)[0]
	want := []string{"start 0"}
	for round := 1; round <= 2; round++ {
		awaitStdout(t, n, alloc, want...)
		setAll(fmt.Sprint(round))
		want = append(want, fmt.Sprint("start ", round))
	}
	awaitStdout(t, n, alloc, want...)
	awaitFile(t, n, alloc, "main/local/ran", "")
	if log := n.Agent.Output(); strings.Contains(log, "Signaling") || strings.Contains(log, "event=Script") {
		t.Errorf("it did more than restart:\n%s", log)
	}
}
