package consul

import (
	"testing"
	"time"

	"github.com/troupe/troupe/messages"
)

// The digests come from the code of the first release. If one changes, an upgrade
// registers every such service again. Between them the endpoints set every field.
func TestDigestsAreThoseOfTheFirstRelease(t *testing.T) {
	pairs := map[string]string{"b": "<2>", "a": "1"}
	check := messages.Check{
		Name: "alive", Notes: "notes", InitialStatus: messages.Passing, Interval: time.Second, Timeout: time.Minute,
		Protocol: "https", Path: "/a b", Method: "POST", Body: "{}", Header: map[string][]string{"B": {"2", "3"}, "A": nil},
		TLSServerName: "web", TLSSkipVerify: true, GRPCService: "health", GRPCUseTLS: true,
		SuccessBeforePassing: 1, FailuresBeforeWarning: 2, FailuresBeforeCritical: 3,
	}
	var probes []messages.Probe
	for _, check.Type = range []messages.CheckType{messages.HTTPCheck, messages.TCPCheck, messages.GRPCCheck, messages.ScriptCheck} {
		probes = append(probes, messages.Probe{ID: string(check.Type), Address: "::1", Port: 80, Check: check})
	}
	sidecar := &messages.Sidecar{
		Port: "p", Tags: []string{"proxy"}, Meta: pairs, LocalServiceAddress: "127.0.0.2", LocalServicePort: 81,
		Config: `{"z": {"b": 1.0, "a": null}, "envoy_stats_tags": ["team=a"]}`,
		Expose: []messages.ExposePath{{Path: "/a", ListenerPort: "p"}, {Path: "/b", Protocol: "http2", LocalPathPort: 82, ListenerPort: "p"}},
		Upstreams: []messages.Upstream{{Name: "db"}, {
			Name: "db", Namespace: "n", Partition: "p", Peer: "peer", Type: "service", Datacenter: "dc2", BindAddress: "127.0.0.3",
			BindPort: 83, SocketPath: "/s", SocketMode: "0600", MeshGateway: "local", Config: `{"protocol": "http"}`,
		}},
	}
	gateway := &messages.Gateway{
		Kind: messages.IngressRole, ConnectTimeout: time.Second, DNSDiscoveryType: "STRICT_DNS",
		Entry: `{"Kind":"ingress-gateway","Listeners":[{"Port":84,"Services":[{"Name":"db"}]}],"Name":"web"}`,
	}
	for digest, service := range map[string]messages.Service{
		"8ccc89fa23eb6c0e": {},
		"53bab31ea68849b7": {Kind: "api-gateway", Tags: []string{"b", "a"}, Meta: pairs, EnableTagOverride: true, TaggedAddresses: map[string]string{"wan": "host:0"}},
		"720ec73d7762c8ef": {Weights: &messages.Weights{}, Connect: &messages.Connect{Native: true}},
		"ab46fe9e9ca0d69c": {Weights: &messages.Weights{Passing: 3, Warning: 2}, Connect: &messages.Connect{Sidecar: sidecar}},
		"83e6cc54177cbf32": {Connect: &messages.Connect{Gateway: gateway}},
		"a3e78bddc91be8b1": {Connect: &messages.Connect{Gateway: &messages.Gateway{Kind: messages.MeshRole, BindTaggedAddresses: true}}},
	} {
		service.Name = "web"
		got := want(messages.Endpoint{
			ID: "id", Address: "::1", Port: 80, Service: service, Probes: probes, Bridge: true,
			Placement: messages.Placement{ID: "a", Group: "g", Ports: []messages.HostPort{{Label: "p", IP: "::1", Port: 9, To: 10}}},
		}).Register
		if got.Digest != digest {
			t.Errorf("got the digest %s, want %s, of %s", got.Digest, digest, got.Body)
		}
	}
}
