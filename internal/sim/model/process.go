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
	// Identities are those that it started with.
	Identities map[string]Identity
	Secrets    map[string]string // likewise

	Run       effect.RunRef
	Start     effect.StartTask
	PID       int
	Behaviour Behaviour
	Loaded    map[string]*File // the task's files when it started

	StartedAt, EndedAt messages.Time
	Exit               messages.Exit
	OOMKills           int // of its children

	token *lease // that it started with
	image string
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
func (m *Machine) Process(run effect.RunRef) *Process {
	for _, p := range m.processes {
		if p.is(run) {
			return p
		}
	}
	return nil
}

// Processes lists the runs that have not been removed, oldest first. The list must not be changed.
func (m *Machine) Processes() []*Process { return m.processes }

// Running lists the processes that have not ended, oldest first.
func (m *Machine) Running() []*Process {
	return slices.DeleteFunc(slices.Clone(m.processes), func(p *Process) bool { return !p.Running() })
}

// Exit ends a process, unless it has ended.
func (m *Machine) Exit(p *Process, exit messages.Exit) {
	if p.Running() {
		m.end(p, exit)
		m.wake()
	}
}

func (m *Machine) end(p *Process, exit messages.Exit) {
	if p.Running() {
		exit.ChildOOM = p.OOMKills > 0 && !exit.OOM && !exit.Unknown
		p.EndedAt, p.Exit = m.now, exit
		m.observer.Ended(p)
	}
}

func (m *Machine) kill(p *Process) { m.Exit(p, messages.Exit{Signal: "SIGKILL"}) }

func (m *Machine) startTask(e effect.StartTask) effect.TaskStarted {
	m.Dir(e.Run.Task).latestRun = e.Run.Run
	if p := m.Process(e.Run); p != nil {
		return p.described()
	}
	p := &Process{Run: e.Run, Start: e, StartedAt: m.now, Loaded: maps.Clone(m.Dir(e.Run.Task).Files), image: imageOf(e)}
	if m.behave != nil {
		p.Behaviour = m.behave(e)
	}
	if _, known := m.Node.Drivers[e.Run.Driver]; !known {
		return effect.TaskStarted{Fault: fault(effect.Fatal, fmt.Sprintf("this node has no driver %q", e.Run.Driver))}
	}
	if kind := p.Behaviour.FailStart; kind != "" {
		return effect.TaskStarted{Fault: fault(kind, "the program could not be started")}
	}
	if p.Read(Crashing) {
		p.Behaviour.ExitAfter, p.Behaviour.ExitCode = CrashTime, 2
	}
	p.Identities, p.Secrets = maps.Clone(m.Dir(e.Run.Task).Identities), maps.Clone(m.Dir(e.Run.Task).Secrets)
	if token := m.Vault.Tokens[e.Run.Task]; token != nil {
		p.token = &token.lease
	}
	if a := m.Alloc(e.Run.Task.Alloc); a.Data == [2]int{} {
		m.datasets++
		a.Data = [2]int{m.datasets, m.datasets}
	}
	p.PID = 1000 + m.next()
	m.processes = append(m.processes, p)
	m.observer.Started(p)
	m.useImage(p)
	if p.Behaviour.ExitAfter > 0 {
		m.After(p.Behaviour.ExitAfter, func() { m.Exit(p, messages.Exit{Code: p.Behaviour.ExitCode}) })
	}
	return p.described()
}

// checkStart is a dry run, which finds only permanent faults.
func (m *Machine) checkStart(e effect.StartTask) effect.Fault {
	if m.behave != nil && m.behave(e).FailStart == effect.Fatal {
		return fault(effect.Fatal, "the program could not be started")
	}
	return effect.Fault{}
}

var notRunning = fault(effect.NotFound, "the task is not running")

func (m *Machine) inspectTask(run effect.RunRef) effect.TaskStarted {
	if p := m.Process(run); p != nil {
		return p.described()
	}
	return effect.TaskStarted{Fault: notRunning}
}

func (m *Machine) waitTask(o *op, run effect.RunRef) effect.Result {
	p := m.Process(run)
	if p == nil {
		return effect.TaskExited{Exit: messages.Exit{Unknown: true}}
	}
	reported := 0
	return o.until(func() effect.Result {
		if p.Running() && p.OOMKills > reported {
			reported = p.OOMKills
			m.reportOOM(o, p)
		}
		switch outage := m.outages[run.Driver]; {
		case outage.Condition == Down:
			return effect.TaskExited{Fault: outage.fault(), Exit: messages.Exit{Unknown: !p.Running()}}
		case p.Running() || outage.Condition == Hung:
			return nil
		}
		return effect.TaskExited{Exit: p.Exit}
	})
}

// KillChild has the kernel kill a child of a process for lack of memory.
func (m *Machine) KillChild(p *Process) {
	p.OOMKills++
	m.wake()
}

func (m *Machine) reportOOM(o *op, p *Process) {
	oom, limits := effect.OOM{Kills: p.OOMKills}, p.Start.Resources
	if p.Start.Traits.LimitsMemory {
		oom.LimitMB = max(limits.MemoryMB, limits.MemoryMaxMB)
	}
	m.After(m.latency(), func() {
		if o.stage == blocked {
			o.answer(effect.Progress{OOM: oom})
		}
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

func (m *Machine) signalTask(e effect.SignalTask) effect.Fault {
	p := m.Process(e.Run)
	if !p.Running() {
		return notRunning
	}
	exit := messages.Exit{Signal: cmp.Or(e.Signal, p.Start.Traits.StopSignal, "SIGINT")}
	switch {
	case e.Signal == "SIGKILL":
		m.After(0, func() { m.kill(p) })
	case p.Stops(e.Signal) && !p.Behaviour.IgnoreSignals:
		m.After(p.Behaviour.StopAfter, func() { m.Exit(p, exit) })
	}
	return effect.Fault{}
}

func (m *Machine) removeRuns(match func(*Process) bool) {
	var removed []*Process
	for _, p := range m.processes {
		if match(p) {
			m.kill(p)
			removed = append(removed, p)
		}
	}
	m.processes = slices.DeleteFunc(m.processes, match)
	for _, p := range removed {
		m.useImage(p)
	}
}

func (m *Machine) runScript(e effect.RunScript) effect.Fault {
	switch p := m.Process(e.Run); {
	case !p.Running():
		return notRunning
	case p.Behaviour.FailScripts:
		return fault(effect.Failed, e.Script.Command+": exit code 1")
	default:
		return effect.Fault{}
	}
}

func (m *Machine) probeEnvoy(e effect.ProbeEnvoy) effect.Fault {
	for _, p := range m.processes {
		file := p.Loaded[BootstrapFile]
		if p.Running() && p.Run.Task.Alloc == e.Alloc && file != nil && strings.HasSuffix(file.Content, " "+e.Admin) && p.Healthy() {
			return effect.Fault{}
		}
	}
	return fault(effect.Failed, "Envoy is not ready")
}
