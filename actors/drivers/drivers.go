// Package drivers is the actor that finds out whether the drivers work which unfinished tasks
// need. It tells the operator and those tasks, and never starts or ends anything.
package drivers

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// Kind makes the drivers actor.
var Kind = loop.Kind{Name: "drivers", New: func() loop.Actor { return new(drivers) }}

const (
	pingSlot loop.Slot = "ping" // for each driver

	// troublePrefix names the record of each driver that has trouble. With it, neither
	// a panic nor a restart of the agent reports the same trouble again.
	troublePrefix = "trouble/"

	// pingEvery only has to find a driver that hangs. One that is gone fails its tasks' calls, and they say so.
	pingEvery   = 5 * time.Second
	pingTimeout = 2 * time.Second
	// tries is how many pings in a row must fail. One slow answer is no trouble.
	tries = 2
)

var backoff = loop.Backoff{First: 250 * time.Millisecond, Max: 2 * time.Second}

type drivers struct {
	ByName map[string]*driver
	Users  map[peer.Addr]string // the driver of each task that needs one
}

type driver struct {
	State peer.DriverState
	Users int
	Retry loop.Retry
	// Doubted says that a task's call has failed, so the next ping does not wait.
	Doubted bool
}

func (a *drivers) Receive(c *loop.Context, m peer.Message) {
	switch m := m.(type) {
	case peer.Started:
		a.ByName, a.Users = map[string]*driver{}, map[peer.Addr]string{}
		for _, name := range c.Records(troublePrefix) {
			a.ByName[name] = &driver{Retry: loop.Retry{Failures: tries - 1}}
			loop.Load(c, troublePrefix+name, &a.ByName[name].State)
		}
	case peer.Gone:
		a.onWant(c, m.Who, peer.WantDriver{})
	case peer.WantDriver:
		if c.Watch(c.From()) {
			a.onWant(c, c.From(), m)
		}
	case effect.DriverPinged:
		_, name := c.Slot()
		a.onPinged(c, name, m)
	}
}

func (a *drivers) onWant(c *loop.Context, task peer.Addr, m peer.WantDriver) {
	if old, ok := a.Users[task]; ok {
		a.ByName[old].Users--
		delete(a.Users, task)
	}
	if m.Name == "" {
		return
	}
	if a.ByName[m.Name] == nil {
		a.ByName[m.Name] = new(driver)
	}
	d := a.ByName[m.Name]
	a.Users[task] = m.Name
	d.Users++
	if m.Doubt && !d.Doubted && d.Retry.Failures == 0 {
		d.Doubted = true
		c.Cancel(pingSlot.For(m.Name))
	}
	c.Declare(task, d.State)
}

func (a *drivers) onPinged(c *loop.Context, name string, m effect.DriverPinged) {
	d := a.ByName[name]
	if d.Doubted = false; m.OK() {
		d.Retry = loop.Retry{}
		a.recovered(c, name, "the "+name+" driver works again")
		return
	}
	d.Retry.Fail(c, backoff)
	// Another wording of the same trouble is not worth a new status of every task.
	if d.Retry.Failures < tries || d.Retry.Failures > tries && d.State.Silent == !m.Answers {
		return
	}
	if d.State.Trouble == "" {
		c.Notify(messages.Event{At: c.Now(), Type: messages.EventWarning, Text: fmt.Sprintf("the %s driver does not work: %s", name, m.Text)})
	}
	a.setState(c, name, peer.DriverState{Trouble: m.Text, Silent: !m.Answers})
	loop.Save(c, troublePrefix+name, &d.State)
}

// recovered ends a driver's trouble, if it has any.
func (a *drivers) recovered(c *loop.Context, name, text string) {
	if a.ByName[name].State.Trouble != "" {
		c.Notify(messages.Event{At: c.Now(), Type: messages.EventDriver, Text: text})
		a.setState(c, name, peer.DriverState{})
		c.Delete(troublePrefix + name)
	}
}

func (a *drivers) setState(c *loop.Context, name string, state peer.DriverState) {
	a.ByName[name].State = state
	for _, task := range slices.Sorted(maps.Keys(a.Users)) {
		if a.Users[task] == name {
			c.Declare(task, state)
		}
	}
}

func (a *drivers) Settle(c *loop.Context) {
	var status messages.DriversStatus
	for _, name := range slices.Sorted(maps.Keys(a.ByName)) {
		d, slot := a.ByName[name], pingSlot.For(name)
		if d.Users == 0 {
			a.recovered(c, name, "no task needs the "+name+" driver any more")
			c.Cancel(slot)
			delete(a.ByName, name)
			continue
		}
		if d.Retry.Due(c, slot) {
			ping := effect.PingDriver{Driver: name, Timeout: pingTimeout}
			if d.Retry.Failures == 0 && !d.Doubted {
				ping.Every = pingEvery
			}
			c.Do(slot, ping)
		}
		if d.State.Trouble != "" {
			if status.Trouble == nil {
				status.Trouble = map[string]string{}
			}
			status.Trouble[name] = d.State.Trouble
		}
	}
	if c.Publish(status); c.Node().Joined() {
		c.Declare(peer.ClusterAddr, peer.DriversReport{Trouble: status.Trouble})
	}
}
