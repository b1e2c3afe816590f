// Package ui is the agent's web page. It renders whole pages with html/template, from
// [troupe.Node] alone. One script fetches them with the browser's session, and keeps them current.
//
// It checks no credentials: those who have logged in go to [New], and all others to [Public].
package ui

import (
	"net/http"
	"strings"

	"github.com/troupe/troupe"
)

// Options configure the pages. The zero value works.
type Options struct {
	// Version is Troupe's version.
	Version string
}

// maxPolls is the most requests that wait for a change at once. Others are answered without a wait.
const maxPolls = 64

// New returns the pages and actions below /ui/. A request is that of the caller in its context; see [access.With].
func New(node *troupe.Node, options Options) http.Handler {
	s := &server{node: node, options: options, polls: make(chan struct{}, maxPolls)}
	return withAssets(s.serve)
}

// Public returns what needs no login: the style and the script, and for any other
// GET a page without data, in which the script logs in or loads the real one.
func Public() http.Handler {
	return withAssets(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			http.Error(w, "Log in first.", http.StatusUnauthorized)
			return
		}
		render(w, http.StatusOK, frame{}, view{})
	})
}

type server struct {
	node    *troupe.Node
	options Options
	polls   chan struct{} // holds one token for each request that waits
}

const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

// withAssets sets the headers of every answer, serves the static files, and leaves the rest to next.
func withAssets(next http.HandlerFunc) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", policy)
		header.Set("Cache-Control", "no-store")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("Cross-Origin-Opener-Policy", "same-origin")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		if name, ok := strings.CutPrefix(r.URL.Path, "/ui/static/"); ok {
			serveAsset(w, r, name)
		} else {
			next(w, r)
		}
	})
}
