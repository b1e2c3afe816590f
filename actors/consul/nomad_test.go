package consul

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
)

// currentNomad holds what Nomad 1.11.3 sent to Consul 1.7.3, behind a proxy that reported 1.21.5. The
// job of each record is beside it, or in the folder above.
const currentNomad = "../../internal/test/testdata/registrations/1.11.3"

// differencesFromNomad are all that there are. docs/connect.md gives the reasons.
var differencesFromNomad = []string{
	`weighted.Checks.0.Body is "blue", not "${NOMAD_META_word}"`,
	`weighted.Checks.0.HTTP is "https://127.0.0.1:29570/a%20b/é?q=blue", not "https://127.0.0.1:29570/a%20b/%C3%A9?q=blue"`,
	`weighted.Checks.0.Notes is "notes of blue", not ""`,
	`weighted.Checks.0.TLSServerName is "blue.example.test", not "${NOMAD_META_word}.example.test"`,
	`labelled sidecar.Meta.word is "blue", not "${NOMAD_META_word}"`,
	`labelled sidecar.Proxy.Expose.Paths.0.ListenerPort is "9102", not "25638"`,
	`labelled sidecar.Proxy.LocalServicePort is "8080", not ""`,
	`labelled sidecar.Proxy.Upstreams.1.DestinationNamespace is "ns-blue", not "ns-${NOMAD_META_word}"`,
	`labelled sidecar.Proxy.Upstreams.2.LocalBindSocketPath is "/alloc/blue.sock", not "/alloc/${NOMAD_META_word}.sock"`,
	`front sidecar.Proxy.Config.envoy_stats_tags.0 is "team=front", not "nomad.alloc_id=ALLOC_ID"`,
	`front sidecar.Proxy.Config.envoy_stats_tags.1 is "nomad.job=my-own", not "nomad.group=front"`,
	`front sidecar.Proxy.Config.envoy_stats_tags.2 is "nomad.alloc_id=ALLOC_ID", not "nomad.job=sidecar-upstreams"`,
	`front sidecar.Proxy.Config.envoy_stats_tags.3 is "nomad.group=front", not "nomad.namespace=default"`,
	`front sidecar.Proxy.Config.envoy_stats_tags.4 is "nomad.namespace=default", not ""`,
}

// flatten adds each value of decoded JSON under its path.
func flatten(into map[string]string, path string, value any) {
	switch v := value.(type) {
	case map[string]any:
		for key, item := range v {
			flatten(into, path+"."+key, item)
		}
	case []any:
		for i, item := range v {
			flatten(into, fmt.Sprint(path, ".", i), item)
		}
	case nil:
	default:
		into[strings.Replace(path, ".Connect.SidecarService", " sidecar", 1)] = fmt.Sprint(v)
	}
}

func fields(services, entries []map[string]any) map[string]string {
	all := map[string]string{}
	for _, service := range services {
		flatten(all, fmt.Sprint(service["Name"]), withoutZeros(service))
	}
	for _, entry := range entries {
		flatten(all, fmt.Sprint(entry["Name"], " entry"), withoutZeros(entry))
	}
	return all
}

func TestRegistrationsDifferFromACurrentNomadsOnlyOnPurpose(t *testing.T) {
	records, _ := filepath.Glob(currentNomad + "/*.json")
	var found []string
	for _, path := range records {
		text, err := os.ReadFile(path)
		testenv.Check(t, err)
		var record nomadRecord
		testenv.Check(t, json.Unmarshal(text, &record))
		sources, _ := filepath.Glob(strings.TrimSuffix(path, "json") + "nomad.hcl")
		sources = append(sources, filepath.Join(currentNomad, "..", strings.TrimSuffix(filepath.Base(path), "json")+"nomad.hcl"))
		file, err := jobspec.ParseFile(sources[0], jobspec.Options{})
		testenv.Check(t, err)
		job, problems := file.Compile(jobspec.CompileOptions{})
		testenv.Check(t, problems.Err())

		var services, entries []map[string]any
		for _, e := range endpointsAsOnNomad(t, job, record) {
			w := want(e)
			if w.Failure != "" {
				t.Error(w.Failure)
			}
			if services = append(services, decodeBody(t, w.Register.Body)); w.Entry != "" {
				entries = append(entries, decodeBody(t, w.Entry))
			}
		}
		ours, nomads := fields(services, entries), fields(record.Services, record.ConfigEntries)
		both := maps.Clone(ours)
		maps.Copy(both, nomads)
		for _, field := range slices.Sorted(maps.Keys(both)) {
			if ours[field] != nomads[field] {
				found = append(found, fmt.Sprintf("%s is %q, not %q", field, ours[field], nomads[field]))
			}
		}
	}
	if !slices.Equal(found, differencesFromNomad) {
		t.Errorf("the differences are:\n%s", strings.Join(found, "\n"))
	}
}

func TestASidecarSendsToThePortInsideItsAllocation(t *testing.T) {
	ports := []messages.HostPort{{Label: "http", Port: 20001, To: 8080}, {Label: "same", Port: 20001, To: 20001}, {Label: "p", Port: 9, To: 9}}
	for _, c := range []struct {
		label   string
		sidecar messages.Sidecar
		want    string // Consul's default is the advertised port, 20001
	}{
		{"http", messages.Sidecar{}, "8080"},
		{"http", messages.Sidecar{LocalServiceAddress: "127.0.0.2"}, "8080"},
		{"http", messages.Sidecar{LocalServicePort: 81}, "81"},
		{"http", messages.Sidecar{LocalServiceAddress: "192.0.2.1"}, ""},
		{"same", messages.Sidecar{}, ""},
		{"20001", messages.Sidecar{}, ""},
	} {
		c.sidecar.Port = "p"
		body := translateTwice(t, messages.Endpoint{
			Port: 20001, Placement: messages.Placement{Ports: ports},
			Service: messages.Service{Name: "web", Port: c.label, Connect: &messages.Connect{Sidecar: &c.sidecar}},
		})
		if got := regexp.MustCompile(`"LocalServicePort":(\d+)|$`).FindStringSubmatch(string(body))[1]; got != c.want {
			t.Errorf("port %q with %+v: got %q, want %q", c.label, c.sidecar, got, c.want)
		}
	}
}
