package template

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/internal/world/consul"
	"github.com/troupe/troupe/messages/effect"
)

func put(c *testenv.Consul, key, value string) {
	must(c.Client.KV().Put(&api.KVPair{Key: key, Value: []byte(value)}, nil))
}

func labels(reads []effect.Read) string {
	var all []string
	for _, read := range reads {
		all = append(all, read.Label)
	}
	slices.Sort(all)
	return strings.Join(all, ", ")
}

func TestConsul(t *testing.T) {
	t.Parallel()
	c := testenv.StartConsul(t, testenv.ConsulOptions{})
	start := func(t *testing.T) *rig { return newRig(t, consul.Settings{Address: c.Addr}, Config{}) }
	put(c, "app/a", "1")
	put(c, "app/sub/b c", "2")
	put(c, "pointer", "hunter2")
	check(c.Client.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "web", Port: 80, Tags: []string{"b", "a"}}))

	t.Run("functions", func(t *testing.T) {
		r := start(t)
		r.task.Services = []string{"web"}
		r.renders(`{{ key "app/a" }}{{ key "/app/sub/b c" }} {{ keyOrDefault "no" "d" }} {{ keyExists "no" }}`, "12 d false")
		r.renders(`{{ range ls "app" }}{{ .Key }}{{ end }} {{ tree "app" | explode | toJSON }} {{ ls "no" }}`, `a {"a":"1","sub":{"b c":"2"}} []`)
		r.renders(`{{ range services }}{{ range service .Name }}{{ if eq .Port 80 }}{{ .Tags }}{{ end }}{{ end }}{{ end }}`, "[a b]")
		r.renders(`{{ datacenters true }} {{ with node }}{{ .Node.Address }}{{ end }} {{ len nodes }} {{ connect "web" }}`, "[dc1] 127.0.0.1 1 []")
		r.renders(`{{ with caLeaf "web" }}{{ .Service }}{{ end }} {{ len caRoots }}`, "web 1")
		if ttl := r.get(r.settle(`{{ caLeaf "web" }}`).Reads[0].ID).Lease.TTL; ttl < 71*time.Hour || ttl > 72*time.Hour {
			t.Errorf("a new leaf certificate has %s left, want 72 hours", ttl)
		}
		r.wantFault(r.settle("\n"+`{{ caLeaf "db" }}`).Fault, effect.Fatal, "template local/out: line 2: cannot read leaf certificate db")
		r.wantFault(r.settle(`{{ key "../agent/self" }}`).Fault, effect.Fatal, "may not")
		r.wantFault(r.settle(`{{ key "a@nowhere" }}`).Fault, effect.Failed, "datacenter")
	})

	t.Run("misses come together and labels quote no value", func(t *testing.T) {
		r := start(t)
		if got := labels(r.once(inline(`{{ key "x" }}{{ service "web" }}{{ ls "app" }}`)).Reads); got != "key x, keys under app, service web" {
			t.Errorf("misses: %s", got)
		}
		const nested = `{{ key (print "app/" (key "pointer")) }}`
		if got := r.settle(nested); labels(got.Reads) != "key app/*, key pointer" || got.File.Rev != "" {
			t.Errorf("nested: %+v", got)
		}
		for _, text := range []string{`{{ key "no" | parseInt | divide 0 }}`, `{{ safeLs "no" }}`} {
			if got := r.settle(text); !got.Fault.OK() || !got.Reads[0].Absent {
				t.Errorf("%s: %+v", text, got)
			}
		}
	})

	t.Run("a watch sees changes and only those", func(t *testing.T) {
		r := start(t)
		read := r.renders(`{{ key "app/a" }}`, "1").Reads[0]
		flag := func() { must(c.Client.KV().Put(&api.KVPair{Key: "app/a", Value: []byte("1"), Flags: 7}, nil)) }
		if r.await(read.ID, flag).Rev != read.Rev {
			t.Error("the revision changed with nothing that key can see")
		}
		changed := r.await(read.ID, func() { put(c, "app/a", "9") })
		if r.renders(`{{ key "app/a" }}`, "9"); changed.Rev == read.Rev {
			t.Error("the revision stayed")
		}
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		r.wantFault(r.fetch(ctx, effect.Fetch{Dep: read.ID, Index: changed.Index, Wait: time.Hour}).Fault, effect.Unreachable, "")

		r.restart()
		r.wantFault(r.get(read.ID).Fault, effect.NotFound, "")
		r.task.Task.Name = "other"
		if again := r.settle(`{{ key "app/a" }}{{ key "no" }}`).Reads; !slices.ContainsFunc(again, func(a effect.Read) bool { return a.ID == read.ID && a.Rev == changed.Rev }) {
			t.Errorf("another task, after a restart, has %+v", again)
		}
	})

	t.Run("wider listings follow their members", func(t *testing.T) {
		r := start(t)
		put(c, "w/other", "")
		read := r.once(inline(`{{ key "w/x/y" }}`)).Reads[0]
		if len(read.Prefixes) != 2 {
			t.Fatalf("%+v", read)
		}
		r.Forget(effect.Forget{Deps: read.Prefixes})
		for _, id := range read.Prefixes {
			r.await(id, func() { put(c, "w/x/y", "1") })
			r.await(id, func() { put(c, "w/x/y", "2") })
			r.await(id, func() { must(c.Client.KV().Delete("w/x/y", nil)) })
		}
		if r.Forget(effect.Forget{Deps: []effect.DepID{read.ID}}); len(r.deps) != 0 {
			t.Errorf("%d deps are left", len(r.deps))
		}
	})

	t.Run("preview", func(t *testing.T) {
		r := start(t)
		missing := inline(`{{ key "no" }}`)
		missing.Template.Destination = "local/b"
		got := r.Preview(t.Context(), r.effect(inline(`{{ key "pointer" }}`), missing))
		if got[0].Text != "hunter2" || !slices.Equal(got[1].Missing, []string{"key no: does not exist"}) || len(r.deps) != 0 {
			t.Errorf("%+v", got)
		}
		if _, err := r.config.Dir.Task(r.task.Task).Stat("local/out"); err == nil {
			t.Error("a preview wrote a file")
		}
	})

	t.Run("an outage is no missing key", func(t *testing.T) {
		r := start(t)
		id := r.renders(`{{ key "pointer" }}`, "hunter2").Reads[0].ID
		c.Stop()
		polled := do[effect.Polled](r, effect.Poll{Deps: []effect.DepID{"unknown", id, id}})
		r.wantFault(polled.Fault, effect.Unreachable, "Consul is unreachable")
		r.wantFault(polled.Answers[0].Fault, effect.NotFound, "")
		r.renders(`{{ key "pointer" }}`, "hunter2")
	})
}

func TestTemplatesUseTheirOwnConsulTokenOverTLS(t *testing.T) {
	t.Parallel()
	c := testenv.StartConsul(t, testenv.ConsulOptions{ACL: true, TLS: true})
	put(c, "app/a", "1")
	put(c, "private", "2")
	policy, _, err := c.Client.ACL().PolicyCreate(&api.ACLPolicy{Name: "app", Rules: `key_prefix "app/" { policy = "read" }`}, nil)
	check(err)
	token, _, err := c.Client.ACL().TokenCreate(&api.ACLToken{Policies: []*api.ACLTokenPolicyLink{{ID: policy.ID}}}, nil)
	check(err)
	settings := consul.Settings{Address: c.URL, Token: c.Token, TLS: consul.TLS{CAFile: c.CAFile}}
	r, node := newRig(t, settings, Config{ConsulToken: token.SecretID}), newRig(t, settings, Config{ConsulToken: c.Token})

	read := r.renders(`{{ key "app/a" }}`, "1").Reads[0]
	r.wantFault(r.settle(`{{ key "private" }}`).Fault, effect.Denied, "denied")
	node.renders(`{{ key "private" }}`, "2")
	if node.renders(`{{ key "app/a" }}`, "1").Reads[0].ID == read.ID {
		t.Error("two tokens share a dep")
	}
	for _, id := range read.Prefixes {
		r.await(id, func() { put(c, "app/a", string(id)) })
	}
}

func TestAnEndpointWithoutBlockingQueriesIsReadAfterTheWait(t *testing.T) {
	t.Parallel()
	r := newRig(t, consul.Settings{Address: testenv.StartConsul(t, testenv.ConsulOptions{}).Addr}, Config{})
	if r.renders(`{{ keyOrDefault "a" "b" }}`, "b").Reads[0].Unindexed {
		t.Error("a key has blocking queries")
	}
	read, began := r.renders(`{{ datacenters }}`, "[dc1]").Reads[0], time.Now()
	const wait = 100 * time.Millisecond
	got := do[effect.Fetched](r, effect.Fetch{Dep: read.ID, Index: 1, Wait: wait})
	if !read.Unindexed || got.Rev != read.Rev || time.Since(began) < wait {
		t.Errorf("%+v gave %+v after %s", read, got, time.Since(began))
	}
}
