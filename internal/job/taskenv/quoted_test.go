package taskenv_test

import (
	"encoding/json"
	"testing"

	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/messages"
)

func TestQuotedMetaStaysTextThroughEveryPass(t *testing.T) {
	const ref = "${NOMAD_META_k}"
	world := interp.Map(map[string]string{"VAULT_TOKEN": "leaked", "secret.1": "leaked"})
	for _, text := range []string{"${NOMAD_ALLOC_ID}", "${VAULT_TOKEN} ${secret.1}", "$${node.datacenter}", "5$", "$5", interp.Quote("${")} {
		s := scope("web", func(_ *messages.Node, g *messages.Group) {
			g.Tasks[0].Env = map[string]string{"COPY": ref + "{VAULT_TOKEN}"}
			g.Tasks[0].Services = []messages.Service{
				{Name: "a", Provider: messages.ConsulProvider, Tags: []string{ref}},
				{Name: "b", Provider: messages.BuiltinProvider, Tags: []string{ref}, Checks: []messages.Check{{Body: ref}}},
			}
		})
		s.Job.Meta["k"] = interp.Quote(text)
		want := func(what, got, want string) {
			t.Helper()
			if got != want {
				t.Errorf("%s is %q, want %q", what, got, want)
			}
		}
		env := world.Values(s.Env())
		want("the variable", env["NOMAD_META_k"], text)
		want("its copy", env["COPY"], text+"{VAULT_TOKEN}")
		want("a path", s.Resolve(ref), text)
		want("a script's argument", world.Text(s.EarlyLookup(s.Env()).Text(ref)), text)

		endpoints, err := s.Endpoints(taskenv.Advertising{})
		if err != nil {
			t.Fatal(err)
		}
		body, _ := json.Marshal(endpoints[0].Service.Tags[0])
		sent, _ := world.JSON(string(body))
		want("a tag in Consul", sent, `"`+text+`"`)
		want("a tag on the node", endpoints[1].Service.Tags[0], text)
		want("a check's body", world.Text(endpoints[1].Probes[0].Check.Body), text)
	}
}
