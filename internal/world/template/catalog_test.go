package template

import (
	"slices"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/internal/world/consul"
	"github.com/troupe/troupe/messages/effect"
)

func TestAnAnswerIsRefusedForNoGraverLossThanWasAsked(t *testing.T) {
	t.Parallel()
	c := testenv.StartConsul(t, testenv.ConsulOptions{})
	r := newRig(t, consul.Settings{Address: c.Addr}, Config{})
	register := func(node, status, output string) {
		must(c.Client.Raw().Write("/v1/catalog/register", map[string]any{ // the typed call sends fields that Consul 1.7 refuses
			"Node": node, "Address": "127.0.0.1", "Service": map[string]string{"ID": "db", "Service": "db"},
			"Check": map[string]string{"CheckID": "c", "Name": "c", "ServiceID": "db", "Type": "tcp", "Status": status, "Output": output},
		}, nil, nil))
	}
	// wantLoss finds the mildest loss that refuses the next answer, and so leaves the kept one.
	wantLoss := func(id effect.DepID, want effect.Loss) {
		t.Helper()
		if !do[effect.Polled](r, effect.Poll{Deps: []effect.DepID{id}, Refuse: map[effect.DepID]effect.Loss{id: want}}).Answers[0].Refused {
			t.Errorf("loss %d is not refused", want)
		}
		if do[effect.Fetched](r, effect.Fetch{Dep: id, Refuse: want - 1}).Refused {
			t.Errorf("loss %d is refused for a milder one", want)
		}
	}
	const nodes = `{{ range service "db" }}{{ .Node }}{{ end }}`
	register("a", api.HealthPassing, "")
	register("b", api.HealthCritical, "")
	id := r.once(inline(nodes)).Reads[0].ID
	wantLoss(id, effect.LostUnchecked)
	r.renders(nodes, "a")

	register("b", api.HealthPassing, "")
	if do[effect.Fetched](r, effect.Fetch{Dep: id, Stale: true}); r.deps[id].members["b/db"] {
		t.Error("a stale answer was kept")
	}
	if do[effect.Fetched](r, effect.Fetch{Dep: id, Refuse: effect.LostAny}).Refused {
		t.Error("a gain is refused")
	}
	register("a", api.HealthCritical, "")
	wantLoss(id, effect.LostUnchecked)
	r.renders(nodes, "b")
	register("b", api.HealthCritical, "connection refused")
	wantLoss(id, effect.LostAny)
	r.renders(nodes, "")
	r.renders(`{{ range service "db|any" }}{{ .Node }}{{ end }}`, "ab")

	reads := r.settle(`{{ services }}{{ nodes }}{{ node "a" }}`).Reads
	must(c.Client.Catalog().Deregister(&api.CatalogDeregistration{Node: "a"}, nil))
	must(c.Client.Catalog().Deregister(&api.CatalogDeregistration{Node: "b"}, nil))
	for _, read := range reads {
		if wantLoss(read.ID, effect.LostAny); !read.Catalog {
			t.Errorf("%s is not said to be of the catalog", read.Label)
		}
	}
}

func TestOnlyAStaleFetchMayBeAnsweredByAnyServer(t *testing.T) {
	t.Parallel()
	front := testenv.StartNewerConsul(t, testenv.StartConsul(t, testenv.ConsulOptions{}), testenv.NewerConsulOptions{})
	r := newRig(t, consul.Settings{Address: front.Addr}, Config{})
	key := inline(`{{ key "a" }}`)
	id := r.once(key).Reads[0].ID
	r.get(id)
	do[effect.Polled](r, effect.Poll{Deps: []effect.DepID{id}})
	r.Preview(t.Context(), r.effect(key))
	do[effect.Fetched](r, effect.Fetch{Dep: id, Stale: true})
	var queries []string
	for _, request := range front.Requests("GET /v1/kv/a") {
		queries = append(queries, request.Query)
	}
	if want := []string{"consistent=", "consistent=", "consistent=", "stale="}; !slices.Equal(queries, want) {
		t.Errorf("got the queries %q, want %q", queries, want)
	}
}
