package api

import (
	"cmp"
	"context"
	"errors"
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
		Job        *nomad.Job                 `json:",omitempty"`
		Allocation *allocation                `json:",omitempty"`
		Deployment *nomad.Deployment          `json:",omitempty"`
		Evaluation *nomad.Evaluation          `json:",omitempty"`
		Service    *nomad.ServiceRegistration `json:",omitempty"`
		Node       *nomad.Node                `json:",omitempty"`
	}
}

// streamChanges is Nomad's event stream. It sends the latest state of all that has changed, so
// a slow reader misses states in between, but never the last, and any index can be resumed from.
func streamChanges(c *call) error {
	w := &changeWatcher{call: c, topics: c.query["topic"], seen: c.node.Index()}
	if index := uint64(c.intParam("index")); index > 0 {
		w.seen = min(w.seen, index-1)
	}
	known := []nomad.Topic{nomad.TopicJob, nomad.TopicAllocation, nomad.TopicDeployment, nomad.TopicEvaluation, nomad.TopicService, nomad.TopicNode, nomad.TopicAll}
	for _, topic := range w.topics {
		if name, _, _ := strings.Cut(topic, ":"); !slices.Contains(known, nomad.Topic(name)) {
			return badRequest("Troupe does not have the topic %.40q, only %v", name, known)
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
			if err := w.awaitChange(); err != nil {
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
	// A poll covers the indexes above seen, up to now.
	seen, now uint64
	known     map[troupe.JobKey]troupe.Job
}

// awaitChange returns once the node's index has passed what was seen.
func (w *changeWatcher) awaitChange() error {
	for w.err == nil {
		ctx, cancel := context.WithTimeout(w.ctx, heartbeat)
		_, err := w.node.WaitIndex(ctx, w.seen)
		if cancel(); !errors.Is(err, context.DeadlineExceeded) || w.ctx.Err() != nil {
			return err
		}
		if w.follows(nomad.TopicNode) {
			w.nodeHistory() // A new address or attribute moves the index only once it is looked at.
		}
	}
	return w.err
}

// poll returns what has changed since the last poll, in the order of its indexes.
func (w *changeWatcher) poll() (changes []change) {
	w.now = w.node.Index()
	if w.follows(nomad.TopicJob) || w.follows(nomad.TopicDeployment) {
		changes = w.allJobChanges()
	}
	for _, source := range []struct {
		topic   nomad.Topic
		changes func() []change
	}{
		{nomad.TopicAllocation, w.allocChanges}, {nomad.TopicEvaluation, w.evalChanges},
		{nomad.TopicService, w.serviceChanges}, {nomad.TopicNode, w.nodeChanges},
	} {
		if w.follows(source.topic) {
			changes = append(changes, source.changes()...)
		}
	}
	slices.SortStableFunc(changes, func(a, b change) int { return cmp.Compare(a.Index, b.Index) })
	w.seen = w.now
	return changes
}

// isNew leaves what has changed during this poll to the next, so that it is sent once.
func (w *changeWatcher) isNew(index uint64) bool { return w.seen < index && index <= w.now }

func (w *changeWatcher) allJobChanges() (changes []change) {
	jobs := w.jobs("")
	gone := w.known
	w.known = make(map[troupe.JobKey]troupe.Job, len(jobs))
	for _, job := range jobs {
		delete(gone, job.Key)
		if w.known[job.Key] = job; job.ModifyIndex > w.seen {
			changes = append(changes, w.jobChanges(job)...)
		}
	}
	for _, job := range gone {
		job.Stopped, job.Deployments, job.ModifyIndex = true, nil, w.now
		changes = append(changes, w.jobChanges(job)...)
	}
	return changes
}

func (w *changeWatcher) allocChanges() (changes []change) {
	for _, a := range w.allocs("") {
		if a.ModifyIndex <= w.seen {
			continue
		}
		event := change{Topic: nomad.TopicAllocation, Type: "AllocationUpdated", Key: string(a.ID), Namespace: a.Job.Key.Namespace, Index: a.ModifyIndex}
		if event.FilterKeys = []string{a.Job.Key.ID, a.Deployment}; w.wants(event) {
			event.Payload.Allocation = new(nomadAlloc(a, nil, w.node.Info()))
			changes = append(changes, event)
		}
	}
	return changes
}

func (w *changeWatcher) evalChanges() (changes []change) {
	add := func(eval nomad.Evaluation, index uint64) {
		if !w.isNew(index) || !w.inNamespace(eval.Namespace) {
			return
		}
		event := change{Topic: nomad.TopicEvaluation, Type: "EvaluationUpdated", Key: eval.ID, Namespace: eval.Namespace, Index: index}
		if event.FilterKeys = []string{eval.JobID, eval.DeploymentID}; w.wants(event) {
			event.Payload.Evaluation = new(eval)
			changes = append(changes, event)
		}
	}
	for _, eval := range w.evals.all() {
		add(*eval, eval.ModifyIndex)
	}
	blocked := w.blockedEvals()
	for _, eval := range blocked.present {
		add(eval.value, eval.modifyIndex)
	}
	for _, eval := range blocked.removed {
		eval.value.Status, eval.value.StatusDescription, eval.value.ModifyIndex = nomad.EvalStatusComplete, "", eval.modifyIndex
		add(eval.value, eval.modifyIndex)
	}
	return changes
}

func (w *changeWatcher) serviceChanges() (changes []change) {
	add := func(kind string, services []tracked[nomad.ServiceRegistration]) {
		for _, s := range services {
			if !w.isNew(s.modifyIndex) || !w.inNamespace(s.value.Namespace) {
				continue
			}
			event := change{Topic: nomad.TopicService, Type: kind, Key: s.key, Namespace: s.value.Namespace, Index: s.modifyIndex}
			if event.FilterKeys = []string{s.value.JobID, s.value.ServiceName}; w.wants(event) {
				event.Payload.Service = new(indexedRegistration(s))
				changes = append(changes, event)
			}
		}
	}
	catalog := w.catalog()
	add("ServiceRegistration", catalog.present)
	add("ServiceDeregistration", catalog.removed)
	return changes
}

// nodeChanges are in every namespace.
func (w *changeWatcher) nodeChanges() (changes []change) {
	for _, node := range w.nodeHistory().present {
		event := change{Topic: nomad.TopicNode, Type: "NodeRegistration", Key: node.key, Index: node.modifyIndex}
		if w.isNew(event.Index) && w.wants(event) {
			node.value.CreateIndex, node.value.ModifyIndex = node.createIndex, node.modifyIndex
			event.Payload.Node = &node.value
			changes = append(changes, event)
		}
	}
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

// follows reports whether any event of a topic is wanted.
func (w *changeWatcher) follows(topic nomad.Topic) bool {
	return len(w.topics) == 0 || slices.ContainsFunc(w.topics, func(asked string) bool {
		name, _, _ := strings.Cut(asked, ":")
		return name == "*" || name == string(topic)
	})
}

func (w *changeWatcher) wants(event change) bool {
	return len(w.topics) == 0 || slices.ContainsFunc(w.topics, func(topic string) bool {
		name, key, _ := strings.Cut(topic, ":")
		return (name == "*" || name == string(event.Topic)) && (key == "" || key == "*" || key == event.Key || slices.Contains(event.FilterKeys, key))
	})
}
