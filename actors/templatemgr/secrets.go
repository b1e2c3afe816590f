package templatemgr

import (
	"cmp"
	"fmt"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages/peer"
)

// Secrets names the manager of a task's secret blocks. It treats each as a template whose file only
// the world can read, and is active only while a start waits for it. So a run keeps its values.
const Secrets = "secrets"

// title names a template or a secret block in a message.
func (m *manager) title(c *loop.Context, i int) string {
	if c.Name() == Secrets {
		return fmt.Sprintf("secret %q", m.destination(c, i))
	}
	return "template " + m.destination(c, i)
}

// keepSecrets lets a task that has had its secrets start with those values, if new ones are
// refused or slow to come. A task that was stopped for a restart therefore always starts again.
func (m *manager) keepSecrets(c *loop.Context, report peer.TemplateReport) peer.TemplateReport {
	for i := range m.Templates {
		if !m.present(i) {
			return report
		}
	}
	report.Stale, report.Failure = cmp.Or(report.Failure, report.Stale), ""
	if m.Order.Active && report.ReadyFor == 0 && !c.Busy(renderSlot) && (m.Failure != "" || c.Passed(m.Order.SecretsBy)) {
		m.ReadyFor, report.ReadyFor = m.Order.Starting, m.Order.Starting
		report.Stale = cmp.Or(report.Stale, "no answer came in time")
	}
	return report
}
