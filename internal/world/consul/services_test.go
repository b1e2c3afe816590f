package consul

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

func TestANodeSeesOnlyItsOwnServices(t *testing.T) {
	t.Parallel()
	agent := testenv.StartConsul(t, testenv.ConsulOptions{})
	r := newRig(t, settingsOf(agent))
	other := r.with(func(c *rigConfig) { c.NodeID = "node-2" })
	const odd = "db /?#%1"
	r.do(effect.RegisterService{ID: "web-1", Body: webWithSidecar, Digest: "d1"})
	r.do(effect.RegisterService{ID: odd, Body: `{"ID": "` + odd + `", "Name": "db"}`, Digest: "d2"})
	other.do(effect.RegisterService{ID: "theirs", Body: `{"Name": "theirs"}`, Digest: "d3"})

	r.equal(r.digests(""), map[string]string{"web-1": "d1", odd: "d2"})
	r.equal(r.digests(odd), map[string]string{odd: "d2"})
	r.equal(r.digests("web-1-sidecar-proxy"), map[string]string{"web-1-sidecar-proxy": "d1"})
	r.equal(len(r.digests("theirs"))+len(r.digests("missing")), 0)
	for _, id := range []string{"web-1", odd, "missing"} {
		r.do(effect.DeregisterService{ID: id})
	}
	r.equal(len(r.digests("")), 0)
	r.equal(other.digests(""), map[string]string{"theirs": "d3"})
	r.fails(effect.RegisterService{ID: "x", Body: `{"Name": "x", "Bogus": 1}`}, effect.Fatal, "Bogus")
	r.fails(effect.RegisterService{ID: "x", Body: `{"Name": "x", "Checks": [{"Name": "idle"}]}`}, effect.Failed, "Invalid check")
}

func TestChecksComeAndGoWithTheirService(t *testing.T) {
	t.Parallel()
	agent := testenv.StartConsul(t, testenv.ConsulOptions{})
	r := newRig(t, settingsOf(agent)).with(func(c *rigConfig) {
		c.host.checkOutput = func(id string) string { return "output of " + id }
		c.host.lookup = func(messages.TaskRef) (interp.Lookup, error) {
			return interp.Map(map[string]string{"COLOUR": "red"}), nil
		}
	})
	register := func(checks string) {
		r.do(effect.RegisterService{ID: "web", Task: proxyTask, Body: messages.JSON(fmt.Sprintf(
			`{"Name": "web", "Tags": ["${COLOUR}", "${OTHER}", "%s"], "Checks": [%s]}`, r.client.secrets.Seal(`qu"oted`), checks))})
	}
	register(`{"CheckID": "c-1", "TTL": "1h"}, {"CheckID": "c-2", "TTL": "1h"}`)
	service, _, err := agent.Client.Agent().Service("web", nil)
	r.must(err)
	r.equal(service.Tags, []string{"red", "${OTHER}", `qu"oted`})

	r.do(effect.UpdateCheck{ID: "c-1", Status: messages.Warning})
	checks, err := agent.Client.Agent().Checks()
	r.must(err)
	r.equal(checks["c-1"].Output, "output of c-1")
	few := []string{"c-1", "c-2", "c-3"}
	for _, ids := range [][]string{few, append(make([]string, filteredChecks), few...)} {
		r.equal(r.do(effect.ListChecks{IDs: ids}).(effect.ChecksFound).Checks,
			map[string]messages.CheckStatus{"c-1": messages.Warning, "c-2": messages.Critical})
	}

	register(`{"CheckID": "c-1", "TTL": "1h"}`)
	r.equal(r.do(effect.ListChecks{IDs: few}).(effect.ChecksFound).Checks, map[string]messages.CheckStatus{"c-1": messages.Warning})
	r.fails(effect.UpdateCheck{ID: "c-2", Status: messages.Passing}, effect.NotFound)
}

func TestNoServiceIsRegisteredWhileItsTasksEnvironmentCannotBeRead(t *testing.T) {
	t.Parallel()
	r := newRig(t, settingsOf(testenv.StartConsul(t, testenv.ConsulOptions{}))).with(func(c *rigConfig) {
		c.host.lookup = func(messages.TaskRef) (interp.Lookup, error) { return nil, syscall.EMFILE }
	})
	r.fails(effect.RegisterService{ID: "web", Task: proxyTask, Body: `{"Name": "web", "Tags": ["${COLOUR}"]}`}, effect.NodeTrouble, "too many open files")
	r.equal(len(r.digests("")), 0)
}

func TestFactsAndGatewayEntriesOnOldAndNewerConsul(t *testing.T) {
	t.Parallel()
	agent := testenv.StartConsul(t, testenv.ConsulOptions{})
	entry := effect.WriteConfigEntry{Entry: `{"Kind": "ingress-gateway", "Name": "edge"}`}
	r := newRig(t, settingsOf(agent))
	if facts := r.do(effect.ReadFacts{}).(effect.Facts); facts.Version == "1.7.3" {
		r.equal(facts, effect.Facts{Version: "1.7.3"})
		r.fails(entry, effect.Fatal, `ingress-gateway entry "edge"`, "1.8.0", "1.7.3")
	}

	newer := testenv.StartNewerConsul(t, agent, testenv.NewerConsulOptions{Envoy: []string{"1.23.8", "1.22.0"}})
	r = r.with(func(c *rigConfig) { c.Address = newer.Addr })
	r.equal(r.do(effect.ReadFacts{}), effect.Facts{Version: "1.13.9", Envoy: []string{"1.23.8", "1.22.0"}})
	r.do(entry)
	r.contains(newer.Requests("PUT /v1/config")[0].Body, `{"Kind":"ingress-gateway","Name":"edge",`)
	r.fails(effect.WriteConfigEntry{Entry: `{"Kind": "ingress-gateway", "Name": "edge", "Bogus": 1}`}, effect.Fatal, "Bogus")
}

func TestConsulGetsTheRecordedRequestsOfNomadUnchanged(t *testing.T) {
	t.Parallel()
	front := testenv.StartNewerConsul(t, testenv.StartConsul(t, testenv.ConsulOptions{}), testenv.NewerConsulOptions{})
	r := newRig(t, Settings{Address: front.Addr})
	// Consul runs the checks, so they move to a closed loopback port.
	target, closed := regexp.MustCompile(`[\d.]{7,}:\d+`), fmt.Append(nil, "127.0.0.1:", testenv.FreePort(t))
	owner := regexp.MustCompile(`,"troupe-owner":"node-1:"`)
	same := func(route string, want json.RawMessage) {
		requests := front.Requests(route)
		var sent, recorded any
		r.must(json.Unmarshal([]byte(owner.ReplaceAllString(requests[len(requests)-1].Body, "")), &sent))
		r.must(json.Unmarshal(want, &recorded))
		r.equal(sent, recorded)
	}
	jobs, _ := filepath.Glob("../../test/testdata/registrations/*.nomad.hcl")
	for _, job := range jobs {
		text, err := os.ReadFile(strings.TrimSuffix(job, "nomad.hcl") + "json")
		r.must(err)
		var record struct {
			Services []json.RawMessage
			Entries  []json.RawMessage `json:"config_entries"`
		}
		r.must(json.Unmarshal(target.ReplaceAll(text, closed), &record))
		for _, body := range record.Services {
			r.do(effect.RegisterService{Body: messages.JSON(body)})
			same("PUT /v1/agent/service/register", body)
		}
		for _, body := range record.Entries {
			r.do(effect.WriteConfigEntry{Entry: messages.JSON(body)})
			same("PUT /v1/config", body)
		}
	}
	if len(front.Requests("PUT /v1/agent/service/register")) == 0 || len(front.Requests("PUT /v1/config")) == 0 {
		t.Error("found no recorded requests")
	}
}

func TestAMeshGatewaysBindsAreSpeltAsThisConsulReadsThem(t *testing.T) {
	t.Parallel()
	agent := testenv.StartConsul(t, testenv.ConsulOptions{})
	for version, old := range map[string]bool{"1.7.3": true, "1.8.0": false, "1.13.9+ent": false} {
		front := testenv.StartNewerConsul(t, agent, testenv.NewerConsulOptions{Version: version})
		r := newRig(t, settingsOf(agent)).with(func(c *rigConfig) { c.Address = front.Addr })
		r.do(effect.RegisterService{ID: "gw", Body: `{"Kind": "mesh-gateway", "Name": "gw", "Port": 1, "Proxy": {"Config": {"envoy_gateway_no_default_bind": true}}}`})
		sent := front.Requests("PUT /v1/agent/service/register")[0].Body
		if !strings.Contains(sent, `"envoy_gateway_no_default_bind":true`) || strings.Contains(sent, `"envoy_mesh_gateway_no_default_bind":true`) != old {
			t.Errorf("Consul %s got %s", version, sent)
		}
	}
}
