package run

import (
	"strconv"
	"time"

	"github.com/troupe/troupe/messages/command"
)

// cripple gives the node a trouble of its own, and often a reason to restart tasks meanwhile.
func (r *run) cripple(d dice) {
	spell, outOfDescriptors := r.spell(d), d.oneIn(2)
	if outOfDescriptors {
		r.sayf("the agent is out of descriptors for %s", spell)
	} else {
		r.sayf("the allocations' disk is read-only for %s", spell)
	}
	r.node.World.Cripple(spell, outOfDescriptors)
	strike := pick(d, (*run).changeData, (*run).changeData, (*run).update, (*run).restart, (*run).crashTask)
	r.later(d.upTo(spell), func() { strike(r, d) })
}

func (r *run) upsetNetwork(d dice) {
	w := r.node.World
	if d.oneIn(2) {
		r.sayf("the firewall is flushed")
		w.FlushFirewall()
		return
	}
	address, keepOld := "127.0.1."+strconv.Itoa(1+d.IntN(3)), d.oneIn(2)
	r.sayf("the node's address becomes %s (the machine keeps the old one: %t)", address, keepOld)
	w.SetAddress(address, keepOld)
}

// shutDown suspends the tasks. The power goes once they have stopped, or sooner; or the
// shutdown is called off, and another agent starts.
func (r *run) shutDown(d dice) {
	if !r.node.Up() || r.node.Checker.Suspended() {
		return
	}
	r.send(command.Shutdown{Mode: command.SuspendTasks, StopOptions: stopOptions(d)})
	end, deadline := pick(d, (*run).reboot, (*run).reboot, (*run).crashAgent), r.node.Elapsed()+pick(d, r.spell(d), r.storm)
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
