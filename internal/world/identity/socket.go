package identity

import (
	"io"
	"io/fs"
	"log"
	"net"
	"net/http"
	"time"

	"golang.org/x/net/netutil"

	"github.com/troupe/troupe/internal/sys/sock"
	"github.com/troupe/troupe/internal/sys/taskio"
	"github.com/troupe/troupe/messages"
)

// TokenHeader carries the token of each request to the API.
const TokenHeader = "X-Nomad-Token"

// Limits of one task's socket.
const (
	maxConnections = 64
	maxRequest     = 1 << 20
	readTimeout    = 30 * time.Second
)

type socket struct {
	listener net.Listener
	server   *http.Server
}

// close closes the listener itself, as the server may not have begun to use it. An open one keeps secrets/ mounted.
func (s *socket) close() {
	s.listener.Close()
	s.server.Close()
}

// listen opens a task's socket, unless it listens and still has its file.
func (w *World) listen(task messages.TaskRef) error {
	if w.config.API == nil {
		return nil
	}
	dir := w.config.Dir.Task(task)
	w.mu.Lock()
	old := w.sockets[task]
	w.mu.Unlock()
	if old != nil {
		if info, err := dir.Stat("secrets/" + messages.TaskAPISocket); err == nil && info.Mode().Type() == fs.ModeSocket {
			return nil
		}
		old.close()
	}
	owner, err := dir.Owner()
	if err != nil {
		return err
	}
	secrets, err := dir.MakeDir("secrets", owner)
	if err != nil {
		return err
	}
	defer secrets.Close()
	listener, err := sock.ListenIn(secrets, messages.TaskAPISocket, 0o666) // The directory keeps other users out.
	if err != nil {
		return err
	}
	s := &socket{netutil.LimitListener(listener, maxConnections), &http.Server{
		Handler:           http.MaxBytesHandler(http.HandlerFunc(w.serveTask), maxRequest),
		ReadHeaderTimeout: readTimeout, IdleTimeout: readTimeout, MaxHeaderBytes: 2 * maxToken, ErrorLog: log.New(io.Discard, "", 0),
	}}
	go s.server.Serve(s.listener) //nolint:errcheck // It returns only once the socket is closed.
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sockets[task] = s
	return nil
}

// serveTask passes a request on with the caller's own token. The node never lends one.
func (w *World) serveTask(out http.ResponseWriter, r *http.Request) {
	token := taskio.Token(r)
	if token == "" {
		http.Error(out, "the task API needs a token; send the task's identity in the header "+TokenHeader, http.StatusUnauthorized)
		return
	}
	r.Header.Del("Authorization")
	r.Header.Set(TokenHeader, token)
	w.config.API.ServeHTTP(out, r)
}
