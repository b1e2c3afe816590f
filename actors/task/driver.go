package task

import (
	"fmt"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

const (
	// waitWorksAfter is how long a wait must last to show that the run is watched again. It gives no other sign.
	waitWorksAfter = time.Second
	// oomEventsEvery bounds the events of a run whose processes are killed again and again. None is left uncounted.
	oomEventsEvery = 10 * time.Second
)

// driverNews is what the task has heard of its driver, and from it.
type driverNews struct {
	State peer.DriverState
	// Lost is why the last attempt to find or to wait for the run has failed.
	Lost string

	// OOM is the latest count for the run OOMRun.
	OOM     effect.OOM
	OOMRun  int
	OOMAt   messages.Time
	NextOOM messages.Time // no event comes before then
}

// reportedOOM is how many of a run's OOM kills have had an event, and when the last of them was.
type reportedOOM struct {
	Run, Kills int
	At         messages.Time
}

func (t *task) onDriverState(c *loop.Context, m peer.DriverState) {
	if t.Driver.State.Trouble != "" && m.Trouble == "" { // What waits for the driver need wait no longer.
		t.InspectRetry.At, t.WaitRetry.At = min(t.InspectRetry.At, c.Now()), min(t.WaitRetry.At, c.Now())
	}
	t.Driver.State = m
}

func (t *task) onProgress(c *loop.Context, m effect.Progress) {
	if d := &t.Driver; m.OOM.Kills == 0 {
		t.event(c, messages.EventDriver, m.Text)
	} else if d.OOMRun != t.Record.Run || m.OOM.Kills > d.OOM.Kills {
		d.OOM, d.OOMRun, d.OOMAt = m.OOM, t.Record.Run, c.Now()
	}
}

// onWaitFailed ignores a fault that says nothing of the process, such as a broken stream of its output.
func (t *task) onWaitFailed(m effect.TaskExited) {
	if m.Kind == effect.NodeTrouble || m.Exit.Unknown {
		t.Driver.Lost = m.Text
	}
}

func (t *task) followDriver(c *loop.Context) {
	r, d := &t.Record, &t.Driver
	if d.Lost != "" && (!r.Phase.Alive() || c.Busy(waitSlot) && c.Passed(t.WaitRetry.At.Add(waitWorksAfter))) {
		d.Lost = ""
	}
	var want peer.WantDriver
	if r.Phase != messages.TaskDead {
		want = peer.WantDriver{Name: t.scope(c).Task.Driver, Doubt: d.Lost != "" || t.NodeFaults > 0}
	}
	c.Declare(peer.DriversAddr, want)

	if r.OOM.Run != r.Run {
		r.OOM = reportedOOM{}
	}
	// Once the run has ended, its exit tells of any kills that are left.
	if kills := d.OOM.Kills - r.OOM.Kills; kills > 0 && d.OOMRun == r.Run && r.Phase.Alive() && c.Passed(d.NextOOM) {
		r.OOM, d.NextOOM = reportedOOM{r.Run, d.OOM.Kills, d.OOMAt}, c.Now().Add(oomEventsEvery)
		t.event(c, messages.EventOOM, oomText(kills, d.OOM.LimitMB))
	}
}

func oomText(kills, limitMB int) string {
	text := "a process of the task was"
	if kills > 1 {
		text = fmt.Sprintf("%d processes of the task were", kills)
	}
	if text += " killed for lack of memory, and the task runs on"; limitMB > 0 {
		text += fmt.Sprintf("; its limit is %d MiB", limitMB)
	}
	return text
}

// unknown is why the node cannot tell whether the process still runs, or "".
func (t *task) unknown() string {
	switch d := &t.Driver; {
	case !t.Record.Phase.Alive():
		return ""
	case d.State.Silent:
		return d.State.Trouble
	default:
		return d.Lost
	}
}
