package e2e

import (
	"fmt"
	"iter"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// patience is generous, as no test asserts on speed.
const patience = time.Minute

// Process is a command that has been started.
type Process struct {
	rig            *Harness
	cmd            *exec.Cmd
	ready          string // what it prints once it is, if it is an agent
	stdout, stderr buffer
	both           buffer
	done           chan struct{}
}

// Launch starts a command, such as one from Command. It keeps the outputs that the command has no place for.
func (r *Harness) Launch(cmd *exec.Cmd) *Process {
	r.t.Helper()
	p := &Process{rig: r, cmd: cmd, done: make(chan struct{})}
	p.stdout.also, p.stderr.also = &p.both, &p.both
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	cmd.WaitDelay = 5 * time.Second
	r.must(cmd.Start())
	go func() {
		_ = cmd.Wait() // the result has the exit code
		close(p.done)
	}()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.started = append(r.started, p)
	return p
}

// Again starts the same command anew, and waits for an agent until it is ready.
func (p *Process) Again() *Process {
	p.rig.t.Helper()
	next := p.rig.Launch(&exec.Cmd{Path: p.cmd.Path, Args: p.cmd.Args, Dir: p.cmd.Dir, Env: p.cmd.Env, SysProcAttr: p.cmd.SysProcAttr})
	next.ready = p.ready
	next.Await(next.ready)
	return next
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Running reports whether the process has yet to end.
func (p *Process) Running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// Output returns stdout and stderr so far, as they came.
func (p *Process) Output() string { return p.both.String() }

// Await waits until the output matches a regular expression, in which ^ and $ are
// a line's ends. It returns the first match with its submatches.
func (p *Process) Await(pattern string) []string {
	p.rig.t.Helper()
	re := compile(pattern)
	for range polls() {
		running := p.Running()
		if match := re.FindStringSubmatch(p.Output()); match != nil {
			return match
		} else if !running {
			break
		}
	}
	p.rig.t.Fatalf("no output matches %q: %s", pattern, p.result())
	return nil
}

// Signal signals the process, which must be running.
func (p *Process) Signal(signal os.Signal) {
	p.rig.t.Helper()
	p.rig.must(p.cmd.Process.Signal(signal))
}

// Stop sends SIGTERM, and waits.
func (p *Process) Stop() Result {
	p.rig.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Kill is kill -9. It returns once the process is gone.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // it may have ended
	<-p.done
}

// Wait waits for the process to end.
func (p *Process) Wait() Result {
	p.rig.t.Helper()
	select {
	case <-p.done:
	case <-time.After(patience):
		p.rig.t.Fatalf("it has not ended: %s", p.result())
	}
	return p.result()
}

func (p *Process) result() Result {
	result := Result{t: p.rig.t, args: p.cmd.Args[1:], Code: -1}
	if !p.Running() {
		result.Code = p.cmd.ProcessState.ExitCode()
	}
	result.Stdout, result.Stderr = p.stdout.String(), p.stderr.String()
	return result
}

// Result is how a command ended.
type Result struct {
	// Code is -1 if a signal ended it.
	Code           int
	Stdout, Stderr string

	t    testing.TB
	args []string
}

// Expect ends the test unless the exit code is this one, and each pattern, as for
// Await, matches stdout or stderr.
func (r Result) Expect(code int, patterns ...string) Result {
	r.t.Helper()
	if r.Code != code {
		r.t.Fatalf("want exit code %d from %s", code, r)
	}
	for _, pattern := range patterns {
		if re := compile(pattern); !re.MatchString(r.Stdout) && !re.MatchString(r.Stderr) {
			r.t.Fatalf("no output matches %q: %s", pattern, r)
		}
	}
	return r
}

func (r Result) String() string {
	end := func(text string) string { return text[max(len(text)-16<<10, 0):] }
	return fmt.Sprintf("runtime %s: exit code %d\n--- stdout\n%s--- stderr\n%s", strings.Join(r.args, " "), r.Code, end(r.Stdout), end(r.Stderr))
}

func compile(pattern string) *regexp.Regexp { return regexp.MustCompile("(?m)" + pattern) }

// polls yields at growing intervals until patience has run out.
func polls() iter.Seq[struct{}] {
	return func(yield func(struct{}) bool) {
		deadline := time.Now().Add(patience)
		for pause := 2 * time.Millisecond; yield(struct{}{}) && time.Now().Before(deadline); pause = min(2*pause, 50*time.Millisecond) {
			time.Sleep(pause)
		}
	}
}

type buffer struct {
	mu   sync.Mutex
	text strings.Builder
	also *buffer
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.text.Write(p); b.also != nil {
		return b.also.Write(p)
	}
	return len(p), nil
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
