package renderer

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/troupe/troupe/internal/sys/subprocess"
)

// stuckTimeout is how long to wait for a helper that neither answers nor exceeds maxCPU. The template is not blamed.
const stuckTimeout = time.Minute

// process is the agent's end of one helper.
type process struct {
	cmd     *exec.Cmd
	in, out *os.File
	reader  *bufio.Reader
	stderr  subprocess.Buffer // It may hold secrets, and is never shown.
	ending  sync.Once
}

func startProcess() (*process, error) {
	if !canReexec.Load() {
		return nil, errors.New("the program did not call troupe.RunHelper first in main or TestMain")
	}
	path, err := executable()
	if err != nil {
		return nil, err
	}
	theirIn, out, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirIn.Close()
	in, theirOut, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, out.Close())
	}
	defer theirOut.Close()
	p := &process{in: in, out: out, reader: bufio.NewReader(in), stderr: subprocess.Buffer{First: 4096}}
	p.cmd = &exec.Cmd{
		Path: path, Args: []string{helperName}, Env: []string{}, Dir: "/", Stderr: &p.stderr,
		ExtraFiles:  []*os.File{theirIn, theirOut},
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true},
		WaitDelay:   time.Second,
	}
	if err := p.cmd.Start(); err != nil {
		return nil, errors.Join(err, in.Close(), out.Close())
	}
	return p, nil
}

// end kills the helper with its plugins, and waits for it. It may be called again.
func (p *process) end() {
	p.ending.Do(func() {
		// Nothing else waits for the helper, so its pid cannot have been reused.
		_ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL)
		_, _, _ = p.in.Close(), p.out.Close(), p.cmd.Wait()
	})
}

// run executes one job, and calls slow if the helper reports it as slow. After an
// error, or a result with Retire set, the process cannot be used again.
func (p *process) run(ctx context.Context, v *request, slow func()) (end, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, stuckTimeout, errors.New("the renderer does not answer"))
	defer cancel()
	stop := context.AfterFunc(ctx, p.end)
	result, err := p.exchange(v, slow)
	if killed := !stop(); err == nil {
		result.Retire = result.Retire || killed
		return result, nil
	}
	p.end()
	if ctx.Err() != nil {
		return end{}, context.Cause(ctx)
	}
	// The template is at fault only if the Go runtime's crash message says so. Anything else killed the helper from outside.
	logged := func(text string) bool { return strings.Contains(p.stderr.String(), text) }
	switch {
	case logged("goroutine stack exceeds"):
		return end{Outcome: limitExceeded("it recurses without end, or prints a value that contains itself"), Retire: true}, nil
	case logged("out of memory"), logged("ThreadSanitizer failed to allocate"), logged("too many address space collisions"):
		return end{Outcome: outOfMemory(), Retire: true}, nil
	}
	return end{}, fmt.Errorf("the renderer ended (%s): %w", p.cmd.ProcessState, err)
}

func (p *process) exchange(v *request, slow func()) (end, error) {
	if err := writeFrame(p.out, frame{Job: &v.trace.job}); err != nil {
		return end{}, err
	}
	for {
		f, err := readFrame(p.reader)
		switch {
		case err != nil:
			return end{}, err
		case f.End != nil:
			return *f.End, nil
		case f.Slow:
			slow()
		case f.Env != nil:
			v.trace.readEnv(*f.Env)
		case f.Question != nil:
			answer := v.trace.ask(*f.Question, v.Answer)
			// If the helper's watchdog has just ended it, the next read gives the reason.
			if err := writeFrame(p.out, frame{Answer: &answer}); errors.Is(err, errFrameSize) {
				return end{}, err
			}
		default:
			return end{}, errors.New("it sent an empty message")
		}
	}
}
