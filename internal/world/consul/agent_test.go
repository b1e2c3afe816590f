package consul

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// Not parallel, as it runs a script. Consul 1.7.3 has one gRPC port, so both the agent and the
// program are stand-ins. They follow the source of Consul 1.15.
func TestEnvoyGetsTheGRPCPortThatItCanUse(t *testing.T) {
	const (
		// On a unix socket, the program uses TLS only if it is given a CA for gRPC.
		program   = `echo "\"tls:${CONSUL_GRPC_CACERT:+yes}${CONSUL_GRPC_CAPATH:+yes}\""`
		certified = `"CertFile": "cert.pem"`
		verifying = certified + `, "VerifyIncoming": true`
	)
	certs := testenv.NewCerts(t)
	withCA, noCA := TLS{Enabled: true, SkipVerify: true, CAFile: certs.CAFile}, TLS{Enabled: true, SkipVerify: true}
	for name, c := range map[string]struct {
		plain            int
		grpc, configured string
		tls              TLS
		want             string // the port, or the reason for none
	}{
		"a CA":                        {8502, certified, "", withCA, "8503"},
		"no CA":                       {8502, certified, "", noCA, "8502"},
		"client certificates":         {8502, verifying, "", withCA, "8502"},
		"a port only for peers":       {8502, "", "", withCA, "8502"},
		"only TLS":                    {-1, certified, "", TLS{GRPCCAFile: certs.CAFile}, "8503"},
		"only TLS, no CA":             {-1, certified, "", noCA, "consul.grpc_ca_file"},
		"only TLS, with verification": {-1, verifying, "", withCA, "tls.grpc.verify_incoming = false"},
		"a server's defaults":         {-1, "", "", TLS{}, "set ports.grpc"},
		"TLS by its port, no CA":      {8502, certified, "127.0.0.1:8503", noCA, "consul.grpc_ca_file"},
		"TLS by its scheme, no CA":    {8502, certified, "https://127.0.0.1:8503", noCA, "consul.grpc_ca_file"},
	} {
		t.Run(name, func(t *testing.T) {
			agent := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				fmt.Fprintf(w, `{"DebugConfig": {"ServerMode": true, "TLS": {"GRPC": {%s}}}, "xDS": {"Ports": {"Plaintext": %d, "TLS": 8503}}}`, c.grpc, c.plain)
			}))
			defer agent.Close()
			if c.tls.Enabled {
				agent.StartTLS()
			} else {
				agent.Start()
			}
			r := newRig(t, Settings{Address: agent.URL, GRPCAddress: c.configured, TLS: c.tls}).script(program)
			if !strings.HasPrefix(c.want, "85") {
				r.fails(sidecarBootstrap(true), effect.Fatal, "127.0.0.1:8503", c.want)
				return
			}
			r.equal(r.bootstrapped(sidecarBootstrap(true)), map[string]string{"8502": `"tls:"`, "8503": `"tls:yes"`}[c.want])
			r.equal(portOf(r.client.foundGRPC.Load().target), c.want) // where the allocation's socket leads
		})
	}
}

func TestAValueFromATasksEnvironmentThatConsulWouldRefuseIsNotSent(t *testing.T) {
	t.Parallel()
	// Nothing listens at this address, so a request would be another fault.
	r := newRig(t, Settings{Address: fmt.Sprint("127.0.0.1:", testenv.FreePort(t))}).with(func(c *rigConfig) {
		c.host.lookup = func(messages.TaskRef) (interp.Lookup, error) {
			return interp.Map(map[string]string{"LONG": strings.Repeat("x", 513), "ANY": "0.0.0.0", "EMPTY": ""}), nil
		}
	})
	for want, body := range map[string]messages.JSON{
		`meta key "k" is longer`: `{"Name": "web", "Meta": {"k": "${LONG}"}}`,
		"the address 0.0.0.0":    `{"Name": "web", "Address": "${ANY}"}`,
		"name is empty":          `{"Name": "${EMPTY}"}`,
		"only an IPv4 address":   `{"Name": "web", "TaggedAddresses": {"lan_ipv4": {"Address": "${UNKNOWN}"}}}`,
	} {
		r.fails(effect.RegisterService{ID: "web", Body: body, Task: proxyTask}, effect.Fatal, want, "!xxx")
	}
}

// An upgrade may change the text of a registration, and so write it again.
func TestRegisteringAgainKeepsTheStatusOfEveryCheck(t *testing.T) {
	t.Parallel()
	r := newRig(t, settingsOf(testenv.StartConsul(t, testenv.ConsulOptions{})))
	register := func(port int) {
		r.do(effect.RegisterService{ID: "web", Body: messages.JSON(fmt.Sprintf(`{"ID": "web", "Name": "web", "Port": 80, "Checks": [{"CheckID": "own", "TTL": "1h"}],
			"Connect": {"SidecarService": {"Port": 21000, "Checks": [{"AliasService": "web"}, {"TTL": "1h"}], "Proxy": {"LocalServicePort": %d}}}}`, port))})
	}
	register(0)
	checks := effect.ListChecks{IDs: []string{"own", "service:web-sidecar-proxy:2"}}
	want := map[string]messages.CheckStatus{}
	for _, id := range checks.IDs {
		r.do(effect.UpdateCheck{ID: id, Status: messages.Passing})
		want[id] = messages.Passing
	}
	register(8080)
	r.equal(r.do(checks).(effect.ChecksFound).Checks, want)
}
