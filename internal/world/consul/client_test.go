package consul

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

func TestAddresses(t *testing.T) {
	for text, want := range map[string]string{
		"": "127.0.0.1:8500", "localhost:1": "localhost:1", "http://[::1]:8500/": "[::1]:8500",
		"https://consul.test": "https://consul.test:443", "unix:///run/c.sock": "unix:///run/c.sock",
		"localhost": "", ":8500": "", "::1:8500": "", "host:0": "", "host:99999": "", "tcp://host:1": "", "unix://": "",
		"http://host:1/v1": "", "http://me:hunter2@host:1": "",
	} {
		c, err := NewClient(Settings{Address: text}, secret.New(nil))
		switch {
		case want == "" && (err == nil || !strings.Contains(err.Error(), "Consul address") || strings.Contains(err.Error(), "hunter2")):
			t.Errorf("%q: got %v, want a refusal", text, err)
		case want != "" && (err != nil || c.address.String() != want):
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestChoosingAmongGRPCListeners(t *testing.T) {
	for _, c := range [][3]string{
		{"consul.test:8500", "tcp://0.0.0.0:8502", "consul.test:8502"},
		{"consul.test:8500", "tcp://127.0.0.1:8502", "consul.test:8502"},
		{"127.0.0.1:8500", "tcp://127.0.0.7:8502", "127.0.0.7:8502"},
		{"127.0.0.1:8500", "unix:///g.sock tcp://127.0.0.1:8502", "127.0.0.1:8502"},
		{"unix:///h.sock", "unix:///g.sock", "unix:///g.sock"},
		{"unix:///h.sock", "", "127.0.0.1:8502"},
	} {
		api, _ := parseAddress(c[0])
		if got := chooseListener(api, 8502, strings.Fields(c[1])).String(); got != c[2] {
			t.Errorf("%s with %s: got %s, want %s", c[0], c[1], got, c[2])
		}
	}
}

func TestStatusesAreSortedAndRedacted(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		status, _ := strconv.Atoi(filepath.Base(req.URL.Path))
		user, password, _ := req.BasicAuth()
		http.Error(w, strings.Join([]string{user, password, req.Header.Get(tokenHeader), req.Header.Get("X-Consul-Namespace")}, " "), status)
	}))
	defer server.Close()
	r := newRig(t, Settings{Address: server.URL, Token: "the-token", Username: "me", Password: "the-password", Namespace: "team"})
	for status, kind := range map[string]effect.FaultKind{
		"400": effect.Failed, "403": effect.Denied, "404": effect.NotFound, "429": effect.Busy, "503": effect.Unreachable,
	} {
		r.fails(effect.UpdateCheck{ID: status, Status: messages.Passing}, kind, "me [redacted] [redacted] team")
	}
	r.fails(effect.ListServices{Only: "200"}, effect.Unreachable, "does not speak Consul's API")
}

func TestTheEnvironmentDoesNotReachRequests(t *testing.T) {
	requests := make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		requests <- fmt.Sprint(req.URL, req.Header[tokenHeader], req.Header["Authorization"], req.Header["X-Consul-Namespace"])
		fmt.Fprint(w, "{}")
	}))
	defer server.Close()
	missing := filepath.Join(t.TempDir(), "missing")
	for name, value := range map[string]string{
		"HTTP_ADDR": "unix://" + missing, "HTTP_SSL": "true", "HTTP_TOKEN": "env", "HTTP_AUTH": "env:env", "NAMESPACE": "env", "PARTITION": "env",
		"CACERT": missing, "CAPATH": missing, "CLIENT_CERT": missing, "CLIENT_KEY": missing,
	} {
		t.Setenv("CONSUL_"+name, value)
	}
	for _, tokenFile := range []string{"", missing} {
		t.Setenv("CONSUL_HTTP_TOKEN_FILE", tokenFile)
		for want, settings := range map[string]Settings{"[] [] []": {}, "[own] [] [team]": {Token: "own", Namespace: "team"}} {
			settings.Address = server.Listener.Addr().String()
			r := newRig(t, settings)
			r.do(effect.ReadFacts{})
			r.equal(<-requests, "/v1/agent/self "+want)
			r.do(effect.RegisterService{ID: "web", Body: `{"Name": "web"}`})
			r.equal(<-requests, "/v1/agent/service/register?replace-existing-checks=true "+want)
		}
	}
}

func TestTheEnvironmentDoesNotReachTLS(t *testing.T) {
	agent := testenv.StartConsul(t, testenv.ConsulOptions{TLS: true})
	t.Setenv("CONSUL_CACERT", agent.CAFile)
	t.Setenv("CONSUL_HTTP_SSL_VERIFY", "false")
	t.Setenv("CONSUL_TLS_SERVER_NAME", "other")
	newRig(t, Settings{Address: agent.URL}).fails(effect.ReadFacts{}, effect.Unreachable, "unknown authority")
	newRig(t, Settings{Address: agent.URL, TLS: TLS{CAFile: agent.CAFile}}).do(effect.ReadFacts{})
}

func TestUnusableTLSFilesAreRefusedAtOnce(t *testing.T) {
	r, empty, certs := &rig{T: t}, t.TempDir(), testenv.NewCerts(t)
	for want, files := range map[string]TLS{
		"missing.pem": {CAFile: filepath.Join(empty, "missing.pem")}, "missing-dir": {CAPath: filepath.Join(empty, "missing-dir")},
		"PEM": {CAPath: empty}, "key": {CertFile: certs.CertFile},
	} {
		files.Enabled = true
		_, err := NewClient(Settings{TLS: files}, secret.New(nil))
		r.contains(fmt.Sprint(err), "bad TLS settings for Consul", want)
	}
}

func TestAConsulThatNeverAnswersTimesOut(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	r := newRig(t, Settings{Address: listener.Addr().String()}).with(func(c *rigConfig) { c.Timeout = 50 * time.Millisecond })
	r.fails(effect.ReadFacts{}, effect.Unreachable, "Consul is unreachable at "+listener.Addr().String()+": it did not answer in time")
}

func TestConnectionsAreCapped(t *testing.T) {
	var opened atomic.Int32
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(time.Millisecond) }))
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			opened.Add(1)
		}
	}
	server.Start()
	defer server.Close()
	r := newRig(t, Settings{Address: server.URL, MaxConnections: 3})
	var all sync.WaitGroup
	for range 50 {
		all.Go(func() { r.fails(effect.DeregisterService{ID: "x"}, "") })
	}
	all.Wait()
	if opened.Load() > 3 {
		t.Errorf("%d connections were opened", opened.Load())
	}
}
