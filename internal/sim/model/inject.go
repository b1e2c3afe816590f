package model

import (
	"slices"
	"time"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// Injection makes the effects of one type slow, or makes them fail.
type Injection struct {
	Effect string // the type's name, such as StartTask

	Delay time.Duration    // added to each
	Kind  effect.FaultKind // empty if they do not fail
	// Late applies the effect first, so that only its answer is slow or lost.
	Late bool

	Times int           // how many fail; 0 means all
	Until messages.Time // when it ends; 0 means at Heal or ClearInjections
	Skip  float64       // the share of effects that get through all the same
}

func (t *Injection) fault() effect.Fault { return fault(t.Kind, "simulated "+t.Effect+" fault") }

// Inject adds an injection.
func (m *Machine) Inject(t Injection) {
	m.injections, m.slowed = append(m.injections, &t), m.slowed || t.Delay > 0
}

// Slowed reports whether any effect has ever been made slower than usual.
func (m *Machine) Slowed() bool { return m.slowed }

// ClearInjections ends the injections for one type of effect, or of all if name is empty.
func (m *Machine) ClearInjections(name string) {
	m.injections = slices.DeleteFunc(m.injections, func(t *Injection) bool { return name == "" || t.Effect == name })
}

// Heal ends every injection and outage, and frees the ports that other programs hold.
func (m *Machine) Heal() {
	m.ClearInjections("")
	m.SetConsul(Up)
	m.SetVault(Up)
	m.healServers()
	m.SetIssuer(Up)
	clear(m.outages)
	m.wake()
	clear(m.taken)
	clear(m.checks)
}

func (m *Machine) matches(t *Injection, e effect.Effect) bool {
	return (t.Until == 0 || m.now < t.Until) && t.Effect == codec.Name(e)
}

func (m *Machine) failing(e effect.Effect) bool {
	return slices.ContainsFunc(m.injections, func(t *Injection) bool { return t.Kind != "" && m.matches(t, e) })
}

// The effects that need a disk which takes writes, and those that need only descriptors.
var (
	writingEffects = []string{"InheritData", "MigrateData", "PrepareAlloc", "PrepareTask", "FetchArtifact", "Bootstrap", "StartTask", "CheckStart", "CheckNode"}
	otherEffects   = []string{"SignalTask", "RunScript", "RunCheck", "KillTask", "InspectTask", "ProbeEnvoy"}
)

// Degrade keeps the node from starting any task for a while, as a read-only disk does.
// Out of descriptors, it cannot reach the running ones either. A duration of 0 lasts until Heal.
func (m *Machine) Degrade(duration time.Duration, outOfDescriptors bool) {
	effects, until := writingEffects, messages.Time(0)
	if outOfDescriptors {
		effects = slices.Concat(effects, otherEffects)
	}
	if duration > 0 {
		until = m.now.Add(duration)
	}
	if m.DegradedFor() == 0 {
		m.degradedAt = m.now
	}
	for _, eff := range effects {
		m.Inject(Injection{Effect: eff, Kind: effect.NodeTrouble, Until: until})
	}
}

// DegradedFor returns for how long the node has been unable to start a task, or 0.
func (m *Machine) DegradedFor() time.Duration {
	if m.failing(effect.CheckNode{}) {
		return m.now.Sub(m.degradedAt)
	}
	return 0
}

func (m *Machine) injectedDelay(e effect.Effect, late bool) (delay time.Duration) {
	for _, t := range m.injections {
		if t.Delay > 0 && t.Late == late && m.matches(t, e) {
			delay += t.Delay
		}
	}
	return delay
}

// injectedFailure returns the injection that makes an effect fail, if there is one.
func (m *Machine) injectedFailure(e effect.Effect) *Injection {
	if claim, ok := e.(effect.ClaimPorts); ok && claim.Adopt {
		return nil
	}
	for i, t := range m.injections {
		if t.Kind == "" || !m.matches(t, e) || t.Skip > 0 && m.random.Float64() < t.Skip {
			continue
		}
		if t.Times--; t.Times == 0 {
			m.injections = slices.Delete(m.injections, i, i+1)
		}
		return t
	}
	return nil
}

// Condition is the state of a server.
type Condition string

// The conditions.
const (
	Up      Condition = "up"
	Down    Condition = "down"
	Denying Condition = "deny" // it answers 403
	Busy    Condition = "busy" // others have used up its connections
	Hung    Condition = "hung" // of a driver: it takes requests, and answers none
)

func (c Condition) refusal(server string) effect.Fault {
	switch c {
	case Down:
		return fault(effect.Unreachable, server+": connection refused")
	case Denying:
		return fault(effect.Denied, server+": 403 permission denied")
	case Busy:
		return fault(effect.Busy, server+": 429 too many connections")
	default:
		return effect.Fault{}
	}
}
