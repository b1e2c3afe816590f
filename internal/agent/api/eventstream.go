package api

import (
	"cmp"
	"slices"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/sys/wait"
)

// changeInterval is the least time between two polls of the node, which bounds what a stream costs.
const changeInterval = 100 * time.Millisecond

// change is an event of Nomad's stream.
type change struct {
	Topic      nomad.Topic
	Type       string
	Key        string
	Namespace  string
	FilterKeys []string
	Index      uint64
	Payload    struct {
		Job        *nomad.Job        `json:",omitempty"`
		Allocation *allocation       `json:",omitempty"`
		Deployment *nomad.Deployment `json:",omitempty"`
	}
}

// streamChanges is Nomad's event stream. It sends the latest state of all that has changed, so
// a slow reader misses states in between, but never the last, and any index can be resumed from.
func streamChanges(c *call) error {
	w := &changeWatcher{call: c, topics: c.query["topic"], seen: c.node.Index()}
	if index := uint64(c.intParam("index")); index > 0 {
		w.seen = min(w.seen, index-1)
	}
	for _, topic := range w.topics {
		if name, _, _ := strings.Cut(topic, ":"); !slices.Contains([]string{"*", "Job", "Allocation", "Deployment"}, name) {
			return badRequest("Troupe does not have the topic %.40q, only Job, Allocation and Deployment", name)
		}
	}
	changes := w.poll()
	if err := cmp.Or(c.err, c.acquireStream()); err != nil {
		return err
	}
	return c.stream("application/json", "{}\n", func(s *stream) error {
		for {
			if len(changes) > 0 {
				if err := s.send(changeBatch{w.seen, changes}); err != nil {
					return err
				}
			}
			if err := wait.Sleep(c.ctx, changeInterval); err != nil {
				return err
			}
			if _, err := c.node.WaitIndex(c.ctx, w.seen); err != nil {
				return err
			}
			if changes = w.poll(); c.err != nil {
				return c.err
			}
		}
	})
}

type changeBatch struct {
	Index  uint64
	Events []change
}

type changeWatcher struct {
	*call
	topics []string
	seen   uint64
	known  map[troupe.JobKey]troupe.Job
}

// poll returns what has changed since the last poll.
func (w *changeWatcher) poll() (changes []change) {
	now := w.node.Index()
	jobs, allocs := w.jobs(""), w.allocs("")
	gone := w.known
	w.known = make(map[troupe.JobKey]troupe.Job, len(jobs))
	for _, job := range jobs {
		delete(gone, job.Key)
		if w.known[job.Key] = job; job.ModifyIndex > w.seen {
			changes = append(changes, w.jobChanges(job)...)
		}
	}
	for _, job := range gone {
		job.Stopped, job.Deployments, job.ModifyIndex = true, nil, now
		changes = append(changes, w.jobChanges(job)...)
	}
	for _, a := range allocs {
		if a.ModifyIndex <= w.seen {
			continue
		}
		event := change{Topic: nomad.TopicAllocation, Type: "AllocationUpdated", Key: string(a.ID), Namespace: a.Job.Key.Namespace, Index: a.ModifyIndex}
		if event.FilterKeys = []string{a.Job.Key.ID, a.Deployment}; w.wants(event) {
			event.Payload.Allocation = new(nomadAlloc(a, nil, w.node.Info()))
			changes = append(changes, event)
		}
	}
	w.seen = now
	return changes
}

// jobChanges leaves out what cannot be read any more: the next poll finds that the job has gone.
func (w *changeWatcher) jobChanges(job troupe.Job) (changes []change) {
	event := change{Topic: nomad.TopicJob, Type: "JobRegistered", Key: job.Key.ID, Namespace: job.Key.Namespace, Index: job.ModifyIndex}
	if job.Stopped {
		event.Type = "JobDeregistered"
	}
	if w.wants(event) {
		if event.Payload.Job, _ = w.jobVersion(job, job.Versions[0].Number, job.Job); event.Payload.Job != nil {
			changes = append(changes, event)
		}
	}
	deployments := w.deploymentsOf(job)
	// Send the previous deployment too: it may have ended when the latest began.
	for _, d := range slices.Backward(deployments[:min(len(deployments), 2)]) {
		event := change{Topic: nomad.TopicDeployment, Type: "DeploymentStatusUpdate", Key: d.ID, Namespace: d.Namespace, FilterKeys: []string{d.JobID}, Index: d.ModifyIndex}
		if event.Payload.Deployment = d; w.wants(event) {
			changes = append(changes, event)
		}
	}
	return changes
}

func (w *changeWatcher) wants(event change) bool {
	return len(w.topics) == 0 || slices.ContainsFunc(w.topics, func(topic string) bool {
		name, key, _ := strings.Cut(topic, ":")
		return (name == "*" || name == string(event.Topic)) && (key == "" || key == "*" || key == event.Key || slices.Contains(event.FilterKeys, key))
	})
}
