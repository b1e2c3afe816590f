package model

import (
	"slices"
	"time"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// Trouble makes the effects of one type slow, or makes them fail.
type Trouble struct {
	Effect string // the type's name, such as StartTask

	Delay time.Duration    // added to each
	Kind  effect.FaultKind // empty if they do not fail
	// Late lets the effect take hold first: it is the answer that is slow, or lost.
	Late bool

	Times int           // how many fail; 0 means all
	Until messages.Time // when the trouble ends; 0 means when it is healed
	Skip  float64       // the share of effects that get through all the same
}

func (t *Trouble) fault() effect.Fault { return fault(t.Kind, "simulated "+t.Effect+" fault") }

// Inject adds a trouble.
func (w *World) Inject(t Trouble) {
	w.troubles, w.slowed = append(w.troubles, &t), w.slowed || t.Delay > 0
}

// Slowed reports whether any effect has ever been made slower than usual.
func (w *World) Slowed() bool { return w.slowed }

// Mend ends the troubles of one type of effect, or of all if name is empty.
func (w *World) Mend(name string) {
	w.troubles = slices.DeleteFunc(w.troubles, func(t *Trouble) bool { return name == "" || t.Effect == name })
}

// Heal ends every trouble and outage, and frees the ports that strangers hold.
func (w *World) Heal() {
	w.Mend("")
	w.SetConsul(Up)
	w.SetVault(Up)
	clear(w.taken)
	clear(w.checks)
}

func (w *World) hits(t *Trouble, e effect.Effect) bool {
	return (t.Until == 0 || w.now < t.Until) && t.Effect == codec.Name(e)
}

func (w *World) troubled(e effect.Effect) bool {
	return slices.ContainsFunc(w.troubles, func(t *Trouble) bool { return t.Kind != "" && w.hits(t, e) })
}

// The effects that need a disk which takes writes, and those that need only descriptors.
var (
	writingEffects = []string{"InheritData", "PrepareAlloc", "PrepareTask", "FetchArtifact", "Bootstrap", "StartTask", "CheckStart", "CheckNode"}
	otherEffects   = []string{"SignalTask", "RunScript", "RunCheck", "KillTask", "InspectTask", "ProbeEnvoy"}
)

// Cripple keeps the node from starting any task for a while, as a read-only disk does.
// Out of descriptors, it cannot reach the running ones either. A spell of 0 lasts until it is healed.
func (w *World) Cripple(spell time.Duration, outOfDescriptors bool) {
	effects, until := writingEffects, messages.Time(0)
	if outOfDescriptors {
		effects = slices.Concat(effects, otherEffects)
	}
	if spell > 0 {
		until = w.now.Add(spell)
	}
	if w.CrippledFor() == 0 {
		w.crippledAt = w.now
	}
	for _, eff := range effects {
		w.Inject(Trouble{Effect: eff, Kind: effect.NodeTrouble, Until: until})
	}
}

// CrippledFor returns for how long the node has been unable to start a task, or 0.
func (w *World) CrippledFor() time.Duration {
	if w.troubled(effect.CheckNode{}) {
		return w.now.Sub(w.crippledAt)
	}
	return 0
}

func (w *World) slowness(e effect.Effect, late bool) (delay time.Duration) {
	for _, t := range w.troubles {
		if t.Delay > 0 && t.Late == late && w.hits(t, e) {
			delay += t.Delay
		}
	}
	return delay
}

// strike returns the trouble that makes an effect fail, if there is one.
func (w *World) strike(e effect.Effect) *Trouble {
	if claim, ok := e.(effect.ClaimPorts); ok && claim.Adopt {
		return nil
	}
	for i, t := range w.troubles {
		if t.Kind == "" || !w.hits(t, e) || t.Skip > 0 && w.random.Float64() < t.Skip {
			continue
		}
		if t.Times--; t.Times == 0 {
			w.troubles = slices.Delete(w.troubles, i, i+1)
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
	Crowded Condition = "busy" // others have used up its connections
)

func (c Condition) refusal(server string) effect.Fault {
	switch c {
	case Down:
		return fault(effect.Unreachable, server+": connection refused")
	case Denying:
		return fault(effect.Denied, server+": 403 permission denied")
	case Crowded:
		return fault(effect.Busy, server+": 429 too many connections")
	default:
		return effect.Fault{}
	}
}
