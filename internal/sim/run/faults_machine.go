package run

import (
	"strconv"
	"time"

	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/messages/command"
)

// degrade keeps the node from starting tasks, and often a reason to restart tasks meanwhile.
func (r *run) degrade(d rng) {
	duration, outOfDescriptors := r.faultDuration(d), d.oneIn(2)
	if outOfDescriptors {
		r.node.Note("the agent is out of descriptors for %s", duration)
	} else {
		r.node.Note("the allocations' disk is read-only for %s", duration)
	}
	r.node.World.Degrade(duration, outOfDescriptors)
	fault := pick(d, (*run).changeData, (*run).changeData, (*run).update, (*run).restart, (*run).crashTask)
	r.later(d.upTo(duration), func() { fault(r, d) })
}

// disruptDriver takes the driver of a running task away, and often has something happen meanwhile.
func (r *run) disruptDriver(d rng) {
	w := r.node.World
	p := pick(d, w.Running()...)
	if p == nil {
		return
	}
	name, condition, duration := p.Run.Driver, pick(d, model.Down, model.Hung), r.faultDuration(d)+d.millis(0, 1500)
	r.node.Note("the %s driver is %s for %s", name, condition, duration)
	w.SetDriver(name, condition)
	r.later(duration, func() {
		r.node.Note("the %s driver is up", name)
		w.SetDriver(name, model.Up)
	})
	fault := pick(d, (*run).changeData, (*run).update, (*run).crashTask, (*run).crashAgent, (*run).panicActor)
	r.later(d.upTo(duration), func() { fault(r, d) })
}

func (r *run) killChild(d rng) {
	if p := pick(d, r.node.World.Running()...); p != nil {
		r.node.Note("a child of %s runs out of memory", p.Run.Task)
		r.node.World.KillChild(p)
	}
}

func (r *run) disruptNetwork(d rng) {
	w := r.node.World
	if d.oneIn(2) {
		r.node.Note("the firewall is flushed")
		w.FlushFirewall()
		return
	}
	address, keepOld := "127.0.1."+strconv.Itoa(1+d.IntN(3)), d.oneIn(2)
	r.node.Note("the node's address becomes %s (the machine keeps the old one: %t)", address, keepOld)
	w.SetAddress(address, keepOld)
}

// shutDown suspends the tasks. The power goes once they have stopped, or sooner; or the
// shutdown is called off, and another agent starts.
func (r *run) shutDown(d rng) {
	if !r.node.Up() || r.node.Checker.Suspended() {
		return
	}
	r.send(command.Shutdown{Mode: command.SuspendTasks, StopOptions: stopOptions(d)})
	end, deadline := pick(d, (*run).reboot, (*run).reboot, (*run).crashAgent), r.node.Elapsed()+pick(d, r.faultDuration(d), r.faultPeriod)
	var look func()
	look = func() {
		switch {
		case !r.node.Checker.Suspended():
		case r.node.View.ShutdownDone() != nil || r.node.Elapsed() >= deadline:
			end(r, d)
		default:
			r.later(50*time.Millisecond, look)
		}
	}
	r.later(d.upTo(time.Second), look)
}
