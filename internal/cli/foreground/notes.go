package foreground

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/explain"
	"github.com/troupe/troupe/messages"
)

// addNotes adds what events leave out: an allocation's ports, and what a job that seems idle is waiting for.
func (t *tail) addNotes(e messages.Event) {
	job, err := t.node.Job(context.Background(), e.Job)
	if err != nil {
		return
	}
	switch e.Type {
	case messages.EventStarted:
		t.announcePorts(e)
	case messages.EventRestarting:
		t.explainRetries(job, e)
	case messages.EventAlloc:
		delete(t.announced, e.Alloc)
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
		if !slices.Contains(t.notes[job.Key], note) {
			t.show.note(job.Key, "Waiting", note)
		}
	}
	if t.notes[job.Key] = notes; len(notes) == 0 {
		delete(t.notes, job.Key)
	}
}

func (t *tail) announcePorts(e messages.Event) {
	alloc, err := t.node.Alloc(context.Background(), e.Alloc)
	if err == nil && !t.announced[e.Alloc] && len(alloc.Placement.Ports) > 0 {
		t.announced[e.Alloc] = true
		e.Type, e.Task, e.Text = "Ports", "", explain.Ports(alloc.Placement)
		t.show.event(e)
	}
}

// explainRetries says once why a batch job that has failed does not end the run yet.
func (t *tail) explainRetries(job troupe.Job, e messages.Event) {
	group := job.Job.Group(e.Group)
	if t.warned[job.Key] || !job.Job.Type.Finite() || job.Job.Parent != "" || group == nil || group.Task(e.Task) == nil {
		return
	}
	task, err := t.node.Task(context.Background(), troupe.TaskRef{Alloc: e.Alloc, Name: e.Task})
	if err != nil || task.Phase != messages.TaskBackoff {
		return
	}
	t.warned[job.Key] = true
	restart, replacements := group.Task(e.Task).Restart, fmt.Sprint(group.Reschedule.Attempts)
	if group.Reschedule.Unlimited {
		replacements = "unlimited"
	}
	t.show.note(job.Key, "Waiting", fmt.Sprintf("the job fails only when its retries are used up (restart attempts: %d, %s apart; reschedule attempts: %s); "+
		"to fail at once, set attempts = 0 in the group's restart and reschedule blocks", restart.Attempts, restart.Delay, replacements))
}
