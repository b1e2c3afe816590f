package api

import (
	"fmt"
	"strings"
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

	// A wait for an event that never comes ends the test, when the stream does.
	evals = r.follow("", 0, nomad.TopicEvaluation, "misfit")
	awaitEval := func(status, prefix string) (id string) {
		for {
			event := evals()
			eval, err := event.Evaluation()
			if r.ok(err); eval.Status == status && strings.HasPrefix(eval.ID, prefix) {
				return eval.ID
			}
		}
	}
	r.submit(script{id: "misfit", job: misfitting, run: idle})
	blocked := awaitEval("blocked", "")
	r.submit(script{id: "misfit", run: idle})
	awaitEval("complete", blocked)

	nodes := r.follow("other", 1, nomad.TopicNode, "*")
	equal(t, "the event", head(nodes()), "Node NodeRegistration "+r.node.Info().ID+" []")
	r.ok(r.node.SetMeta(r.ctx, map[string]string{"rack": "r1"}))
	for node := new(nomad.Node); node.Meta["rack"] != "r1"; r.ok(err) {
		event = nodes()
		node, err = event.Node()
	}
}
