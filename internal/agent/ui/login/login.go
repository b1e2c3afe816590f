// Package login decides who may see the web page.
//
// A browser trades a token of the API, or a one-time link, for a session. Its script sends that in a
// header. There is no cookie, because a cookie would also go to the tasks on the host's other ports.
// So a browser adds no credential by itself, and a page of another origin has none to use.
package login

import (
	"cmp"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/troupe/troupe/internal/agent/access"
	"github.com/troupe/troupe/internal/sys/taskio"
)

// Prefix starts the path of every page.
const Prefix = "/ui/"

const (
	// HeaderSession holds a session's secret.
	HeaderSession = "X-Troupe-Session"
	// HeaderLink holds the code of a one-time link.
	HeaderLink = "X-Troupe-Link"
	// HeaderScope holds a secret that a forwarder adds to every request. A link or a session is good only
	// with the scope that it was made with, so it is worth nothing to whoever takes that forwarder's port later.
	HeaderScope = "X-Troupe-Scope"
)

const (
	sessionLife, maxSessions = 24 * time.Hour, 256
	linkLife, maxLinks       = 5 * time.Minute, 64
	// bodyTimeout is how long a client that has not logged in may take over a body, which nobody needs.
	bodyTimeout = 5 * time.Second
)

// Options configure a [Gate].
type Options struct {
	// Tokens are the API's. All sessions end when the agent's own token changes.
	Tokens *access.Tokens
	// File keeps the sessions for the next agent. It is read when the first is needed.
	File string
	// Private serves those who have logged in, and Public the others.
	Private, Public http.Handler
	// Logger gets each login and action.
	Logger zerolog.Logger
}

// Gate serves the paths for which [Owns] is true. A request with a session gets a status of 2xx only if it has logged in.
type Gate struct {
	options         Options
	origins         http.CrossOriginProtection
	links, sessions grants
}

// New returns a gate. Use one for all listeners.
func New(options Options) *Gate {
	return &Gate{
		options:  options,
		links:    grants{key: options.Tokens.Key(), life: linkLife, max: maxLinks},
		sessions: grants{key: options.Tokens.Key(), life: sessionLife, max: maxSessions, file: options.File},
	}
}

// Owns reports whether a request is for the web page. No other may reach a gate, and none of these the API.
func Owns(r *http.Request) bool {
	return r.URL.Path == "/" || strings.HasPrefix(r.URL.Path+"/", Prefix)
}

// NewLink returns a code that logs in once, and the time at which it expires.
func (g *Gate) NewLink(who access.Caller, scope string) (code string, expires time.Time) {
	return g.links.issue(who.ID, scope), time.Now().Add(linkLife)
}

func (g *Gate) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	isPost, anonymous := r.Method == http.MethodPost, r.Header.Get(HeaderSession) == "" && taskio.Token(r) == ""
	switch {
	case !strings.HasPrefix(r.URL.Path, Prefix):
		http.Redirect(closing(w), r, Prefix, http.StatusFound)
	case anonymous && (r.Method == http.MethodGet || r.Method == http.MethodHead):
		g.options.Public.ServeHTTP(closing(w), r)
	case g.crossOrigin(r):
		http.Error(closing(w), "A page of another site may not use this one.", http.StatusForbidden)
	case isPost && r.URL.Path == Prefix+"login":
		g.logIn(closing(w), r)
	default:
		who, problem := g.identify(r)
		if problem != "" {
			refuse(closing(w), problem)
			return
		}
		if isPost {
			g.logEntry(r, who).Str("path", r.URL.RequestURI()).Msg("the web page has asked for an action")
		}
		if isPost && r.URL.Path == Prefix+"logout" {
			g.logOut(w, r)
			return
		}
		g.options.Tokens.Serve(who, g.options.Private, w, r)
	}
}

// crossOrigin judges every method as a POST, since reading needs a login too.
func (g *Gate) crossOrigin(r *http.Request) bool {
	return g.origins.Check(&http.Request{Method: http.MethodPost, Host: r.Host, URL: r.URL, Header: r.Header}) != nil
}

// identify returns who has sent a request, or else a sentence for the user.
func (g *Gate) identify(r *http.Request) (who access.Caller, problem string) {
	secret := r.Header.Get(HeaderSession)
	if secret == "" {
		return g.byToken(r)
	}
	return g.byID(g.sessions.find(secret, r.Header.Get(HeaderScope)), "The session has ended. Log in again.")
}

// byID is asked at each request, so a session has the rights of its token, and ends with that.
func (g *Gate) byID(id, otherwise string) (who access.Caller, problem string) {
	who, err := g.options.Tokens.ByID(id)
	if err != nil {
		return who, otherwise
	}
	return who, ""
}

func (g *Gate) byToken(r *http.Request) (who access.Caller, problem string) {
	switch who, err := g.options.Tokens.Identify(r); {
	case taskio.Token(r) == "":
		return who, "Log in first."
	case err != nil && g.options.Tokens.Key() == "" && len(g.options.Tokens.List()) == 0:
		return who, `This agent has no token. Run "runtime ui" for a link that logs you in.`
	case err != nil:
		return who, `That is not a token of this agent, or it has ended. Run "runtime ui" for a link that logs you in.`
	case !who.May(access.Read):
		return who, who.Check(access.Read).Error() + "."
	default:
		return who, ""
	}
}

// logIn takes no session, which could otherwise renew itself for ever.
func (g *Gate) logIn(w http.ResponseWriter, r *http.Request) {
	scope := r.Header.Get(HeaderScope)
	who, problem := g.byToken(r)
	if _, byLink := r.Header[HeaderLink]; byLink {
		who, problem = g.byID(g.links.take(r.Header.Get(HeaderLink), scope), `This link has been used, or has expired. Run "runtime ui" for another.`)
	}
	if problem != "" {
		refuse(w, problem)
		return
	}
	secret := g.sessions.issue(who.ID, scope)
	// A full disk is when the page is needed, so it must not keep anybody out.
	if err := g.sessions.save(); err != nil {
		g.options.Logger.Warn().Err(err).Msg("cannot save the web page's sessions, so they end with this agent")
	}
	g.logEntry(r, who).Msg("a browser has logged in to the web page")
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = io.WriteString(w, secret)
}

func (g *Gate) logOut(w http.ResponseWriter, r *http.Request) {
	g.sessions.take(r.Header.Get(HeaderSession), r.Header.Get(HeaderScope))
	if g.sessions.save() == nil {
		return
	}
	if err := g.sessions.unsave(); err != nil {
		http.Error(w, "The session has ended, but the next agent may accept it again: "+err.Error(), http.StatusInternalServerError)
	}
}

func (g *Gate) logEntry(r *http.Request, who access.Caller) *zerolog.Event {
	return g.options.Logger.Info().Str("who", cmp.Or(who.Name, who.ID)).Str("client", r.RemoteAddr)
}

// closing ends the connection after this response, so that a client which has not logged in cannot keep one.
func closing(w http.ResponseWriter) http.ResponseWriter {
	w.Header().Set("Connection", "close")
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(bodyTimeout)) // This fails only for a writer with no connection.
	return w
}

func refuse(w http.ResponseWriter, sentence string) {
	w.Header().Set("WWW-Authenticate", "Bearer")
	http.Error(w, sentence, http.StatusUnauthorized)
}
