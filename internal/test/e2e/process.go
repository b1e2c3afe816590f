package e2e

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/sys/subprocess"
	"github.com/troupe/troupe/internal/test/testenv"
)

// Process is a command that has been started.
type Process struct {
	*subprocess.Process
	harness        *Harness
	cmd            *exec.Cmd
	ready          string // for an agent, what it prints once it is ready
	stdout, stderr subprocess.Buffer
	both           subprocess.Buffer
}

// Launch starts a command, such as one from Command. It captures stdout and stderr unless the command has set them.
func (r *Harness) Launch(cmd *exec.Cmd) *Process {
	r.t.Helper()
	p := &Process{harness: r, cmd: cmd}
	if cmd.Stdout == nil {
		cmd.Stdout = io.MultiWriter(&p.stdout, &p.both)
	}
	if cmd.Stderr == nil {
		cmd.Stderr = io.MultiWriter(&p.stderr, &p.both)
	}
	cmd.WaitDelay = 5 * time.Second
	var err error
	p.Process, err = subprocess.Start(cmd)
	testenv.Check(r.t, err)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.started = append(r.started, p)
	return p
}

// Again starts the same command again. For an agent, it waits until that is ready.
func (p *Process) Again() *Process {
	p.harness.t.Helper()
	next := p.harness.Launch(&exec.Cmd{Path: p.cmd.Path, Args: p.cmd.Args, Dir: p.cmd.Dir, Env: p.cmd.Env, SysProcAttr: p.cmd.SysProcAttr})
	next.ready = p.ready
	next.Await(next.ready)
	return next
}

// Output returns stdout and stderr so far, as they came.
func (p *Process) Output() string { return p.both.String() }

// Await waits until the output matches a regular expression, in which ^ and $ are
// a line's ends. It returns the first match with its submatches.
func (p *Process) Await(pattern string) (match []string) {
	p.harness.t.Helper()
	re := compile(pattern)
	testenv.Poll(func() bool {
		running := p.Running()
		match = re.FindStringSubmatch(p.Output())
		return match != nil || !running
	})
	if match == nil {
		p.harness.t.Fatalf("no output matches %q: %s", pattern, p.result())
	}
	return match
}

// Signal signals the process, which must be running.
func (p *Process) Signal(signal os.Signal) {
	p.harness.t.Helper()
	testenv.Check(p.harness.t, p.cmd.Process.Signal(signal))
}

// Stop sends SIGTERM, and waits.
func (p *Process) Stop() Result {
	p.harness.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Wait waits for the process to end.
func (p *Process) Wait() Result {
	p.harness.t.Helper()
	select {
	case <-p.Exited():
	case <-time.After(testenv.Timeout):
		p.harness.t.Fatalf("it has not ended: %s", p.result())
	}
	return p.result()
}

func (p *Process) result() Result {
	result := Result{t: p.harness.t, args: p.cmd.Args[1:], Code: -1}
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
