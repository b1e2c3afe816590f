package consul

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
)

// consulsVerdict registers a service with the agent, and offers the catalog what the agent has made of it.
func consulsVerdict(t *testing.T, consul *api.Client, body messages.JSON) error {
	var registration api.AgentServiceRegistration
	testenv.Check(t, json.Unmarshal([]byte(body), &registration))
	registration.Meta["troupe-owner"] = "node" // as the world does
	if err := consul.Agent().ServiceRegister(&registration); err != nil {
		return err
	}
	services, err := consul.Agent().Services()
	testenv.Check(t, err)
	testenv.Check(t, consul.Agent().ServiceDeregister(registration.ID))
	for _, service := range services {
		if _, err := consul.Catalog().Register(&api.CatalogRegistration{Node: "other", Address: "127.0.0.1", Service: service}, nil); err != nil {
			return err
		}
	}
	return nil
}

func TestWhatConsulRefusesIsNeverRegisteredAndNothingElseIsHeldBack(t *testing.T) {
	type (
		service  = messages.Service
		upstream = messages.Upstream
		path     = messages.ExposePath
	)
	sidecar := func(s messages.Sidecar) service {
		if s.Port == "" {
			s.Port = "proxy"
		}
		return service{Connect: &messages.Connect{Sidecar: &s}}
	}
	upstreams := func(u ...upstream) service { return sidecar(messages.Sidecar{Upstreams: u}) }
	exposed := func(p ...path) service { return sidecar(messages.Sidecar{Expose: p}) }
	meta := func(key, value string) service { return service{Meta: map[string]string{key: value}} }
	keys := func(n int) service {
		s := service{Meta: map[string]string{}}
		for i := range n {
			s.Meta[fmt.Sprint("k", i)] = ""
		}
		return s
	}
	tagged := func(tag, address string) service { return service{TaggedAddresses: map[string]string{tag: address}} }
	db := upstream{Name: "db", BindPort: 1}

	// In the reason for a case that Consul 1.7.3 does not refuse, and later ones do, this comes first.
	const later = "later: "
	agent := testenv.StartConsul(t, testenv.ConsulOptions{})
	for i, c := range []struct {
		reason  string
		service service
	}{
		{"", exposed(path{Path: "/a", ListenerPort: "a", Protocol: "HTTP2"}, path{Path: "b", ListenerPort: "b"})},
		{"both exposed on port 2", exposed(path{Path: "/a", ListenerPort: "a"}, path{Path: "/b", ListenerPort: "a"})},
		{"both exposed on port 2", exposed(path{Path: "/a", ListenerPort: "a"}, path{Path: "/b", ListenerPort: "like-a"})},
		{`exposing the path "/a" twice`, exposed(path{Path: "/a", ListenerPort: "a"}, path{Path: "/a", ListenerPort: "b"})},
		{`protocol "https"`, exposed(path{Path: "/a", ListenerPort: "a", Protocol: "https"})},
		{`protocol "${unknown}"`, exposed(path{Path: "/a", ListenerPort: "a", Protocol: "${unknown}"})},
		{"path is empty", exposed(path{ListenerPort: "a"})},

		{"", upstreams(db, upstream{Name: "db", BindPort: 2, Datacenter: "dc1"}, upstream{Name: "db", BindPort: 3, Type: "prepared_query"})},
		{"second upstream", upstreams(db, upstream{Name: "db", BindPort: 2, Type: "service"})},
		{"both listen on 127.0.0.1:1", upstreams(db, upstream{Name: "other", BindPort: 1, BindAddress: "127.0.0.1"})},
		{`destination_type "tcp"`, upstreams(upstream{Name: "db", BindPort: 1, Type: "tcp"})},
		{`destination_name is ""`, upstreams(upstream{BindPort: 1})},
		{"socket_path of the upstream", upstreams(upstream{Name: "db"})},
		{later + `destination_name is "*"`, upstreams(upstream{Name: "*", BindPort: 1})},
		{later + "both local_bind_socket_path and", upstreams(upstream{Name: "db", BindPort: 1, SocketPath: "/s"})},
		{later + "both a datacenter and", upstreams(upstream{Name: "db", BindPort: 1, Datacenter: "dc1", Peer: "p"})},
		{later + "both a datacenter and", upstreams(upstream{Name: "db", BindPort: 1, Datacenter: "dc1", Partition: "p"})},

		{"sidecar on the address 0.0.0.0", sidecar(messages.Sidecar{Port: "any"})},
		{`meta key "a.b"`, sidecar(messages.Sidecar{Meta: map[string]string{"a.b": ""}})},
		{later + "socket_dir is longer", sidecar(messages.Sidecar{Config: messages.JSON(`{"envoy_hcp_metrics_bind_socket_dir":"` + strings.Repeat("x", 71) + `"}`)})},
		{"name is empty", service{Name: " ", Connect: upstreams().Connect}},
		{later + `named "*"`, service{Name: "*", Connect: upstreams().Connect}},
		{"sidecar for a gateway", service{Kind: "mesh-gateway", Port: "1", Connect: upstreams().Connect}},
		{"without a port", service{Kind: "mesh-gateway"}},
		{"the address ::", service{Address: "::"}},

		{"", keys(62)},
		{"63 keys", keys(63)},
		{"", meta(strings.Repeat("k", 128), strings.Repeat("v", 512))},
		{"at most 128", meta(strings.Repeat("k", 129), "")},
		{"longer than the 512", meta("k", strings.Repeat("v", 513))},
		{`start with "consul-"`, meta("consul-x", "")},
		{"", service{Weights: &messages.Weights{Passing: 65535}}},
		{"weights from 0", service{Weights: &messages.Weights{Passing: 65536}}},
		{"weights from 0", service{Weights: &messages.Weights{Warning: -1}}},
		{"", tagged("lan_ipv4", "127.0.0.1:80")},
		{"only an IPv4", tagged("wan_ipv4", "host")},
		{"only an IPv6", tagged("lan_ipv6", "127.0.0.1")},
	} {
		if c.service.Name == "" {
			c.service.Name = "web"
		}
		e := messages.Endpoint{ID: fmt.Sprint("id-", i), Service: c.service, Address: c.service.Address, Placement: messages.Placement{Ports: []messages.HostPort{
			{Label: "proxy", IP: "127.0.0.1", Port: 1, To: 1}, {Label: "any", IP: "0.0.0.0", Port: 1, To: 1},
			{Label: "a", Port: 2, To: 2}, {Label: "b", Port: 3, To: 3}, {Label: "like-a", Port: 4, To: 2},
		}}}
		if c.service.Kind == "" || c.service.Port != "" {
			e.Port = 1
		}
		if s := c.service.Connect; s != nil {
			s.Sidecar.DisableDefaultTCPCheck = true // so that Consul dials nothing
		}
		w := want(e)
		reason, onlyLater := strings.CutPrefix(c.reason, later)
		if got := w.Failure + w.Feature; !strings.Contains(got, reason) || reason == "" && got != "" {
			t.Errorf("case %d: got %q, want %q", i, got, reason)
		}
		if onlyLater {
			continue
		}
		if err := consulsVerdict(t, agent.Client, w.Register.Body); (err == nil) != (reason == "") {
			t.Errorf("case %d, %q: Consul says %v to %s", i, reason, err, w.Register.Body)
		}
	}
}
