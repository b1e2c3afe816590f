package ui

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/access"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/agent/explain"
	"github.com/troupe/troupe/messages"
)

// button asks with its Title and Text, and then posts to its URL. That names
// what the user saw, so a page that is out of date cannot act on anything else.
//
// The function for each returns nil where the action cannot work. A job that is
// Placed belongs to its scheduler, which alone knows how many replicas may be down.
type button struct {
	Verb, Title, Text, URL string
	Danger                 bool
}

// offer leaves out a button that the caller's role cannot press.
func (c *call) offer(b *button) *button {
	if !c.caller.May(access.Deploy) {
		return nil
	}
	return b
}

// revision differs for each version of a job, also of one that was purged and submitted anew.
func revision(job api.Job) string { return fmt.Sprint(job.CreatedAt, ".", job.Versions[0].Number) }

func jobAction(path string, job api.Job, pairs ...string) string {
	return address(path, append(pairs, "id", job.Key.ID, "namespace", job.Key.Namespace, "seen", revision(job))...)
}

// seenJob returns the job of a [jobAction], unless it has had another version since.
func (c *call) seenJob() (api.Job, error) {
	job, err := c.job(c.jobKey())
	if err == nil && c.query.Get("seen") != revision(job) {
		err = refuse(troupe.ErrConflict, "Nothing was done: %s has changed since you were asked, and is now at version %d.", job.Key, job.Versions[0].Number)
	}
	return job, err
}

func restartable(job api.Job) []api.Alloc {
	if job.Placed || job.Stopped {
		return nil
	}
	return slices.DeleteFunc(api.Current(job.Allocs), func(a api.Alloc) bool { return !job.CanRestart(a) })
}

func restartJobButton(job api.Job) *button {
	allocs := restartable(job)
	if len(allocs) == 0 {
		return nil
	}
	text := fmt.Sprintf("This restarts the tasks of %s in place. Replicas take turns, as max_parallel allows, each once those before it are healthy.", explain.Count(len(allocs), "replica"))
	if slices.ContainsFunc(allocs, func(a api.Alloc) bool { return a.State.Final() }) {
		text += " One that has failed is replaced now."
	}
	return &button{Verb: "Restart", Title: fmt.Sprintf("Restart %s?", job.Key), Text: text, URL: jobAction(pathRestartJob, job)}
}

func restartJob(c *call) (string, error) {
	job, err := c.seenJob()
	if err != nil {
		return "", err
	}
	allocs := restartable(job)
	if job.Placed {
		return "", refuse(troupe.ErrConflict, "Only the scheduler of %s knows how many replicas may be down, so restart its tasks one by one.", job.Key)
	} else if len(allocs) == 0 {
		return "", refuse(troupe.ErrConflict, "Nothing of %s is running.", job.Key)
	}
	var requests errgroup.Group // Those that are made together share a write to the disk.
	requests.SetLimit(64)
	for _, a := range allocs {
		requests.Go(func() error { return c.node.Restart(c.ctx, a.ID, troupe.RestartOptions{InTurn: true}) })
	}
	if err := requests.Wait(); err != nil {
		return "", fmt.Errorf("not every replica will restart: %w", err)
	}
	return fmt.Sprintf("%s is restarting.", job.Key), nil
}

func restartTaskButton(job api.Job, a api.Alloc, task troupe.Task) *button {
	b := &button{
		Verb: "Restart", Title: fmt.Sprintf("Restart %s?", explain.Label(a, task.Task.Name)),
		Text: "This restarts the one task now, without waiting for a turn. It does not count against the restart policy.",
		URL:  address(pathRestartTask, "alloc", string(a.ID), "name", task.Task.Name, "ended", strconv.FormatBool(a.State.Final())),
	}
	switch {
	case job.Stopped || a.Stop != "" || !job.CanRestart(a):
		return nil
	case a.State.Final():
		b.Text = "Its allocation has ended. This replaces it now, whatever the reschedule policy says."
	case task.Phase == messages.TaskDead:
		return nil
	}
	return b
}

func restartTask(c *call) (string, error) {
	_, a, task, err := c.task()
	if err != nil {
		return "", err
	}
	if a.State.Final() && c.query.Get("ended") != "true" { // A restart would now replace all of its tasks.
		return "", refuse(troupe.ErrConflict, "Nothing was done: %s has ended since you were asked.", explain.Label(a, ""))
	}
	return explain.Label(a, task.Task.Name) + " is restarting.", c.node.Restart(c.ctx, a.ID, troupe.RestartOptions{Task: task.Task.Name})
}

func stopButton(job api.Job) *button {
	if job.Placed || job.Stopped || job.State == messages.JobDead {
		return nil
	}
	live := slices.DeleteFunc(slices.Clone(job.Allocs), func(a api.Alloc) bool { return a.State.Final() })
	text := fmt.Sprintf("This stops %s at once, and nothing takes over.", explain.Count(len(live), "replica"))
	if job.Job.Job.Launches() {
		text = "It will launch no more runs."
	}
	text += " The job keeps its logs and versions until it is collected. To start it again, run its file."
	return &button{Verb: "Stop", Title: fmt.Sprintf("Stop %s?", job.Key), Text: text, URL: jobAction(pathStop, job), Danger: true}
}

func stopJob(c *call) (string, error) {
	job, err := c.seenJob()
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%s is stopping.", job.Key), c.node.StopJob(c.ctx, job.Key, troupe.StopOptions{})
}

func revertButton(job api.Job, to messages.Version, now time.Time) *button {
	current := job.Versions[0].Number
	if job.Placed || to.Number == current {
		return nil
	}
	return &button{
		Verb: "Revert", Title: fmt.Sprintf("Revert %s to version %d?", job.Key, to.Number),
		Text: fmt.Sprintf("This runs the job as it was submitted %s, in place of version %d. It becomes a new version, and rolls out by its update block.", explain.Ago(to.SubmittedAt, now), current),
		URL:  jobAction(pathRevert, job, "to", strconv.Itoa(to.Number)),
	}
}

func revertJob(c *call) (string, error) {
	to, err := strconv.Atoi(c.query.Get("to"))
	if err != nil {
		return "", refuse(troupe.ErrInvalid, "The parameter to is %.40q, and must be the number of a version.", c.query.Get("to"))
	}
	job, err := c.seenJob()
	if err != nil {
		return "", err
	}
	receipt, err := c.node.RevertFrom(c.ctx, job.Key, job.Versions[0].Number, to)
	return fmt.Sprintf("%s has gone back to version %d, as version %d.", job.Key, to, receipt.Version), err
}

func promoteButton(job api.Job) *button {
	d := rollingOut(job)
	if job.Placed || !awaitsPromotion(d) {
		return nil
	}
	return &button{
		Verb: "Promote", Title: fmt.Sprintf("Promote version %d of %s?", d.Version, job.Key),
		Text: fmt.Sprintf("The canaries become ordinary replicas, and version %d replaces all the others, as max_parallel allows.", d.Version),
		URL:  address(pathPromote, "id", d.ID),
	}
}

func promote(c *call) (string, error) {
	return "The canaries are promoted.", c.node.PromoteByID(c.ctx, c.query.Get("id"))
}
