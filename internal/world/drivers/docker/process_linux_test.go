package docker

import (
	"os/exec"
	"testing"

	"github.com/moby/moby/api/types/container"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/test/testenv"
)

// The PID that an engine in another namespace gives may be any process's here.
func TestTheEndOfAnotherProcessIsNotTheContainers(t *testing.T) {
	t.Parallel()
	d, err := New(Config{Host: "unix://" + t.TempDir() + "/none", StateDir: t.TempDir()})
	testenv.Check(t, err)
	id, other := driver.ID{Alloc: "a", Task: "t", Run: 1}, exec.Command("sleep", "600")
	testenv.Check(t, d.createCursor(id))
	testenv.Check(t, other.Start())
	d.noteProcess(id, containerInfo{ID: "0123456789abcdef0123456789abcdef", State: container.State{Pid: other.Process.Pid}})
	testenv.Check(t, other.Process.Kill())
	_ = other.Wait() // It reports the kill.
	if exit, err := d.Wait(t.Context(), id); exit.Unknown || !driver.IsNodeTrouble(err) {
		t.Errorf("got %+v, %v; want only the node's trouble", exit, err)
	}
}
