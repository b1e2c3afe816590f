package consul

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/sys/linklocal"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// The server stands in for Consul, which would run these checks.
func TestConsulGetsNoCheckOfALinkLocalAddress(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	client, err := NewClient(Settings{Address: server.URL}, secret.New(nil))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	lookup := func(context.Context, string, string) ([]netip.Addr, error) {
		return []netip.Addr{netip.MustParseAddr("169.254.0.1")}, nil
	}
	for _, body := range []messages.JSON{
		`{"Checks": [{"HTTP": "http://169.254.0.1:80/x"}]}`,
		`{"Checks": [{"HTTP": "http://127.0.0.1:80@169.254.0.1/x"}]}`,
		`{"Checks": [{"TTL": "1s"}, {"TCP": "[fe80::1]:80"}]}`,
		`{"Check": {"GRPC": "alias.test:80/health"}}`,
		`{"Connect": {"SidecarService": {"Checks": [{"TCP": "169.254.0.1:80"}]}}}`,
	} {
		for allow, want := range map[bool]effect.FaultKind{false: effect.Fatal, true: ""} {
			w := New(client, Config{LinkLocal: linklocal.Guard{Allow: allow, Lookup: lookup}})
			if fault := w.register(t.Context(), effect.RegisterService{ID: "s", Body: `{"Name": "s", ` + body[1:]}); fault.Kind != want || strings.Contains(fault.Text, linklocal.Consent) == allow {
				t.Errorf("%s with the consent %t: %+v", body, allow, fault)
			}
		}
	}
}
