// Package api is the agent's HTTP API: Nomad's, as far as its CLI needs it, and a few
// routes of Troupe's own. It keeps no state of jobs, and uses only [troupe.Node].
//
// To add a route:
//
//  1. Write a handler, func(*call) error, in the file for its subject; troupe.go has Troupe's
//     own routes. Read parameters with the methods in request.go, call c.node,
//     and return c.respond(value) or an error. With c.ctx, the node shows only what the caller
//     may see. What the server itself keeps, the handler filters with c.inNamespace.
//  2. Add a line to the table in routes.go, above any route whose * would match it too.
//     needs(access.Read, handler) says who may call a method.
//     with(pathJob, handler) looks up the job of the path first, with(body, handler) decodes
//     the body, withBoth does two such things, and index makes GET a blocking query.
//     A path that the CLI calls too is a constant in types.go.
//  3. List it in docs/http.md, which a test checks, and run go test ./e2e/release -update.
package api

import (
	"cmp"
	"fmt"
	"net/http"
	"runtime/debug"
	"sync/atomic"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/rs/zerolog"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/access"
)

// Options configure the API. The zero value works.
type Options struct {
	// Version is Troupe's version.
	Version string
	// Logger gets the panics of handlers, and what tokens do.
	Logger zerolog.Logger
	// MaxStreams is the most blocking queries, reads of logs and files, event streams
	// and exec sessions that are open at once. The default is 1,024.
	MaxStreams int
	// Issuer is the iss claim of the node's identities. Without it, there is no OpenID discovery.
	Issuer string
	// Tokens are those that the routes for tokens manage. The caller checks them; see [access.Tokens.Require].
	Tokens *access.Tokens
	// NewLink makes a one-time link to the web page. Without it, there is no such page.
	NewLink func(r *http.Request, scope string) Link
}

// New returns the API of a node. A request is that of the caller in its context; see [access.With].
// Use one for all listeners. Streams end when their request's context does, or the node closes.
func New(node *troupe.Node, options Options) http.Handler {
	options.MaxStreams = cmp.Or(options.MaxStreams, 1024)
	return &server{node: node, options: options, routes: routes(), streams: make(chan struct{}, options.MaxStreams)}
}

type server struct {
	node    *troupe.Node
	options Options
	routes  []route

	evals    evaluations
	services tracker[nomad.ServiceRegistration]
	nodes    tracker[nomad.Node]
	streams  chan struct{} // holds one token for each open stream
	panics   atomic.Uint64
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := &call{server: s, w: w, r: r, ctx: r.Context(), caller: access.From(r.Context()), query: r.URL.Query(), before: s.node.Index()}
	defer c.releaseStream()
	w.Header().Set("X-Content-Type-Options", "nosniff")
	switch err := s.recoverPanic(r, c.serve); {
	case err == nil:
	case !c.started && access.Ended(c.ctx) != nil:
		w.Header().Set("WWW-Authenticate", "Bearer")
		http.Error(w, access.Ended(c.ctx).Error(), http.StatusForbidden)
	case !c.started:
		http.Error(w, err.Error(), statusOf(err))
	case c.ctx.Err() == nil:
		// The status has been sent. Break the connection, so that the client does not
		// take a partial response for a complete one.
		s.options.Logger.Debug().Err(err).Str("path", r.URL.Path).Msg("a response was cut short")
		panic(http.ErrAbortHandler)
	}
}

// recoverPanic turns a panic of work into an error. Every goroutine of a request runs under it.
func (s *server) recoverPanic(r *http.Request, work func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			s.panics.Add(1)
			s.options.Logger.Error().Str("path", r.URL.Path).Bytes("stack", debug.Stack()).Msgf("a request handler panicked: %v", cause)
			err = fmt.Errorf("this request hit a bug in Troupe, which the agent's log describes: %v", cause)
		}
	}()
	return work()
}
