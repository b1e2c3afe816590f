package run

import (
	"slices"
	"strconv"

	"github.com/troupe/troupe/internal/job/waits"
	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/messages"
)

// addOrder gives some jobs waits for services, pre-stop actions, scripts at the start and time limits.
func addOrder(d rng, jobs []*messages.Job) {
	var first *messages.Group
	for _, job := range jobs {
		for i := range job.Groups {
			g := &job.Groups[i]
			if job.Type.Finite() && d.oneIn(3) {
				g.MaxRunDuration = d.millis(150, 1000, 3000, 9000)
			}
			for j := range g.Tasks {
				addTaskOrder(d, &g.Tasks[j])
			}
			if first == nil {
				first = g
			} else if d.oneIn(2) {
				first.Services = append(first.Services, generateService(d, "base"+strconv.Itoa(len(first.Services)), "main", false))
				g.Tasks[0].WaitFor = slices.Insert(g.Tasks[0].WaitFor, 0, first.Services[len(first.Services)-1].Name)
			}
		}
	}
	for _, job := range jobs {
		withSpecID(job)
	}
}

func addTaskOrder(d rng, t *messages.Task) {
	if t.Hook != messages.Poststop && d.oneIn(8) {
		t.WaitFor = []string{"gate"}
	}
	if d.oneIn(6) {
		t.Actions, t.PreStop = []messages.Action{{Name: "leave", Command: "leave"}}, "leave"
	}
	for _, template := range t.Templates {
		if template.Script != nil {
			template.Script.AtStart = d.oneIn(3)
		}
	}
}

// planServices decides when the services that tasks wait for are healthy on other nodes. Those of the jobs never are.
func (r *run) planServices(d rng) {
	for _, name := range waits.Services(r.jobs...) {
		service := model.Datum{Kind: "service", Name: name}
		if offered(r.jobs, name) {
			r.node.Set(service, "")
			continue
		}
		r.corrupted = append(r.corrupted, service) // so that it heals
		if d.oneIn(2) {
			r.node.Set(service, "")
		}
		for range d.IntN(4) {
			value := pick(d, "", "192.0.2.9:80")
			r.later(d.upTo(r.faultPeriod), func() { r.node.Set(service, value) })
		}
	}
}

// offered reports whether one of the jobs has a service.
func offered(jobs []*messages.Job, service string) bool {
	return slices.ContainsFunc(jobs, func(job *messages.Job) bool {
		return slices.ContainsFunc(job.Groups, func(g messages.Group) bool { return waits.Offers(job, &g, []string{service}) })
	})
}
