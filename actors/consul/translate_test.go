package consul

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/troupe/troupe/internal/job/consulrules"
	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
)

// nomadRecord is what Nomad sent to Consul for one job, and where it had placed that.
type nomadRecord struct {
	Services      []map[string]any
	ConfigEntries []map[string]any  `json:"config_entries"`
	Addresses     map[string]string `json:"alloc_address"`
	Ports         map[string][]struct {
		HostIP    string
		To, Value int
	} `json:"allocated_ports"`
}

// endpointsAsOnNomad places each group on the ports that Nomad chose.
func endpointsAsOnNomad(t *testing.T, job *messages.Job, record nomadRecord) (all []messages.Endpoint) {
	node := &messages.Node{Datacenter: "dc1", Region: "global", Address: "127.0.0.1"}
	for _, group := range job.Groups {
		p := messages.Placement{ID: "ALLOC_ID", Job: job.Key, Group: group.Name, Address: record.Addresses[group.Name]}
		for i, port := range group.Network.Ports {
			chosen := record.Ports[group.Name][i]
			p.Ports = append(p.Ports, messages.HostPort{Label: port.Label, IP: chosen.HostIP, Port: chosen.Value, To: cmp.Or(max(chosen.To, 0), chosen.Value)})
		}
		scopes := []string{""}
		for _, task := range group.Tasks {
			scopes = append(scopes, task.Name)
		}
		for _, task := range scopes {
			endpoints, err := taskenv.NewScope(node, job, p, task).Endpoints(taskenv.Advertising{})
			if err != nil {
				t.Fatal(err)
			}
			all = append(all, endpoints...)
		}
	}
	return all
}

// withoutZeros drops check ids, and what Consul reads as unset.
func withoutZeros(value any) any {
	switch v := value.(type) {
	case map[string]any:
		for key := range v {
			if v[key] = withoutZeros(v[key]); v[key] == nil || key == "CheckID" {
				delete(v, key)
			}
		}
		if len(v) == 0 {
			return nil
		}
	case []any:
		for i := range v {
			v[i] = withoutZeros(v[i])
		}
		if len(v) == 0 {
			return nil
		}
	case nil:
	default:
		if reflect.ValueOf(v).IsZero() {
			return nil
		}
	}
	return value
}

func comparableBodies(bodies []map[string]any) string {
	var lines []string
	for _, body := range bodies {
		text, _ := json.Marshal(withoutZeros(body))
		lines = append(lines, string(text))
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

func decodeBody(t *testing.T, text messages.JSON) (body map[string]any) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &body); err != nil {
		t.Fatal(err)
	}
	return body
}

func TestRegistrationsAreNomadsAndConsulAcceptsThem(t *testing.T) {
	agent := testenv.StartConsul(t, testenv.ConsulOptions{})
	paths, _ := filepath.Glob("../../internal/test/testdata/registrations/*.nomad.hcl")
	if len(paths) == 0 {
		t.Fatal("found no job files")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			text, err := os.ReadFile(strings.TrimSuffix(path, "nomad.hcl") + "json")
			if err != nil {
				t.Fatal(err)
			}
			// Nomad drops a job's own stats tags. Here they are kept, and win.
			text = regexp.MustCompile(`("nomad.alloc_id=ALLOC_ID",\s*"nomad.group=front",)\s*"nomad.job=sidecar-upstreams",`).
				ReplaceAll(text, []byte(`"team=front", "nomad.job=my-own", $1`))
			var record nomadRecord
			if err := json.Unmarshal(text, &record); err != nil {
				t.Fatal(err)
			}
			file, err := jobspec.ParseFile(path, jobspec.Options{})
			if err != nil {
				t.Fatal(err)
			}
			job, problems := file.Compile(jobspec.CompileOptions{})
			if job == nil {
				t.Fatal(problems)
			}

			var services, entries []map[string]any
			for _, group := range job.Groups {
				for _, s := range group.Services {
					if s.Connect != nil && s.Connect.Gateway != nil && s.Connect.Gateway.Entry != "" {
						entries = append(entries, decodeBody(t, s.Connect.Gateway.Entry))
					}
				}
			}
			if len(record.Ports) > 0 { // Nomad placed the job
				for _, e := range endpointsAsOnNomad(t, job, record) {
					body := translateTwice(t, e)
					services = append(services, decodeBody(t, body))
					registerWithoutProbing(t, agent, body)
				}
			}
			if got, want := comparableBodies(services), comparableBodies(record.Services); got != want {
				t.Errorf("services:\n%s\nNomad's:\n%s", got, want)
			}
			if got, want := comparableBodies(entries), comparableBodies(record.ConfigEntries); got != want {
				t.Errorf("config entries:\n%s\nNomad's:\n%s", got, want)
			}
		})
	}
}

// translateTwice also checks that translation is repeatable and leaves its input alone.
func translateTwice(t *testing.T, e messages.Endpoint) messages.JSON {
	t.Helper()
	before, _ := json.Marshal(e)
	body, err := registration(e)
	again, _ := registration(e)
	if after, _ := json.Marshal(e); err != nil || again != body || string(after) != string(before) {
		t.Fatalf("%v\nfirst  %s\nsecond %s\nbefore %s\nafter  %s", err, body, again, before, after)
	}
	return body
}

// registerWithoutProbing moves the checks to a closed loopback port, since Consul runs them.
// It sends the body as the world does, through consul/api's type.
func registerWithoutProbing(t *testing.T, agent *testenv.Consul, body messages.JSON) {
	t.Helper()
	local := regexp.MustCompile(`[\d.]{7,}:\d+`).ReplaceAllString(string(body), fmt.Sprint("127.0.0.1:", testenv.FreePort(t)))
	var service api.AgentServiceRegistration
	if err := json.Unmarshal([]byte(local), &service); err != nil {
		t.Fatal(err)
	}
	if err := agent.Client.Agent().ServiceRegister(&service); err != nil {
		t.Errorf("Consul refused %s: %v", body, err)
	}
}

func TestTranslationOfIPv6WeightsAndAJobsOwnSettings(t *testing.T) {
	e := messages.Endpoint{
		ID: "id", Address: "::1", Port: 80,
		Placement: messages.Placement{ID: "a", Ports: []messages.HostPort{{Label: "p", IP: "::1", Port: 9, To: 9}}},
		Probes:    []messages.Probe{{Address: "::1", Port: 80, Check: messages.Check{Type: messages.HTTPCheck, Path: "a b?k=${KEY}", Interval: time.Second}}},
		Service: messages.Service{
			Name: "web", Weights: &messages.Weights{Warning: 2},
			TaggedAddresses: map[string]string{"a": "::2", "b": "[::3]:81", "c": "host:82"},
			Connect:         &messages.Connect{Sidecar: &messages.Sidecar{Port: "p", Config: `{"bind_address":"::","n":9007199254740993}`}},
		},
	}
	body := string(translateTwice(t, e))
	for _, want := range []string{
		`"a":{"Address":"::2","Port":80},"b":{"Address":"::3","Port":81},"c":{"Address":"host","Port":82}`,
		`"Weights":{"Passing":1,"Warning":2}`, `"HTTP":"http://[::1]:80/a%20b?k=${KEY}"`, `"TCP":"[::1]:9"`,
		`{"bind_address":"::","bind_port":9,"envoy_stats_tags":["nomad.alloc_id=a"],"n":9007199254740993}`,
	} {
		if !strings.Contains(body, want) {
			t.Errorf("%s is not in %s", want, body)
		}
	}
}

func TestTranslationErrorsNameTheServiceAndTheCause(t *testing.T) {
	cases := map[string]messages.Connect{
		"connect block is empty": {},
		`"connect-proxy-web"`:    {Sidecar: &messages.Sidecar{}},
		`"metrics"`:              {Sidecar: &messages.Sidecar{Port: "p", Expose: []messages.ExposePath{{ListenerPort: "metrics"}}}},
		`mode "sideways"`:        {Sidecar: &messages.Sidecar{Port: "p", Upstreams: []messages.Upstream{{MeshGateway: "sideways"}}}},
		"envoy_stats_tags":       {Sidecar: &messages.Sidecar{Port: "p", Config: `{"envoy_stats_tags":1}`}},
	}
	for _, want := range slices.Sorted(maps.Keys(cases)) {
		_, err := registration(messages.Endpoint{
			Service: messages.Service{Name: "web", Connect: new(cases[want])}, Placement: messages.Placement{Ports: []messages.HostPort{{Label: "p"}}},
		})
		if text := fmt.Sprint(err); !strings.Contains(text, `service "web"`) || !strings.Contains(text, want) {
			t.Errorf("got %v, want an error with %s", err, want)
		}
	}
}

func TestTheMinimumVersionIsThatOfTheNewestFeature(t *testing.T) {
	for want, connect := range map[string]*messages.Connect{
		" ":                        {Gateway: &messages.Gateway{Kind: messages.MeshRole}},
		"1.8.0 an ingress gateway": {Gateway: &messages.Gateway{Kind: messages.IngressRole}},
		"1.13.0 destination_peer":  {Sidecar: &messages.Sidecar{Upstreams: []messages.Upstream{{Peer: "p"}, {SocketPath: "s"}}}},
	} {
		if version, feature := consulrules.MinimumVersion(messages.Service{Connect: connect}); version+" "+feature != want {
			t.Errorf("got %q and %q, want %q", version, feature, want)
		}
	}
}
