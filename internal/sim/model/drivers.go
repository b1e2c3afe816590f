package model

import (
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// DriverOutage is a time in which a driver does not work. Its processes go on, and may end.
type DriverOutage struct {
	Condition Condition // Down or Hung; empty if there is no outage
	Since     messages.Time
}

func (o DriverOutage) fault() effect.Fault {
	switch o.Condition {
	case Down:
		return fault(effect.NodeTrouble, "the engine is unreachable")
	case Hung:
		return fault(effect.NodeTrouble, "the engine does not answer")
	default:
		return effect.Fault{}
	}
}

// SetDriver makes a driver Up, Down or Hung.
func (m *Machine) SetDriver(name string, condition Condition) {
	if condition == Up {
		delete(m.outages, name)
	} else if m.outages[name].Condition != condition {
		m.outages[name] = DriverOutage{condition, m.now}
	}
	m.wake()
}

// HasDriverOutage reports whether any driver does not work.
func (m *Machine) HasDriverOutage() bool { return len(m.outages) > 0 }

// DriverOutage returns the present outage of a driver.
func (m *Machine) DriverOutage(name string) DriverOutage { return m.outages[name] }

// driverFault fails an effect that needs a driver which does not work. Waits and pings see to that themselves.
func (m *Machine) driverFault(eff effect.Effect) effect.Fault {
	if !m.HasDriverOutage() {
		return effect.Fault{}
	}
	var name string
	switch e := eff.(type) {
	case effect.CheckNode:
		for _, each := range e.Drivers {
			if m.outages[each].Condition != "" {
				name = each
			}
		}
	case effect.CheckStart:
		name = e.Next.Run.Driver
	case effect.StartTask:
		name = e.Run.Driver
	case effect.InspectTask:
		name = e.Run.Driver
	case effect.SignalTask:
		name = e.Run.Driver
	case effect.KillTask:
		name = e.Run.Driver
	case effect.RemoveRun:
		name = e.Run.Driver
	case effect.RunScript:
		name = e.Run.Driver
	case effect.RunCheck:
		name = e.Run.Driver
	}
	return m.outages[name].fault()
}

// pingDriver sees an outage at once, where the live world takes until its next ping.
func (m *Machine) pingDriver(e effect.PingDriver) effect.Result {
	f := m.outages[e.Driver].fault()
	if f.OK() && e.Every > 0 {
		return nil
	}
	return effect.DriverPinged{Fault: f, Answers: f.OK()}
}
