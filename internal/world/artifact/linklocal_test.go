package artifact

import (
	"context"
	"encoding/pem"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/sys/linklocal"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// fakeNetwork has the guard believe that localhost is a link-local address, and dial only 127.0.0.1.
// So a request that got past the guard would still stay on loopback.
func (r *rig) fakeNetwork() {
	r.LinkLocal = linklocal.Guard{
		Lookup: func(_ context.Context, _, host string) ([]netip.Addr, error) {
			if host == "localhost" {
				return []netip.Addr{netip.MustParseAddr("169.254.0.1")}, nil
			}
			return nil, errors.New("no such host")
		},
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			_, port, _ := net.SplitHostPort(address)
			return new(net.Dialer).DialContext(ctx, network, "127.0.0.1:"+port)
		},
	}
}

func pemOf(server *httptest.Server) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
}

func TestArtifactsReachNoLinkLocalAddress(t *testing.T) {
	r := newGitRig(t)
	r.fakeNetwork()
	r.Timeout = 20 * time.Second // A git:// request that got through would wait for ever.
	r.program("ssh", "exit 1")
	t.Setenv("no_proxy", "localhost")
	guarded, file := strings.Replace(r.url, "127.0.0.1", "localhost", 1), r.serve("/f", "x")
	r.mux.Handle("/", r.backend)
	r.mux.HandleFunc("/moved/", func(w http.ResponseWriter, req *http.Request) {
		http.Redirect(w, req, guarded+strings.TrimPrefix(req.URL.RequestURI(), "/moved"), http.StatusFound)
	})
	sources := []string{guarded + "/f", r.url + "/moved/f", "git::" + guarded + "/lib", "git::" + r.url + "/moved/lib"}
	host := strings.TrimPrefix(guarded, "http://")
	for _, r.AllowGitIdentity = range []bool{false, true} {
		for _, source := range append(sources, file+"?checksum=file:"+guarded+"/f", "git://"+host+"/lib", "git@localhost:lib") {
			r.expect(messages.Artifact{Source: source}, effect.Fatal, linklocal.Consent)
		}
	}
	for _, address := range []string{r.url + "/moved/lib", "git://" + host + "/lib", "git@localhost:lib", "ssh://" + host + "/lib"} {
		r.sh("cd app; git config -f .gitmodules submodule.lib.url " + address + "; commit")
		r.expect(messages.Artifact{Source: "git::" + r.url + "/app"}, effect.Fatal, linklocal.Consent)
	}
	r.sh("git init -q -b main outer; cd outer; git -c protocol.file.allow=always submodule -q add ../app app; commit")
	r.expect(messages.Artifact{Source: "git::" + r.url + "/outer"}, effect.Fatal, linklocal.Consent)

	r.LinkLocal.Allow = true
	for _, source := range sources {
		r.expect(messages.Artifact{Source: source}, "", "")
	}
}

func TestDownloadsUseTheAgentsProxy(t *testing.T) {
	r := newGitRig(t)
	r.fakeNetwork()
	lookup := r.LinkLocal.Lookup
	r.LinkLocal.Lookup = func(ctx context.Context, network, host string) ([]netip.Addr, error) {
		return lookup(ctx, network, strings.Replace(host, "guarded.test", "localhost", 1))
	}
	r.serve("/f", "x")
	var asked atomic.Value // the host of the latest request
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if asked.Store(req.URL.Hostname()); req.URL.Path == "/moved" {
			http.Redirect(w, req, "http://guarded.test/f", http.StatusFound)
		}
	}))
	defer proxy.Close()
	t.Setenv("HTTP_PROXY", proxy.URL)
	t.Setenv("NO_PROXY", "direct.test")
	for _, c := range []struct {
		host, path, asked, text string
		fault                   effect.FaultKind
	}{
		{host: "far.test", path: "/f", asked: "far.test"},
		{host: "direct.test", path: "/f"},
		{host: "guarded.test", path: "/f", fault: effect.Fatal, text: linklocal.Consent},
		{host: "far.test", path: "/moved", asked: "far.test", fault: effect.Fatal, text: linklocal.Consent},
	} {
		asked.Store("")
		r.expect(messages.Artifact{Source: strings.Replace(r.url, "127.0.0.1", c.host, 1) + c.path}, c.fault, c.text)
		if asked.Load() != c.asked {
			t.Errorf("for %s%s, the proxy was last asked for %q, want %q", c.host, c.path, asked.Load(), c.asked)
		}
	}
}
