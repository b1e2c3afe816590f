package agent

import (
	"errors"
	"io"
	"io/fs"
	"net/http"
	"strings"
	"time"

	"github.com/troupe/troupe"
)

// stallTimeout is how long another node may leave a part of a snapshot unread.
const stallTimeout = time.Minute

// withPeers adds, to the TCP address of a joined node, what the rest of its cluster expects there.
func (a *Agent) withPeers(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, ofAlloc := strings.CutPrefix(r.URL.Path, "/v1/client/allocation/")
		id, isSnapshot := strings.CutSuffix(id, "/snapshot")
		switch _, unknown := a.tokens.Identify(r); {
		case ofAlloc && isSnapshot && r.Method == http.MethodGet:
			a.serveSnapshot(w, r, troupe.AllocID(id))
		case strings.HasPrefix(r.URL.Path, "/v1/client/") && unknown != nil:
			// Nomad's command and UI try a node's address first, with a token of the cluster's. They
			// turn to a server, which checks that token, only if the connection breaks.
			panic(http.ErrAbortHandler)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func (a *Agent) serveSnapshot(w http.ResponseWriter, r *http.Request, id troupe.AllocID) {
	w.Header().Set("Connection", "close")
	snapshot, err := a.Node.Snapshot(r.Context(), id, r.Header.Get("X-Nomad-Token"))
	switch {
	case errors.Is(err, fs.ErrPermission):
		http.Error(w, "Permission denied: "+err.Error(), http.StatusForbidden)
		return
	case errors.Is(err, troupe.ErrNotFound):
		http.Error(w, err.Error(), http.StatusNotFound)
		return
	case err != nil:
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	defer snapshot.Close()
	trust(r)
	w.Header().Set("Content-Type", "application/x-tar")
	for err == nil {
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(stallTimeout))
		_, err = io.CopyN(w, snapshot, 256<<10)
	}
	if err != io.EOF { //nolint:errorlint // A wrapped one is a file that has shrunk.
		a.log.Warn().Err(err).Str("alloc", id.Short()).Msg("cannot send sticky data to another node")
		_ = http.NewResponseController(w).Flush() // The archive may end with the reason.
		panic(http.ErrAbortHandler)
	}
}
