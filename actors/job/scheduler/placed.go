package scheduler

import (
	"fmt"

	"github.com/troupe/troupe/messages"
)

// judgePlaced gives its verdict to an allocation that an outside scheduler has placed, by its
// group's update block. It reports whether the verdict is still to come.
func (p *Pass) judgePlaced(a *alloc) (open bool) {
	update := p.groupOf(a).Update
	if a.Health != "" || p.env.Spec(a.Spec).Type.Finite() || update.Health == messages.HealthByHand {
		return false
	}
	if a.Migrate && a.Previous != "" && !a.Report.Prepared && !a.final() {
		return true // The time that its data takes to come does not count.
	}
	if subject := fmt.Sprint(a.Deployment, " ", a.Version, " ", a.ConfirmedIn); a.JudgedFor != subject {
		a.JudgedFor, a.HealthyBy = subject, p.env.Now().Add(update.HealthyDeadline)
	}
	switch {
	case a.final():
		p.judge(a, messages.Unhealthy, a.Report.Reason)
	case a.Unconfirmed(p.env.Node()): // Its deadline begins anew once it may start.
		return true
	case a.Report.Unknown: // And once the node can see its tasks again.
		a.JudgedFor = ""
		return true
	case a.Report.Healthy && a.Report.Version == a.Version:
		p.judge(a, messages.Healthy, "")
	case update.HealthyDeadline > 0 && p.env.Passed(a.HealthyBy):
		p.judge(a, messages.Unhealthy, a.tooLate(update))
	default:
		return true
	}
	return false
}
