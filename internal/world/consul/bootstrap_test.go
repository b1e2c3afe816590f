package consul

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

func portOf(address string) string { return address[strings.LastIndexByte(address, ':')+1:] }

// script stands in for the consul program.
func (r *rig) script(body string) *rig {
	path := filepath.Join(r.TempDir(), "consul")
	r.must(testenv.WriteProgram(path, []byte("#!/bin/sh\n"+body)))
	return r.with(func(c *rigConfig) { c.Binary = path })
}

func TestTheBootstrapLeadsToConsulFromWhereTheTaskRuns(t *testing.T) {
	t.Parallel()
	agent := testenv.StartConsul(t, testenv.ConsulOptions{})
	r := newRig(t, settingsOf(agent))
	r.fails(sidecarBootstrap(false), effect.Failed, "exit status 1", "web-1-sidecar-proxy")
	left, _ := os.ReadDir(filepath.Dir(r.bootstrapPath()))
	r.equal(len(left), 0)

	r.do(effect.RegisterService{ID: "web-1", Body: webWithSidecar})
	r.contains(r.bootstrapped(sidecarBootstrap(false)), `"port_value":`+portOf(agent.GRPCAddr), `"port_value":19001`, "!trusted_ca")
	info, err := os.Stat(r.bootstrapPath())
	r.must(err)
	r.equal(info.Mode(), os.FileMode(0o600))

	r.contains(r.bootstrapped(sidecarBootstrap(true)), `"path":"`+r.socketPath("a1", false)+`"`)
	for dir, want := range map[string]string{"/data": "/data/a1", strings.Repeat("/long", 20): ".."} {
		r.equal(r.with(func(c *rigConfig) { c.AllocDir = dir }).socketPath("a1", false), want+"/alloc/tmp/consul_grpc.sock")
	}
	isolated := sidecarBootstrap(true)
	isolated.Traits.Isolated = true
	r.must(allocdir.Dir(r.config.AllocDir).Task(proxyTask).Prepare(allocdir.ImageOwner("envoy"), 0))
	r.contains(r.bootstrapped(isolated), `"path":"/alloc/tmp/consul_grpc.sock"`)
	info, err = os.Stat(r.bootstrapPath())
	r.must(err)
	r.equal(info.Mode(), os.FileMode(0o644)) // for the image's own user, in a directory closed to the host's

	r.do(effect.RegisterService{ID: "gw", Body: `{"Kind": "mesh-gateway", "Name": "gw", "Port": 8443}`})
	gateway := effect.Bootstrap{Task: proxyTask, Role: messages.MeshRole, ProxyID: "gw", Admin: "127.0.0.2:19000", Ready: "127.0.0.1:19100"}
	r.contains(r.bootstrapped(gateway), `"id":"gw"`)
	if r.do(effect.ReadFacts{}).(effect.Facts).Version == "1.7.3" {
		gateway.Role = messages.IngressRole
		r.fails(gateway, effect.Fatal, "1.8.0", "v1.7.3")
	}
}

func TestTLSSettingsReachTheBootstrapAndTheTasks(t *testing.T) {
	t.Parallel()
	agent := testenv.StartConsul(t, testenv.ConsulOptions{TLS: true, VerifyClients: true})
	r := newRig(t, settingsOf(agent))
	r.do(effect.RegisterService{ID: "web-1", Body: webWithSidecar})
	for _, bridge := range []bool{false, true} {
		r.contains(r.bootstrapped(sidecarBootstrap(bridge)), "trusted_ca", "BEGINCERTIFICATE")
	}
	r.equal(r.client.Env(), map[string]string{
		"CONSUL_HTTP_ADDR": agent.URL, "CONSUL_HTTP_SSL": "true", "CONSUL_HTTP_SSL_VERIFY": "true",
		"CONSUL_TLS_SERVER_NAME": "127.0.0.1", "CONSUL_CACERT": agent.CAFile,
	})

	facts := effect.ReadFacts{}
	r.with(func(c *rigConfig) { c.TLS.CAFile, c.TLS.CAPath = "", filepath.Dir(agent.CAFile) }).do(facts)
	r.with(func(c *rigConfig) { c.TLS.CAFile, c.TLS.SkipVerify = "", true }).do(facts)
	r.with(func(c *rigConfig) { c.Address, c.TLS.Enabled, c.TLS.ServerName = agent.Addr, true, "server.dc1.consul" }).do(facts)
	r.with(func(c *rigConfig) { c.TLS.ServerName = "other" }).fails(facts, effect.Unreachable, "not other")
	r.with(func(c *rigConfig) { c.TLS.CAFile = "" }).fails(facts, effect.Unreachable, "unknown authority")
	r.with(func(c *rigConfig) { c.TLS.CertFile, c.TLS.KeyFile = "", "" }).fails(facts, effect.Unreachable)
}

func TestTheGRPCAddressIsDerivedForAUnixSocket(t *testing.T) {
	t.Parallel()
	dir, err := os.MkdirTemp("", "consul") // short enough for a socket's path
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(dir)
	agent := testenv.StartConsul(t, testenv.ConsulOptions{HCL: fmt.Sprintf(`addresses { http = "127.0.0.1 unix://%s/http" }`, dir)})
	r := newRig(t, Settings{Address: "unix://" + dir + "/http", Binary: agent.Binary})
	r.do(effect.RegisterService{ID: "web-1", Body: webWithSidecar})
	r.contains(r.bootstrapped(sidecarBootstrap(false)), `"address":"127.0.0.1","port_value":`+portOf(agent.GRPCAddr))

	// A socket proxy can open while Consul is down, and finds the address later.
	agent.Stop()
	r = r.with(func(*rigConfig) {})
	dialGRPC, fault := r.client.Dialer(t.Context(), effect.GRPCSocket)
	r.equal(fault, effect.Fault{})
	agent.Start()
	conn, err := dialGRPC(t.Context())
	r.must(err)
	r.equal(conn.RemoteAddr().String(), agent.GRPCAddr)
	conn.Close()
	dialHTTP, _ := r.client.Dialer(t.Context(), effect.HTTPSocket)
	conn, err = dialHTTP(t.Context())
	r.must(err)
	r.equal(conn.RemoteAddr().Network(), "unix")
	conn.Close()
}

func TestAConsulWithoutGRPCIsAClearError(t *testing.T) {
	t.Parallel()
	r := newRig(t, settingsOf(testenv.StartConsul(t, testenv.ConsulOptions{HCL: "ports { grpc = -1 }"})))
	_, fault := r.client.Dialer(t.Context(), effect.GRPCSocket)
	r.equal(fault.Kind, effect.Fatal)
	r.fails(sidecarBootstrap(true), effect.Fatal, "ports.grpc")
}

// Not parallel: a script cannot run while another test's fork holds it open for writing.
func TestANewerConsulGetsItsGatewayFlagAndItsGRPCAuthority(t *testing.T) {
	agent := testenv.StartConsul(t, testenv.ConsulOptions{})
	newer := testenv.StartNewerConsul(t, agent, testenv.NewerConsulOptions{Version: "1.14.4", GRPCTLSPort: 8503})
	t.Setenv("CONSUL_HTTP_TOKEN", "from-the-environment")
	r := newRig(t, Settings{Address: newer.Addr, GRPCAddress: "127.0.0.1:8503", Token: "the-nodes", TLS: TLS{GRPCCAFile: "/grpc-ca.pem"}}).script(
		`[ "$3" = -help ] && echo "  -gateway=<value>" || echo "[\"$*\", \"$CONSUL_GRPC_CACERT\", \"$CONSUL_HTTP_TOKEN\"]"`)
	e := effect.Bootstrap{Task: proxyTask, Role: messages.IngressRole, ProxyID: "gw", Admin: "127.0.0.2:19000"}
	r.equal(r.bootstrapped(e), `["connectenvoy-bootstrap-proxy-idgw-grpc-addrhttps://127.0.0.1:8503-admin-bind127.0.0.2:19000-gatewayingress","/grpc-ca.pem",""]`)
	r.contains(r.with(func(c *rigConfig) { c.GRPCAddress = "" }).bootstrapped(e), "-grpc-addr"+agent.GRPCAddr, "!grpc-ca.pem")
}

func TestABrokenProgramLeavesNoBootstrap(t *testing.T) {
	r := newRig(t, Settings{Address: fmt.Sprint("127.0.0.1:", testenv.FreePort(t)), GRPCAddress: "http://127.0.0.1:8502", Binary: "/no/such/consul"})
	e := sidecarBootstrap(true)
	r.fails(e, effect.Fatal, "/no/such/consul", "consul.binary")
	r.script(`echo '{"half":'; echo broken >&2; exit 3`).fails(e, effect.Failed, "exit status 3: broken")
	r.script(`echo '{"half":'`).fails(e, effect.Failed, "not JSON")
	e.Timeout = 50 * time.Millisecond
	r.script(`sleep 600`).fails(e, effect.Failed, "in time")
	left, _ := os.ReadDir(filepath.Dir(r.bootstrapPath()))
	r.equal(len(left), 0)
}
