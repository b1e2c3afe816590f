package agent

import (
	"crypto/tls"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/agent/access"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/agent/config"
	"github.com/troupe/troupe/internal/agent/ui"
	"github.com/troupe/troupe/internal/agent/ui/login"
	"github.com/troupe/troupe/internal/version"
	"github.com/troupe/troupe/messages"
)

func (a *Agent) newGate(dataDir string) *login.Gate {
	return login.New(login.Options{
		Tokens:  a.tokens,
		File:    filepath.Join(dataDir, sessionsName),
		Private: trusting(ui.New(a.Node, ui.Options{Version: version.String()})),
		Public:  ui.Public(),
		Logger:  a.log,
	})
}

// withPage adds the web page to a listener. It needs a login on the socket too, since [Forward] lets any local user reach that.
func (a *Agent) withPage(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if login.Owns(r) {
			a.gate.ServeHTTP(w, r)
		} else {
			next.ServeHTTP(w, r)
		}
	})
}

// newLink answers a request that the API has let in. The link has its caller's rights.
func (a *Agent) newLink(r *http.Request, scope string, config config.HTTP) api.Link {
	code, expires := a.gate.NewLink(access.From(r.Context()), scope)
	return api.Link{Code: code, Expires: messages.Time(expires.UnixNano()), Origin: origin(a.URL, config, a.Node.Info().Address)}
}

// origin returns the listener's URL with a host that a browser can reach, and that the certificate is for.
func origin(listener string, config config.HTTP, nodeAddress string) string {
	u, err := url.Parse(listener)
	if listener == "" || err != nil {
		return ""
	}
	host := u.Hostname()
	if net.ParseIP(host).IsUnspecified() {
		host = nodeAddress
	}
	if pair, err := tls.LoadX509KeyPair(config.CertFile, config.KeyFile); err == nil && pair.Leaf != nil && pair.Leaf.VerifyHostname(host) != nil {
		// A name below .nomad stands for a role in a cluster, and does not resolve.
		usable := func(name string) bool { return !strings.HasPrefix(name, "*") && !strings.HasSuffix(name, ".nomad") }
		if i := slices.IndexFunc(pair.Leaf.DNSNames, usable); i >= 0 {
			host = pair.Leaf.DNSNames[i]
		}
	}
	return u.Scheme + "://" + net.JoinHostPort(host, u.Port())
}
