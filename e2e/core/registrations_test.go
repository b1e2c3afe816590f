package core_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/test/testenv"
)

// essence drops what may differ from Nomad: check ids, the owner's mark, and what Consul reads as unset.
func essence(value any) any {
	switch v := value.(type) {
	case map[string]any:
		for key := range v {
			if v[key] = essence(v[key]); v[key] == nil || key == "CheckID" || key == "troupe-owner" {
				delete(v, key)
			}
		}
	case []any:
		if len(v) == 0 {
			return nil
		}
		for i := range v {
			v[i] = essence(v[i])
		}
	}
	return value
}

// canonical returns the distinct bodies, in a form that can be compared.
func canonical(t *testing.T, bodies []string) (forms []string) {
	t.Helper()
	for _, body := range bodies {
		var value any
		operator.Check(t, json.Unmarshal([]byte(body), &value))
		form, err := json.Marshal(essence(value))
		operator.Check(t, err)
		forms = append(forms, string(form))
	}
	slices.Sort(forms)
	return slices.Compact(forms)
}

func TestUpSendsConsulWhatNomadSends(t *testing.T) {
	t.Parallel()
	if !testenv.InNetns(t) { // the job has static ports, which Consul probes
		return
	}
	base := filepath.Join(testenv.Root(t), "internal", "test", "testdata", "registrations", "plain")
	text, err := os.ReadFile(base + ".json")
	operator.Check(t, err)
	var nomad struct {
		Services []json.RawMessage
		Updates  map[string]json.RawMessage `json:"check_updates"`
	}
	operator.Check(t, json.Unmarshal(text, &nomad))
	want := map[string][]string{}
	const register, update = "PUT /v1/agent/service/register", "PUT /v1/agent/check/update/"
	for _, body := range nomad.Services {
		want[register] = append(want[register], string(body))
	}
	for _, body := range nomad.Updates {
		want[update] = append(want[update], string(body))
	}

	n := operator.New(t)
	consul := n.UseConsul()
	front := testenv.StartNewerConsul(t, consul, testenv.NewerConsulOptions{})
	up := n.Up("--consul-addr", front.Addr, base+".nomad.hcl")
	up.Await("Started")
	alloc := string(n.Await("plain", "an allocation", func(j operator.Job) bool { return len(j.Allocs) == 1 }).Allocs[0].ID)
	awaitServices(t, consul, "plain-fixed-address", "plain-group", "plain-noport", "plain-web-app")
	for route, bodies := range want {
		operator.Eventually(t, func() error {
			var sent []string
			for _, request := range front.Requests(route) {
				sent = append(sent, strings.ReplaceAll(strings.ReplaceAll(request.Body, "_troupe-task-", "_nomad-task-"), alloc, "ALLOC_ID"))
			}
			got, want := canonical(t, sent), canonical(t, bodies)
			return operator.Want(reflect.DeepEqual(got, want), "%s got\n%s\nand from Nomad\n%s", route, strings.Join(got, "\n"), strings.Join(want, "\n"))
		})
	}

	up.Signal(os.Interrupt)
	up.Wait().Expect(0)
	if services, checks := len(front.Requests(register)), len(front.Requests("PUT /v1/agent/check/register")); services != 4 || checks != 0 {
		t.Errorf("four services took %d requests, and their checks %d more", services, checks)
	}
	awaitServices(t, consul)
	n.ExpectNothingLeft()
}
