package subprocess

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"
)

func start(t *testing.T, cmd *exec.Cmd) *Process {
	t.Helper()
	p, err := Start(cmd)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { p.Stop(0) })
	return p
}

func TestAServerEndsWithAKilledParent(t *testing.T) {
	const parentEnv = "TETHER_TEST_PARENT"
	if os.Getenv(parentEnv) != "" {
		server := exec.Command("sleep", "120")
		server.ExtraFiles = []*os.File{os.NewFile(3, "pipe")}
		start(t, server)
		t.Fatal(syscall.Kill(os.Getpid(), syscall.SIGKILL))
	}

	// The pipe reaches its end when the server, its last writer, is gone.
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	parent := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env, parent.ExtraFiles = append(os.Environ(), parentEnv+"=1"), []*os.File{w}
	if err := parent.Run(); err == nil || !strings.Contains(err.Error(), "killed") {
		t.Fatalf("the parent ended with %v", err)
	}
	w.Close()
	defer time.AfterFunc(time.Minute, func() { r.Close() }).Stop()
	if _, err := io.ReadAll(r); err != nil {
		t.Errorf("the server outlived its parent: %v", err)
	}
}

func TestStopKillsAServerThatIgnoresIt(t *testing.T) {
	p := start(t, exec.Command("sh", "-c", "trap '' TERM; echo deaf; exec sleep 120"))
	err := p.Await(t.Context(), func(context.Context) error {
		if p.Output() != "deaf" {
			return errors.New("not yet")
		}
		return nil
	})
	p.Stop(time.Millisecond)
	if state := p.cmd.ProcessState.String(); err != nil || state != "signal: killed" {
		t.Errorf("%v; the server ended with %s", err, state)
	}
}

func TestAServerThatIsNeverReadyIsStopped(t *testing.T) {
	p := start(t, exec.Command("sleep", "120"))
	ctx, giveUp := context.WithCancel(t.Context())
	err := p.Await(ctx, func(context.Context) error {
		giveUp()
		return errors.New("no leader")
	})
	if !errors.Is(err, context.Canceled) || !strings.Contains(err.Error(), "no leader") || p.cmd.ProcessState == nil {
		t.Errorf("got %v, and the server's state is %v", err, p.cmd.ProcessState)
	}
}
