// Package api is the agent's HTTP API: Nomad's, as far as its CLI needs it, and a
// few routes of Troupe's own. It keeps no state of jobs, and asks the node for all.
package api

import (
	"net/http"

	"github.com/rs/zerolog"

	"github.com/troupe/troupe"
)

// Options configure the API. The zero value works.
type Options struct {
	// Version is Troupe's version.
	Version string
	// Logger gets the bugs that handlers recover from.
	Logger zerolog.Logger
	// MaxStreams is the most blocking queries, followed logs and files, event streams
	// and exec sessions that are open at once. The default is 1,024.
	MaxStreams int
}

// New returns the API of a node, open to whoever can reach it. Use one for all
// listeners. Streams end when their request's context does, or the node closes.
func New(node *troupe.Node, options Options) http.Handler { return http.NotFoundHandler() }
