package docker

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/test/testenv"
)

// A shell under Nomad's name stands in for its agent. No other test may run meanwhile.
func TestAContainerBesideANomadAgentLacksTheLabelThatNomadRemovesBy(t *testing.T) {
	d := &Driver{config: Config{NodeID: "node"}}
	task := &driver.Task{ID: driver.ID{Alloc: "a", Task: "t"}}
	if labels := d.taskLabels(task); labels["com.hashicorp.nomad.alloc_id"] != "a" {
		t.Fatalf("with no Nomad, the labels are %v", labels)
	}

	agent := &exec.Cmd{Path: "/bin/sh", Args: []string{"/usr/bin/nomad", "agent"}, Dir: t.TempDir()}
	testenv.Check(t, os.WriteFile(filepath.Join(agent.Dir, "agent"), []byte("echo; read line || true"), 0o600))
	input, err := agent.StdinPipe()
	testenv.Check(t, err)
	output, err := agent.StdoutPipe()
	testenv.Check(t, err)
	testenv.Check(t, agent.Start())
	_, err = output.Read(make([]byte, 1))
	labels := d.taskLabels(task)
	input.Close()
	testenv.Check(t, agent.Wait())
	if err != nil || labels["com.hashicorp.nomad.alloc_id"] != "" || labels["com.hashicorp.nomad.task_name"] != "t" {
		t.Errorf("beside Nomad, the labels are %v (%v)", labels, err)
	}
}
