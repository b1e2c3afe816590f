// Package api is the agent's HTTP API: Nomad's, as far as its CLI needs it, and a
// few routes of Troupe's own. It keeps no state of jobs, and asks the node for all.
package api

import (
	"cmp"
	"fmt"
	"net/http"
	"runtime/debug"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/troupe/troupe"
)

// Options configure the API. The zero value works.
type Options struct {
	// Version is Troupe's version.
	Version string
	// Logger gets the bugs that handlers recover from.
	Logger zerolog.Logger
	// MaxStreams is the most blocking queries, reads of logs and files, event streams
	// and exec sessions that are open at once. The default is 1,024.
	MaxStreams int
}

// New returns the API of a node, open to whoever can reach it. Use one for all
// listeners. Streams end when their request's context does, or the node closes.
func New(node *troupe.Node, options Options) http.Handler {
	options.MaxStreams = cmp.Or(options.MaxStreams, 1024)
	return &server{node: node, options: options, routes: routes(), streams: make(chan struct{}, options.MaxStreams)}
}

type server struct {
	node    *troupe.Node
	options Options
	routes  []route

	evals   evaluations
	streams chan struct{} // holds one token for each open stream
	panics  atomic.Uint64
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := &call{server: s, w: w, r: r, ctx: r.Context(), query: r.URL.Query()}
	defer c.endStream()
	w.Header().Set("X-Content-Type-Options", "nosniff")
	switch err := s.guard(r, c.serve); {
	case err == nil:
	case !c.begun:
		http.Error(w, err.Error(), statusOf(err))
	case c.ctx.Err() == nil:
		// The status has gone out. A broken connection keeps the client from taking a part for the whole.
		s.options.Logger.Debug().Err(err).Str("path", r.URL.Path).Msg("an answer was cut short")
		panic(http.ErrAbortHandler)
	}
}

// guard turns a panic of work into an error. Every goroutine of a request runs under it.
func (s *server) guard(r *http.Request, work func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			s.panics.Add(1)
			s.options.Logger.Error().Str("path", r.URL.Path).Bytes("stack", debug.Stack()).Msgf("a request met a bug: %v", cause)
			err = fmt.Errorf("this request met a bug in Troupe, which the agent's log describes: %v", cause)
		}
	}()
	return work()
}
