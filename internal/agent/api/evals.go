package api

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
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

	blocked tracker[nomad.Evaluation]
}

// add gives the evaluation a new index, which wakes those who wait for one.
func (e *evaluations) add(eval *nomad.Evaluation, newIndex func() uint64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	eval.ModifyIndex = newIndex()
	e.latest = append(e.latest[max(0, len(e.latest)+1-keptEvals):], eval)
}

func (e *evaluations) all() []*nomad.Evaluation {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.latest)
}

func (c *call) recordEval(job troupe.Job, trigger, deployment string) (id string, createIndex uint64) {
	eval := newEval(uuid.NewString(), job, time.Now().UnixNano())
	eval.TriggeredBy, eval.Status = trigger, nomad.EvalStatusComplete
	eval.CreateIndex = c.before + 1
	if blocked := blockedEval(job); blocked != nil {
		// Given the deployment, Nomad's CLI would wait until its deadline for a node that fits.
		eval.BlockedEval = blocked.ID
	} else {
		eval.DeploymentID = deployment
	}
	c.evals.add(eval, c.node.AdvanceIndex)
	return eval.ID, eval.CreateIndex
}

func newEval(id string, job troupe.Job, at int64) *nomad.Evaluation {
	eval := &nomad.Evaluation{ID: id, Namespace: job.Key.Namespace, JobID: job.Key.ID, CreateTime: at, ModifyTime: at}
	if job.Job != nil {
		eval.Type, eval.Priority, eval.JobModifyIndex = string(job.Job.Type), job.Job.Priority, versionIndex(job.Versions[0])
	}
	if len(job.Unplaced) > 0 && !job.Job.Launches() {
		eval.FailedTGAllocs = map[string]*nomad.AllocationMetric{}
		for group, why := range job.Unplaced {
			eval.FailedTGAllocs[group] = placementFailure(why, job.Job.Wanted(group))
		}
	}
	return eval
}

// blockedEval returns a blocked evaluation while some group of a job does not fit, else nil.
func blockedEval(job troupe.Job) *nomad.Evaluation {
	if len(job.Unplaced) == 0 || job.Job.Launches() {
		return nil
	}
	version := job.Versions[0]
	sum := sha256.Sum256(fmt.Append(nil, job.Key, version.SubmittedAt))
	eval := newEval(uuid.UUID(sum[:16]).String(), job, int64(version.SubmittedAt))
	eval.TriggeredBy, eval.Status, eval.StatusDescription = "queued-allocs", nomad.EvalStatusBlocked, "some groups do not fit this node"
	eval.CreateIndex, eval.ModifyIndex = job.ModifyIndex, job.ModifyIndex
	return eval
}

// blockedEvals has those of all namespaces.
func (c *call) blockedEvals() history[nomad.Evaluation] {
	blocked, err := c.evals.blocked.current(c.node, func() (map[string]nomad.Evaluation, error) {
		jobs, err := c.node.Jobs(c.forAll())
		evals := map[string]nomad.Evaluation{}
		for _, job := range jobs {
			if eval := blockedEval(job); eval != nil {
				evals[eval.ID] = *eval
			}
		}
		return evals, err
	})
	c.fail(err)
	return blocked
}

// placementFailure reports why a group does not fit. Nomad's CLI prints that after the word "Constraint".
func placementFailure(why string, count int) *nomad.AllocationMetric {
	why = strings.TrimPrefix(why, "constraint ")
	return &nomad.AllocationMetric{
		NodesEvaluated: 1, NodesInPool: 1, NodesFiltered: 1,
		ConstraintFiltered: map[string]int{why: 1}, CoalescedFailures: max(0, count-1),
	}
}

// findEvals lists the evaluations that match, the blocked ones last.
func (c *call) findEvals(match func(*nomad.Evaluation) bool) []*nomad.Evaluation {
	evals := slices.Concat(c.evals.all(), mapSlice(c.blockedEvals().present, func(e tracked[nomad.Evaluation]) *nomad.Evaluation { return &e.value }))
	return append([]*nomad.Evaluation{}, slices.DeleteFunc(evals, func(e *nomad.Evaluation) bool { return !match(e) })...)
}

func pathEval(c *call) (*nomad.Evaluation, error) {
	evals := c.findEvals(func(e *nomad.Evaluation) bool { return e.ID == c.name && c.caller.Sees(e.Namespace) })
	if len(evals) == 0 {
		return nil, cmp.Or(c.err, notFound("evaluation %q not found; the agent keeps its latest %d until it restarts", c.name, keptEvals))
	}
	return evals[0], nil
}

func readEval(c *call, eval *nomad.Evaluation) error { return c.respond(eval) }

func listEvals(c *call) error {
	prefix, job, status := c.query.Get("prefix"), c.query.Get("job"), c.query.Get("status")
	evals := c.findEvals(func(e *nomad.Evaluation) bool {
		return c.inNamespace(e.Namespace) && strings.HasPrefix(e.ID, prefix) && (job == "" || e.JobID == job) && (status == "" || e.Status == status)
	})
	return c.respond(paginate(c, filtered(c, evals), func(e *nomad.Evaluation) string { return e.ID }))
}

func listJobEvals(c *call) error {
	return c.respond(filtered(c, c.findEvals(func(e *nomad.Evaluation) bool { return c.inNamespace(e.Namespace) && e.JobID == c.name })))
}

// listEvalAllocs lists the allocations that appeared while the command was carried out.
func listEvalAllocs(c *call, eval *nomad.Evaluation) error {
	allocs := c.allocsOf(troupe.JobKey{Namespace: eval.Namespace, ID: eval.JobID})
	return c.respondAllocs(slices.DeleteFunc(allocs, func(a troupe.Alloc) bool {
		return a.CreateIndex < eval.CreateIndex || a.CreateIndex > eval.ModifyIndex
	}))
}
