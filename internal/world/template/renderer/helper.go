package renderer

import (
	"bufio"
	"context"
	"errors"
	"io"
	"log"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/troupe/troupe/internal/sys/wait"
)

const (
	helperName = "troupe-renderer"
	// The protocol avoids the standard streams, because spew_dump prints to them.
	inFD, outFD = 3, 4
	// slowCPU is the processor time after which a template counts as slow, and stops holding up others.
	slowCPU = 100 * time.Millisecond
)

// canReexec is set once RunIfHelper has been called, which shows that this binary can act as a helper.
var canReexec atomic.Bool

// RunIfHelper returns at once in an ordinary process. In a renderer process it serves
// the agent until the agent closes the pipe, and then exits.
func RunIfHelper() {
	if len(os.Args) != 1 || os.Args[0] != helperName {
		canReexec.Store(true)
		return
	}
	log.SetOutput(io.Discard) // The library logs the values of keys.
	os.Clearenv()
	debug.SetMaxStack(maxStack)
	debug.SetMemoryLimit(maxMemory * 3 / 4) // Garbage is collected before it counts.
	debug.SetGCPercent(200)
	runtime.GOMAXPROCS(2) // One for the template and one for its watchdog.
	setLimits()
	syscall.CloseOnExec(inFD)
	syscall.CloseOnExec(outFD)

	clients, err := newClients()
	if err != nil {
		panic(err)
	}
	h := &helper{in: bufio.NewReader(os.NewFile(inFD, "agent")), out: os.NewFile(outFD, "agent"), parent: os.Getppid(), clients: clients}
	baseline := runtime.NumGoroutine()
	for {
		job := h.receive().Job
		if job == nil {
			os.Exit(1)
		}
		stop := h.watchdog()
		outcome := h.execute(*job)
		stop()
		// The loop function leaks a goroutine when a template breaks out of it.
		h.send(frame{End: &end{Outcome: outcome, Retire: runtime.NumGoroutine() > baseline+100 || memoryInUse() > maxMemory/4}})
	}
}

// helper is the renderer's end of the pipes. It exits when they break.
type helper struct {
	in      io.Reader
	parent  int
	clients *clients

	mu  sync.Mutex
	out io.Writer
}

func (h *helper) receive() frame {
	f, err := readFrame(h.in)
	if err != nil {
		os.Exit(0)
	}
	return f
}

func (h *helper) send(f frame) {
	h.mu.Lock()
	err := writeFrame(h.out, f)
	if errors.Is(err, errFrameSize) {
		err = writeFrame(h.out, frame{End: &end{Outcome: failed("it asks for or makes more than %d MiB at once", MaxOutput>>20), Retire: true}})
	}
	h.mu.Unlock()
	if err != nil {
		os.Exit(0)
	}
}

func (h *helper) ask(q Question) Answer {
	h.send(frame{Question: &q})
	answer := h.receive().Answer
	if answer == nil {
		os.Exit(1)
	}
	return *answer
}

// watchdog monitors one execution, and exits the process if the execution exceeds a
// limit, because it cannot be cancelled.
func (h *helper) watchdog() (stop func()) {
	start := cpuTime()
	slow := false
	return wait.Every(context.Background(), 10*time.Millisecond, func() {
		switch used := cpuTime() - start; {
		case os.Getppid() != h.parent:
			os.Exit(0)
		case memoryInUse() > maxMemory:
			h.abort(outOfMemory())
		case used > maxCPU:
			h.abort(limitExceeded("it ran for more than %s of processor time; look for a loop without end", maxCPU))
		case used > slowCPU && !slow:
			slow = true
			h.send(frame{Slow: true})
		}
	})
}

func (h *helper) abort(outcome Outcome) {
	h.send(frame{End: &end{Outcome: outcome, Retire: true}})
	os.Exit(1)
}

func outOfMemory() Outcome {
	return limitExceeded("it needs more than %d MiB of memory; look for a value that grows without end", maxMemory>>20)
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // Only bad arguments fail.
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func memoryInUse() uint64 {
	samples := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	metrics.Read(samples)
	return samples[0].Value.Uint64() + samples[1].Value.Uint64()
}
