package model

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// Behaviour is what a process does. With the zero value it runs until a signal
// asks it to stop, and handles any other.
type Behaviour struct {
	FailStart effect.FaultKind // the start fails instead
	ExitAfter time.Duration    // it ends by itself; 0 means never
	ExitCode  int

	StopSignal    messages.Signal // stops it, as SIGINT, SIGTERM and SIGQUIT do
	StopAfter     time.Duration   // how long it takes to stop
	IgnoreSignals bool            // all but SIGKILL

	Unhealthy   bool // its checks fail, and as an Envoy it is never ready
	FailScripts bool
}

// Values that harm a task if they are in a file that it started with.
const (
	Unhealthy = "unhealthy" // its checks fail
	Crashing  = "crash"     // it exits with 2, after CrashTime
)

// CrashTime is how long a task takes to find a Crashing value.
const CrashTime = 50 * time.Millisecond

// Process is one run of a task.
type Process struct {
	Run       effect.RunRef
	Start     effect.StartTask
	PID       int
	Behaviour Behaviour
	Loaded    map[string]*File // the task's files when it started

	StartedAt, EndedAt messages.Time
	Exit               messages.Exit

	token *lease // that it started with
}

// Running reports whether the process exists and has not ended.
func (p *Process) Running() bool { return p != nil && p.EndedAt == 0 }

func (p *Process) is(run effect.RunRef) bool { return p.Run.Task == run.Task && p.Run.Run == run.Run }

// Healthy reports whether the process passes its checks.
func (p *Process) Healthy() bool {
	return !p.Read(Unhealthy) && !p.Read(Crashing) && !p.Behaviour.Unhealthy
}

// Read reports whether the process started with a file that holds a value.
func (p *Process) Read(value string) bool {
	for _, file := range p.Loaded {
		if strings.Contains(file.Content, value) {
			return true
		}
	}
	return false
}

func (p *Process) described() effect.TaskStarted {
	started := effect.TaskStarted{PID: p.PID}
	if p.Start.Traits.Image && !p.Start.Network.Bridge {
		started.Address = fmt.Sprintf("172.17.%d.%d", p.PID/250%250, 2+p.PID%250)
	}
	return started
}

// Process returns a run that has started and has not been removed, or nil.
func (w *World) Process(run effect.RunRef) *Process {
	for _, p := range w.processes {
		if p.is(run) {
			return p
		}
	}
	return nil
}

// Processes lists the runs that have not been removed, oldest first. The list must not be changed.
func (w *World) Processes() []*Process { return w.processes }

// Running lists the processes that have not ended, oldest first.
func (w *World) Running() []*Process {
	return slices.DeleteFunc(slices.Clone(w.processes), func(p *Process) bool { return !p.Running() })
}

// Exit ends a process, unless it has ended.
func (w *World) Exit(p *Process, exit messages.Exit) {
	if p.Running() {
		w.end(p, exit)
		w.wake()
	}
}

func (w *World) end(p *Process, exit messages.Exit) {
	if p.Running() {
		p.EndedAt, p.Exit = w.now, exit
		w.observer.Ended(p)
	}
}

func (w *World) kill(p *Process) { w.Exit(p, messages.Exit{Signal: "SIGKILL"}) }

func (w *World) startTask(e effect.StartTask) effect.TaskStarted {
	w.Dir(e.Run.Task).latestRun = e.Run.Run
	if p := w.Process(e.Run); p != nil {
		return p.described()
	}
	p := &Process{Run: e.Run, Start: e, StartedAt: w.now, Loaded: maps.Clone(w.Dir(e.Run.Task).Files)}
	if w.behave != nil {
		p.Behaviour = w.behave(e)
	}
	if _, known := w.Node.Drivers[e.Run.Driver]; !known {
		return effect.TaskStarted{Fault: fault(effect.Fatal, fmt.Sprintf("this node has no driver %q", e.Run.Driver))}
	}
	if kind := p.Behaviour.FailStart; kind != "" {
		return effect.TaskStarted{Fault: fault(kind, "the program could not be started")}
	}
	if p.Read(Crashing) {
		p.Behaviour.ExitAfter, p.Behaviour.ExitCode = CrashTime, 2
	}
	if token := w.Vault.Tokens[e.Run.Task]; token != nil {
		p.token = &token.lease
	}
	if a := w.Alloc(e.Run.Task.Alloc); a.Data == [2]int{} {
		w.datasets++
		a.Data = [2]int{w.datasets, w.datasets}
	}
	p.PID = 1000 + w.next()
	w.processes = append(w.processes, p)
	w.observer.Started(p)
	if p.Behaviour.ExitAfter > 0 {
		w.After(p.Behaviour.ExitAfter, func() { w.Exit(p, messages.Exit{Code: p.Behaviour.ExitCode}) })
	}
	return p.described()
}

// checkStart foresees the faults that would never pass.
func (w *World) checkStart(e effect.StartTask) effect.Fault {
	if w.behave != nil && w.behave(e).FailStart == effect.Fatal {
		return fault(effect.Fatal, "the program could not be started")
	}
	return effect.Fault{}
}

var notRunning = fault(effect.NotFound, "the task is not running")

func (w *World) inspectTask(run effect.RunRef) effect.TaskStarted {
	if p := w.Process(run); p != nil {
		return p.described()
	}
	return effect.TaskStarted{Fault: notRunning}
}

func (w *World) waitTask(o *op, run effect.RunRef) effect.Result {
	p := w.Process(run)
	if p == nil {
		return effect.TaskExited{Exit: messages.Exit{Unknown: true}}
	}
	return o.until(func() effect.Result {
		if p.Running() {
			return nil
		}
		return effect.TaskExited{Exit: p.Exit}
	})
}

// Stops reports whether a signal asks the process to end.
func (p *Process) Stops(signal messages.Signal) bool {
	switch signal {
	case "", "SIGINT", "SIGTERM", "SIGQUIT", "SIGKILL", p.Behaviour.StopSignal:
		return true
	default:
		return false
	}
}

func (w *World) signalTask(e effect.SignalTask) effect.Fault {
	p := w.Process(e.Run)
	if !p.Running() {
		return notRunning
	}
	exit := messages.Exit{Signal: cmp.Or(e.Signal, p.Start.Traits.StopSignal, "SIGINT")}
	switch {
	case e.Signal == "SIGKILL":
		w.After(0, func() { w.kill(p) })
	case p.Stops(e.Signal) && !p.Behaviour.IgnoreSignals:
		w.After(p.Behaviour.StopAfter, func() { w.Exit(p, exit) })
	}
	return effect.Fault{}
}

func (w *World) removeRuns(match func(*Process) bool) {
	for _, p := range w.processes {
		if match(p) {
			w.kill(p)
		}
	}
	w.processes = slices.DeleteFunc(w.processes, match)
}

func (w *World) runScript(e effect.RunScript) effect.Fault {
	switch p := w.Process(e.Run); {
	case !p.Running():
		return notRunning
	case p.Behaviour.FailScripts:
		return fault(effect.Failed, e.Script.Command+": exit code 1")
	default:
		return effect.Fault{}
	}
}

func (w *World) probeEnvoy(e effect.ProbeEnvoy) effect.Fault {
	for _, p := range w.processes {
		file := p.Loaded[BootstrapFile]
		if p.Running() && p.Run.Task.Alloc == e.Alloc && file != nil && strings.HasSuffix(file.Content, " "+e.Admin) && p.Healthy() {
			return effect.Fault{}
		}
	}
	return fault(effect.Failed, "Envoy is not ready")
}
