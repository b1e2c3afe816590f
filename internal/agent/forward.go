package agent

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"time"

	"github.com/rs/zerolog"

	"github.com/troupe/troupe/internal/agent/ui/login"
)

// Forward serves an agent's web page on a loopback port until ctx ends. Every local user can reach that
// port, and the agent's socket asks for no token, so it passes on only what the agent's gate will judge.
//
// The transport must add no credential. scope is a secret of this call; see [login.HeaderScope].
func Forward(ctx context.Context, listener *net.TCPListener, agent *url.URL, transport http.RoundTripper, scope string) error {
	proxy := &httputil.ReverseProxy{
		Transport: transport,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host = agent.Scheme, agent.Host // The Host header stays, for the check of the origin.
			r.Out.Header.Set(login.HeaderScope, scope)
		},
		ModifyResponse: func(response *http.Response) error {
			if response.StatusCode/100 == 2 && response.Request.Header.Get(login.HeaderSession) != "" {
				trust(response.Request)
			} else {
				response.Header.Set("Connection", "close")
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) {
			turnAway(w, http.StatusBadGateway, "runtime ui cannot reach the agent")
		},
		ErrorLog: log.New(io.Discard, "", 0), // A browser breaks off requests all the time.
	}
	return serve(ctx, limit(listener), zerolog.Nop(), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case !IsLoopback((&url.URL{Host: r.Host}).Hostname()): // Another site has pointed its name at this machine.
			turnAway(w, http.StatusMisdirectedRequest, "runtime ui answers only as localhost or a loopback address")
		case !login.Owns(r):
			turnAway(w, http.StatusNotFound, "runtime ui serves only "+login.Prefix)
		default:
			proxy.ServeHTTP(w, r)
		}
	}))
}

// IsLoopback reports whether a host can only be this machine.
func IsLoopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }

func turnAway(w http.ResponseWriter, status int, text string) {
	w.Header().Set("Connection", "close")
	_ = http.NewResponseController(w).SetReadDeadline(time.Now()) // The body is not needed.
	http.Error(w, text, status)
}
