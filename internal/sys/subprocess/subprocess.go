// Package subprocess runs a server as a child that does not outlive this process.
package subprocess

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/troupe/troupe/internal/sys/wait"
)

// Process is a child that has been started.
type Process struct {
	cmd    *exec.Cmd
	output Buffer
	exited chan struct{}
}

// Start runs cmd. Unless cmd has an output, the end of that is kept. Unless it has process
// attributes, it gets a process group of its own, so a terminal's Ctrl-C does not reach
// it, and on Linux it gets SIGTERM when this process dies, however that happens.
func Start(cmd *exec.Cmd) (*Process, error) {
	p := &Process{cmd: cmd, output: Buffer{Last: 8 << 10}, exited: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout, cmd.Stderr = &p.output, &p.output
	}
	cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, attributes())
	cmd.WaitDelay = cmp.Or(cmd.WaitDelay, time.Second) // Its own children may hold the output pipe.
	started := make(chan error)
	go func() {
		// The death signal is tied to the thread that forked, so that thread
		// is kept for as long as the server runs.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // cmd.ProcessState has the status.
			close(p.exited)
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

// PID returns the server's process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Running reports whether the server has yet to end.
func (p *Process) Running() bool { return !wait.Closed(p.exited) }

// Exited is closed when the server has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Output returns the end of what the server has printed.
func (p *Process) Output() string { return strings.TrimSpace(p.output.String()) }

// Await polls ready until it succeeds. If the server exits, ctx ends or a minute passes
// first, the server is gone on return and the error quotes its output.
func (p *Process) Await(ctx context.Context, ready func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	name := filepath.Base(p.cmd.Path)
	for {
		attempt, cancel := context.WithTimeout(ctx, 5*time.Second)
		err := ready(attempt)
		cancel()
		if err == nil {
			return nil
		}
		select {
		case <-p.exited:
			return fmt.Errorf("%s ended before it was ready (%s):\n%s", name, p.cmd.ProcessState, p.Output())
		case <-ctx.Done():
			p.Kill()
			return fmt.Errorf("%s was not ready (%w): %w\n%s", name, err, ctx.Err(), p.Output())
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// Stop sends SIGTERM, kills the server if it is still there after grace, and
// waits for its end. It may be called more than once.
func (p *Process) Stop(grace time.Duration) {
	// Signalling fails only when the process has already ended.
	_ = p.cmd.Process.Signal(syscall.SIGTERM)
	select {
	case <-p.exited:
	case <-time.After(grace):
		p.Kill()
	}
}

// Kill is kill -9. It returns once the server is gone.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // It may have ended.
	<-p.exited
}

// Buffer collects output, and can be read meanwhile. The zero value keeps all of it.
type Buffer struct {
	// First or Last, if set, is how many bytes it keeps of that end.
	First, Last int

	mu   sync.Mutex
	text []byte
}

func (b *Buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.text = append(b.text, p...)
	if b.First > 0 {
		b.text = b.text[:min(len(b.text), b.First)]
	} else if b.Last > 0 {
		b.text = b.text[max(0, len(b.text)-b.Last):]
	}
	return len(p), nil
}

func (b *Buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return string(b.text)
}
