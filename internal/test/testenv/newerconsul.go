package testenv

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// NewerConsulOptions say what a [NewerConsul] claims to be.
type NewerConsulOptions struct {
	// Version defaults to 1.13.9.
	Version string
	// Envoy lists the supported versions, the preferred one first. The default
	// is those of Consul 1.13.9; an empty list that is not nil lists none.
	Envoy []string
	// GRPCTLSPort, if set, reports the ports as Consul 1.14 does, with this one for TLS.
	GRPCTLSPort int
	// JWKS, if set, returns the keys that a login's token is verified with. Otherwise any token's claims are believed.
	JWKS func() ([]byte, error)
}

// NewerConsul is a proxy in front of a real Consul that imitates what that is too old
// for: its version, the list of Envoy versions, logins with a JWT, and the config entries of ingress
// and terminating gateways, which the proxy stores itself. All else passes through.
type NewerConsul struct {
	// Addr is host:port, for plain HTTP.
	Addr string

	options  NewerConsulOptions
	upstream *Consul
	proxy    *httputil.ReverseProxy

	mu       sync.Mutex
	requests []ConsulRequest
	logins   []string
	entries  map[string][]byte // by KIND/NAME
}

// ConsulRequest is a request that a [NewerConsul] received.
type ConsulRequest struct {
	Method, Path, Query, Body string
	Header                    http.Header
}

// StartNewerConsul serves on a loopback port, in front of a Consul without TLS.
func StartNewerConsul(t testing.TB, upstream *Consul, options NewerConsulOptions) *NewerConsul {
	t.Helper()
	options.Version = cmp.Or(options.Version, "1.13.9")
	if options.Envoy == nil {
		options.Envoy = []string{"1.23.8", "1.22.11", "1.21.6", "1.20.7"}
	}
	n := &NewerConsul{options: options, upstream: upstream, entries: map[string][]byte{}}
	transport := &http.Transport{}
	n.proxy = &httputil.ReverseProxy{
		Rewrite:        func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "http", Host: upstream.Addr}) },
		Transport:      transport,
		ModifyResponse: n.reportNewer,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			http.Error(w, err.Error(), http.StatusBadGateway)
		},
	}
	server := httptest.NewServer(http.HandlerFunc(n.serve))
	t.Cleanup(func() {
		server.CloseClientConnections() // blocking queries
		server.Close()
		transport.CloseIdleConnections()
	})
	n.Addr = server.Listener.Addr().String()
	return n
}

// Requests returns, in order, those so far whose "METHOD PATH" starts with prefix.
func (n *NewerConsul) Requests(prefix string) []ConsulRequest {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(n.requests), func(r ConsulRequest) bool {
		return !strings.HasPrefix(r.Method+" "+r.Path, prefix)
	})
}

func (n *NewerConsul) serve(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	if answer := n.record(r, body); answer != nil {
		_, _ = w.Write(answer) // the client may have gone
		return
	}
	switch r.URL.Path {
	case "/v1/acl/login":
		n.logIn(w, body)
	case "/v1/acl/logout":
		n.logOut(w, r)
	default:
		r.Body = io.NopCloser(bytes.NewReader(body))
		r.Header.Del("Accept-Encoding")
		n.proxy.ServeHTTP(w, r)
	}
}

// record notes a request, and answers it if it is about a gateway's entry.
func (n *NewerConsul) record(r *http.Request, body []byte) (answer []byte) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.requests = append(n.requests, ConsulRequest{r.Method, r.URL.Path, r.URL.RawQuery, string(body), r.Header.Clone()})
	var entry struct{ Kind, Name string }
	if r.Method == http.MethodPut && r.URL.Path == "/v1/config" && json.Unmarshal(body, &entry) == nil &&
		(entry.Kind == "ingress-gateway" || entry.Kind == "terminating-gateway") {
		n.entries[entry.Kind+"/"+entry.Name] = body
		return []byte("true")
	}
	if key, ok := strings.CutPrefix(r.URL.Path, "/v1/config/"); ok && r.Method == http.MethodGet {
		return n.entries[key]
	}
	return nil
}

func (n *NewerConsul) reportNewer(resp *http.Response) error {
	if resp.Request.URL.Path != "/v1/agent/self" || resp.StatusCode != http.StatusOK {
		return nil
	}
	var report map[string]map[string]any
	err := json.NewDecoder(resp.Body).Decode(&report)
	resp.Body.Close()
	if err != nil {
		return err
	}
	port := report["DebugConfig"]["GRPCPort"]
	report["Config"]["Version"] = n.options.Version
	report["xDS"] = map[string]any{"SupportedProxies": map[string]any{"envoy": n.options.Envoy}, "Port": port}
	if n.options.GRPCTLSPort != 0 {
		report["xDS"]["Ports"] = map[string]any{"Plaintext": port, "TLS": n.options.GRPCTLSPort}
	}
	body, err := json.Marshal(report)
	resp.Body = io.NopCloser(bytes.NewReader(body))
	resp.Header.Set("Content-Length", strconv.Itoa(len(body)))
	return err
}
