package api

import (
	"fmt"
	"slices"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
)

// follow opens Nomad's event stream. The func that it returns gives the next event.
func (r *fixture) follow(namespace string, index uint64, topic nomad.Topic, key string) (next func() nomad.Event) {
	r.t.Helper()
	stream, err := r.EventStream().Stream(r.ctx, map[nomad.Topic][]string{topic: {key}}, index, &nomad.QueryOptions{Namespace: namespace})
	r.ok(err)
	var queue []nomad.Event
	return func() (event nomad.Event) {
		r.t.Helper()
		for len(queue) == 0 {
			batch, open := <-stream
			if !open {
				r.t.Fatalf("the stream of %s has ended", topic)
			}
			r.ok(batch.Err)
			queue = batch.Events
		}
		event, queue = queue[0], queue[1:]
		return event
	}
}

func head(e nomad.Event) string {
	return fmt.Sprint(e.Topic, " ", e.Type, " ", e.Key, " ", e.FilterKeys)
}

func TestTheStreamHasServicesEvaluationsAndTheNode(t *testing.T) {
	r := newFixture(t, Options{})
	services, evals := r.follow("", 0, nomad.TopicService, "www"), r.follow("", 0, nomad.TopicEvaluation, "*")
	r.start(script{id: "web", job: `namespace = "other"`, group: builtinService, run: idle})
	web := script{id: "web", group: builtinService, run: idle}
	receipt := r.submit(web)

	event := evals()
	eval, err := event.Evaluation()
	r.ok(err)
	equal(t, "the event", head(event), fmt.Sprintf("Evaluation EvaluationUpdated %s [web %s]", receipt.EvalID, receipt.DeploymentID))
	equal(t, "its evaluation", eval.Namespace+" "+eval.Status, "default complete")

	registered := services()
	service, err := registered.Service()
	r.ok(err)
	listed, meta, err := r.Services().Get("www", nil)
	r.ok(err)
	equal(t, "the event", head(registered), "Service ServiceRegistration "+listed[0].ID+" [web www]")
	equal(t, "its service", encode(service), encode(listed[0]))

	// A command that changes nothing has an evaluation too, and wakes nobody who waits for a service.
	equal(t, "the next evaluation", r.submit(web).EvalID, evals().Key)
	_, later, err := r.Services().List(nil)
	r.ok(err)
	equal(t, "the index of the services", later.LastIndex, meta.LastIndex)

	r.want("DELETE", "/v1/job/web?purge=true", "", 200)
	listed, later, err = r.Services().Get("www", &nomad.QueryOptions{WaitIndex: meta.LastIndex})
	if r.ok(err); len(listed) > 0 || later.LastIndex <= meta.LastIndex {
		t.Errorf("after the stop there is %v, at index %d", listed, later.LastIndex)
	}
	for _, next := range []func() nomad.Event{services, r.follow("", registered.Index+1, nomad.TopicService, "web")} {
		equal(t, "the event", head(next()), "Service ServiceDeregistration "+service.ID+" [web www]")
	}

	blocked := r.follow("", 0, nomad.TopicEvaluation, "misfit")
	r.submit(script{id: "misfit", job: misfitting, run: idle})
	first, second := blocked(), blocked()
	r.submit(script{id: "misfit", run: idle})
	third, fourth := blocked(), blocked()
	if keys := []string{first.Key, second.Key}; slices.Contains(keys, third.Key) == slices.Contains(keys, fourth.Key) {
		t.Errorf("the blocked evaluation is among %v, and has not ended with one of %s and %s", keys, third.Key, fourth.Key)
	}

	nodes := r.follow("other", 1, nomad.TopicNode, "*")
	equal(t, "the event", head(nodes()), "Node NodeRegistration "+r.node.Info().ID+" []")
	r.ok(r.node.SetMeta(r.ctx, map[string]string{"rack": "r1"}))
	event = nodes()
	node, err := event.Node()
	r.ok(err)
	equal(t, "the node's meta", node.Meta["rack"], "r1")
}
