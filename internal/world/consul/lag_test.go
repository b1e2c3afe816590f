package consul

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"

	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages/effect"
)

// A proxy in front of the real Consul stands in for a server that lags.
func TestATokenIsNotFoundUntilALaggingServerHasIt(t *testing.T) {
	t.Parallel()
	agent := testenv.StartConsul(t, testenv.ConsulOptions{ACL: true})
	upstream := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: agent.Addr})
	var staleReads atomic.Int64
	lagging := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.URL.Path == "/v1/acl/token/self" && request.URL.Query().Has("stale") && staleReads.Add(1) <= 3 {
			http.Error(w, noSuchToken, http.StatusForbidden)
			return
		}
		upstream.ServeHTTP(w, request)
	}))
	defer lagging.Close()

	r := newRig(t, Settings{Address: lagging.URL, Token: agent.Token})
	r.do(effect.CreateIdentity{Task: proxyTask, Service: "web"})
	for range 3 {
		r.fails(effect.CheckIdentity{Task: proxyTask}, effect.NotFound)
	}
	r.do(effect.CheckIdentity{Task: proxyTask})
	r.equal(staleReads.Load(), int64(4))
}
