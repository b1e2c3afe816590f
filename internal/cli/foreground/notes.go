package foreground

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/cli/explain"
	"github.com/troupe/troupe/messages"
)

// noteWriter adds what events leave out: an allocation's ports, and what a job that seems idle is waiting for.
type noteWriter struct {
	node      *troupe.Node
	show      display
	announced map[troupe.AllocID]bool
	warned    map[troupe.JobKey]bool
	notes     map[troupe.JobKey][]string
}

func newNoteWriter(node *troupe.Node, show display) noteWriter {
	return noteWriter{node, show, map[troupe.AllocID]bool{}, map[troupe.JobKey]bool{}, map[troupe.JobKey][]string{}}
}

func (n noteWriter) after(e messages.Event) {
	job, err := n.node.Job(context.Background(), e.Job)
	if err != nil {
		return
	}
	switch e.Type {
	case messages.EventStarted:
		n.announcePorts(e)
	case messages.EventRestarting:
		n.explainRetries(job, e)
	case messages.EventAlloc:
		delete(n.announced, e.Alloc)
	default:
	}
	notes := slices.Clone(job.Notes)
	if job.NextLaunch != 0 {
		notes = append(notes, "the next launch is at "+job.NextLaunch.Std().Format(time.DateTime+" MST"))
	}
	if job.Job.Parameterized != nil && job.Job.Parent == "" && !job.Stopped {
		notes = append(notes, "the job runs once for each runtime dispatch, given this run's --data-dir")
	}
	for _, note := range notes {
		if !slices.Contains(n.notes[job.Key], note) {
			n.show.note(job.Key, "Waiting", note)
		}
	}
	if n.notes[job.Key] = notes; len(notes) == 0 {
		delete(n.notes, job.Key)
	}
}

func (n noteWriter) announcePorts(e messages.Event) {
	alloc, err := n.node.Alloc(context.Background(), e.Alloc)
	if err == nil && !n.announced[e.Alloc] && len(alloc.Placement.Ports) > 0 {
		n.announced[e.Alloc] = true
		e.Type, e.Task, e.Text = "Ports", "", explain.Ports(alloc.Placement)
		n.show.event(e)
	}
}

// explainRetries says once why a batch job that has failed does not end the run yet.
func (n noteWriter) explainRetries(job troupe.Job, e messages.Event) {
	group := job.Job.Group(e.Group)
	if n.warned[job.Key] || !job.Job.Type.Finite() || job.Job.Parent != "" || group == nil || group.Task(e.Task) == nil {
		return
	}
	task, err := n.node.Task(context.Background(), troupe.TaskRef{Alloc: e.Alloc, Name: e.Task})
	if err != nil || task.Phase != messages.TaskBackoff {
		return
	}
	n.warned[job.Key] = true
	restart, replacements := group.Task(e.Task).Restart, fmt.Sprint(group.Reschedule.Attempts)
	if group.Reschedule.Unlimited {
		replacements = "unlimited"
	}
	n.show.note(job.Key, "Waiting", fmt.Sprintf("the job fails only when its retries are used up (restart attempts: %d, %s apart; reschedule attempts: %s); "+
		"to fail at once, set attempts = 0 in the group's restart and reschedule blocks", restart.Attempts, restart.Delay, replacements))
}
