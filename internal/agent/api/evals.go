package api

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe"
)

// keptEvals is how many evaluations stay readable.
const keptEvals = 2048

// evaluations are receipts in the form that Nomad's CLI polls for. The node has decided
// by the time it answers a command, so each is complete from the start, and never changes.
type evaluations struct {
	mu     sync.Mutex
	latest []*nomad.Evaluation // oldest first
}

func (e *evaluations) add(eval *nomad.Evaluation) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.latest = append(e.latest[max(0, len(e.latest)+1-keptEvals):], eval)
}

func (e *evaluations) all() []*nomad.Evaluation {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.latest)
}

// evaluate records a command that was given when the node's index was before.
func (c *call) evaluate(job troupe.Job, trigger, deployment string, before uint64) *nomad.Evaluation {
	eval := newEval(uuid(sha256.Sum256([]byte(rand.Text()))), job, time.Now().UnixNano())
	eval.TriggeredBy, eval.Status = trigger, nomad.EvalStatusComplete
	eval.CreateIndex, eval.ModifyIndex = before+1, max(before+1, c.node.Index())
	if blocked := blockedEval(job); blocked != nil {
		// The CLI would wait out the deployment, though no other node can come.
		eval.BlockedEval = blocked.ID
	} else {
		eval.DeploymentID = deployment
	}
	c.evals.add(eval)
	return eval
}

func newEval(id string, job troupe.Job, at int64) *nomad.Evaluation {
	eval := &nomad.Evaluation{ID: id, Namespace: job.Key.Namespace, JobID: job.Key.ID, CreateTime: at, ModifyTime: at}
	if job.Job != nil {
		eval.Type, eval.Priority, eval.JobModifyIndex = string(job.Job.Type), job.Job.Priority, versionIndex(job.Versions[0])
	}
	if len(job.Unplaced) > 0 && !launcher(job.Job) {
		eval.FailedTGAllocs = map[string]*nomad.AllocationMetric{}
		for group, why := range job.Unplaced {
			eval.FailedTGAllocs[group] = misfit(why, desired(job.Job, group))
		}
	}
	return eval
}

// blockedEval stands for a job's groups that do not fit, for as long as there are any.
func blockedEval(job troupe.Job) *nomad.Evaluation {
	if len(job.Unplaced) == 0 || launcher(job.Job) {
		return nil
	}
	version := job.Versions[0]
	eval := newEval(uuid(sha256.Sum256(fmt.Append(nil, job.Key, version.SubmittedAt))), job, int64(version.SubmittedAt))
	eval.TriggeredBy, eval.Status, eval.StatusDescription = "queued-allocs", nomad.EvalStatusBlocked, "some groups do not fit this node"
	eval.CreateIndex, eval.ModifyIndex = job.ModifyIndex, job.ModifyIndex
	return eval
}

// misfit words a reason for Nomad's CLI, which quotes it after the word "Constraint".
func misfit(why string, count int) *nomad.AllocationMetric {
	why = strings.TrimPrefix(why, "constraint ")
	return &nomad.AllocationMetric{
		NodesEvaluated: 1, NodesInPool: 1, NodesFiltered: 1,
		ConstraintFiltered: map[string]int{why: 1}, CoalescedFailures: max(0, count-1),
	}
}

func uuid(b [sha256.Size]byte) string {
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:16])
}

// findEvals lists the evaluations that match, the blocked ones last.
func (c *call) findEvals(match func(*nomad.Evaluation) bool) ([]*nomad.Evaluation, error) {
	jobs, err := c.node.Jobs(c.ctx)
	evals := slices.Concat(c.evals.all(), convert(jobs, blockedEval))
	return append([]*nomad.Evaluation{}, slices.DeleteFunc(evals, func(e *nomad.Evaluation) bool { return e == nil || !match(e) })...), err
}

func (c *call) eval() (*nomad.Evaluation, error) {
	evals, err := c.findEvals(func(e *nomad.Evaluation) bool { return e.ID == c.name })
	switch {
	case err != nil:
		return nil, err
	case len(evals) == 0:
		return nil, notFound("evaluation %q not found; the agent keeps its latest %d until it restarts", c.name, keptEvals)
	}
	return evals[0], nil
}

func readEval(c *call) error {
	eval, err := c.eval()
	if err != nil {
		return err
	}
	return c.answer(eval)
}

func listEvals(c *call) error {
	prefix, job, status := c.query.Get("prefix"), c.query.Get("job"), c.query.Get("status")
	evals, err := c.findEvals(func(e *nomad.Evaluation) bool {
		return c.covers(e.Namespace) && strings.HasPrefix(e.ID, prefix) && (job == "" || e.JobID == job) && (status == "" || e.Status == status)
	})
	if err != nil {
		return err
	}
	return c.answer(page(c, evals, func(e *nomad.Evaluation) string { return e.ID }))
}

func listJobEvals(c *call) error {
	evals, err := c.findEvals(func(e *nomad.Evaluation) bool { return c.covers(e.Namespace) && e.JobID == c.name })
	if err != nil {
		return err
	}
	return c.answer(evals)
}

// listEvalAllocs lists the allocations that appeared while the command was carried out.
func listEvalAllocs(c *call) error {
	eval, err := c.eval()
	if err != nil {
		return err
	}
	allocs, err := c.allocsOf(troupe.JobKey{Namespace: eval.Namespace, ID: eval.JobID})
	if err != nil {
		return err
	}
	return c.answerAllocs(slices.DeleteFunc(allocs, func(a troupe.Alloc) bool {
		return a.CreateIndex < eval.CreateIndex || a.CreateIndex > eval.ModifyIndex
	}))
}
