package check

import (
	"time"

	"github.com/troupe/troupe/messages"
)

// driverNoticeTime is how long two pings and the pause between them may take in the model.
const driverNoticeTime = time.Second

// checkDrivers requires that the node says so once a driver has been away for a while, and claims
// to know nothing of its processes.
func (c *Checker) checkDrivers() {
	if !c.world.HasDriverOutage() || c.world.Slowed() || c.RestartsExhausted() {
		return
	}
	for _, id := range c.allocIDs() {
		for _, spec := range c.allocs[id].group().Tasks {
			t, outage := c.allocs[id].tasks[spec.Name], c.world.DriverOutage(spec.Driver)
			if t == nil || !t.status.Phase.Alive() || outage.Condition == "" || !t.alloc.live() ||
				c.world.Now().Sub(max(outage.Since, c.disruptedAt, t.status.StartedAt)) < driverNoticeTime {
				continue
			}
			if c.view.Health().Drivers.Trouble[spec.Driver] == "" {
				c.Fail("driver's health", "the %s driver is %s, %s needs it, and the node has no trouble", spec.Driver, outage.Condition, t.ref)
			}
			if t.status.Unknown == "" {
				c.Fail("driver's health", "%s is said to be %s, and its driver is %s", t.ref, t.status.Phase, outage.Condition)
			}
		}
	}
}

// checkKnown fails a new verdict on an allocation that still runs, while the state of one of its tasks is unknown.
func (c *Checker) checkKnown(a *alloc) {
	verdict := a.status.Health
	if verdict == a.lastVerdict {
		return
	}
	if a.lastVerdict = verdict; verdict == "" {
		return
	}
	for _, spec := range a.group().Tasks {
		if t := a.tasks[spec.Name]; t != nil && t.status.Unknown != "" && spec.Hook == messages.Main && !c.ending(a) && !a.updateRefused && !a.judgedByUser {
			c.Fail("driver's health", "allocation %s is found %s, and the state of %s is unknown", a.id, verdict, spec.Name)
		}
	}
}

// checkOOMEvent allows each kill one event, and one more after each crash or panic.
func (c *Checker) checkOOMEvent(e messages.Event) {
	t := c.task(messages.TaskRef{Alloc: e.Alloc, Name: e.Task})
	r := t.latest()
	if r.oomEvents++; r.process.OOMKills == 0 || r.oomEvents > r.process.OOMKills+c.disruptions {
		c.Fail("out of memory", "%s has %d events for %d kills", t.ref, r.oomEvents, r.process.OOMKills)
	}
}

// unsettledDrivers returns trouble that has outlasted its cause, or a kill that has had no event.
func (c *Checker) unsettledDrivers() *Violation {
	if trouble := c.view.Health().Drivers.Trouble; len(trouble) > 0 {
		return c.violation("driver's health", "every driver works, and the node has trouble: %v", trouble)
	}
	for _, p := range c.world.Running() {
		switch t := c.task(p.Run.Task); {
		case !t.alloc.live() || c.RestartsExhausted():
		case t.status.Unknown != "":
			return c.violation("driver's health", "every driver works, and the state of %s is unknown: %s", t.ref, t.status.Unknown)
		case (p.OOMKills > 0) != (t.status.OOMAt != 0):
			return c.violation("out of memory", "%s has lost %d children, and its status says otherwise", t.ref, p.OOMKills)
		}
	}
	return nil
}
