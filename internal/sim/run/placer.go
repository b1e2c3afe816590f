package run

import (
	"fmt"

	"github.com/troupe/troupe/actors/job/scheduler"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
)

// placer is an outside scheduler that gives the node commands. Some of them arrive late.
type placer struct {
	*run
	d                 rng
	generations, hold bool
	generation        uint64
	// replacements counts those of each replica, by the id of its first allocation.
	replacements map[string]int
}

func newPlacer(r *run, d rng) *placer {
	// An allocation that is Decided is not held to the node's room.
	r.decided = !r.crowded && d.oneIn(2)
	return &placer{run: r, d: d, generations: !d.oneIn(3), hold: d.oneIn(2), replacements: map[string]int{}}
}

func (p *placer) nextGeneration() uint64 {
	if p.generations {
		p.generation++
	}
	return p.generation
}

func (p *placer) place(job *messages.Job) {
	generation := p.nextGeneration()
	for _, group := range job.Groups {
		for index := range group.Count {
			alloc := messages.Assignment{Group: group.Name, Index: index, Version: -1, Generation: generation, Decided: p.decided, HoldAfterReboot: p.hold}
			alloc.ID, alloc.Previous = p.chooseID(job, group.Name, index)
			if ports := group.Network.Ports; index == 0 && len(ports) > 0 && ports[0].Static == 0 {
				alloc.ChosenPorts = map[string]int{ports[0].Label: 9090}
			}
			if group.Update.MaxParallel > 0 {
				alloc.Deployment = string(job.Spec[:4])
			}
			place := command.Place{Job: job, Alloc: alloc}
			if p.send(place); p.generations && p.d.oneIn(2) {
				p.later(p.d.upTo(p.faultPeriod), func() { p.repeat(place) })
			}
		}
	}
}

// repeat sends a late copy of a placement, for as long as generations protect against one: until the allocation is removed.
func (p *placer) repeat(place command.Place) {
	if _, kept := p.node.View.Alloc(place.Alloc.ID); kept {
		p.send(place)
	}
}

// chooseID mostly stops an allocation that cannot become the job's, and names its successor.
func (p *placer) chooseID(job *messages.Job, group string, index int) (id, previous messages.AllocID) {
	first := fmt.Sprintf("%s-%s-%s%d", job.Key.Namespace, job.Key.ID, group, index)
	name := func() messages.AllocID { return messages.AllocID(fmt.Sprint(first, "r", p.replacements[first])) }
	old, known := p.node.View.Alloc(name())
	if !known || old.Status.Job == nil {
		// A crash may have undone the last replacement, which is then made again.
		before, ok := p.node.View.Alloc(messages.AllocID(fmt.Sprint(first, "r", p.replacements[first]-1)))
		if !ok || before.Status.Stop != "" || before.Status.State.Final() {
			return name(), ""
		}
		p.send(command.StopAlloc{ForJob: command.ForJob{Job: job.Key}, Alloc: before.Status.ID})
		return name(), before.Status.ID
	}
	s := old.Status
	fits := scheduler.InPlace(s.Job, job, group) || p.decided && updatable(s.Job, job, group)
	if fits && s.Stop == "" && !s.State.Final() || p.d.oneIn(4) {
		return name(), ""
	}
	p.send(command.StopAlloc{ForJob: command.ForJob{Job: job.Key}, Alloc: s.ID})
	p.replacements[first]++
	return name(), s.ID
}

// confirm places again what is held after a reboot.
func (p *placer) confirm() {
	for _, a := range p.node.View.Allocs(messages.JobKey{}, "") {
		if s := a.Status; s.Unconfirmed(&p.node.World.Node) && s.Stop == "" && !s.State.Final() {
			s.Version, s.Generation = -1, p.nextGeneration()
			p.send(command.Place{Job: s.Job, Alloc: s.Assignment})
		}
	}
}
