// Package nomad is the part of the live world that talks to Nomad's servers, for a joined node.
// It has one connection, and makes one call for each effect.
package nomad

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/hashicorp/yamux"
	"github.com/rs/zerolog"

	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/state/specs"
	"github.com/troupe/troupe/internal/sys/linklocal"
	"github.com/troupe/troupe/internal/sys/wait"
	"github.com/troupe/troupe/internal/world/nomad/calls"
	"github.com/troupe/troupe/internal/world/nomad/rpc"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

const (
	// contactTimeout leaves time to try another server within the grace of a heartbeat.
	contactTimeout = 4 * time.Second
	callTimeout    = 30 * time.Second
	// watchTime is how long a server holds a query that has no news. It adds up to a sixteenth.
	watchTime = 2 * time.Minute
)

// Node is what the link needs of the node that it serves.
type Node interface {
	calls.Node
	// Admit compiles one group of a job. A job that the node cannot run is no error.
	Admit(ctx context.Context, job *api.Job, group string) (Admitted, error)
}

// Admitted is a compiled job, and what is stored with it.
type Admitted struct {
	Spec        *messages.Job
	Refusal     string
	Source      []byte
	Credentials map[messages.Secret]string
}

// Config is what a World needs.
type Config struct {
	Settings
	// Node is the node as it was at the start.
	Node    messages.Node
	Version string // Troupe's
	// CredentialsFile keeps what the node proves itself with. It is made if it is missing.
	CredentialsFile string
	Secrets         *secret.Store
	Specs           *specs.Store
	LinkLocal       linklocal.Guard // for the addresses of other nodes
	Log             zerolog.Logger
}

// World carries out the effects of the cluster actor. It is safe for concurrent use.
type World struct {
	config      Config
	credentials *credentials

	node     Node
	calls    *calls.Server
	attached chan struct{} // closed once node is set
	closing  sync.WaitGroup

	started   time.Time
	connected chan struct{} // closed with the first connection

	mu   sync.Mutex
	conn *rpc.Conn
	// signed has the default identities of the allocations that have been fetched, by task.
	signed map[messages.AllocID]map[string]WorkloadToken
	staged map[messages.AllocID]stagedAlloc
}

// New checks the files that the settings name, and contacts nothing.
func New(config Config) (_ *World, err error) {
	w := &World{config: config, attached: make(chan struct{}), staged: map[messages.AllocID]stagedAlloc{}}
	w.started, w.connected, w.signed = time.Now(), make(chan struct{}), map[messages.AllocID]map[string]WorkloadToken{}
	if _, err := w.serverTLS(); err != nil {
		return nil, err
	}
	if config.IntroToken != "" {
		config.Secrets.Seal(config.IntroToken)
	}
	w.credentials, err = openCredentials(config.CredentialsFile, config.Secrets)
	return w, err
}

// Attach is called once. No connection is made before.
func (w *World) Attach(node Node) {
	w.node = node
	w.calls = w.newCalls()
	close(w.attached)
}

// Close ends the connection, and waits for the servers' calls to return.
func (w *World) Close() {
	w.replace(nil)
	w.closing.Wait()
}

// Handle makes one attempt at an effect, and returns false if it is not one of the cluster's.
func (w *World) Handle(ctx context.Context, eff effect.Effect, _ func(effect.Progress)) (effect.Result, bool) {
	switch e := eff.(type) {
	case effect.Connect:
		return effect.Done{Fault: w.Fault(w.connect(ctx, e.Server))}, true
	case effect.RegisterNode:
		return w.register(ctx, e), true
	case effect.Heartbeat:
		return w.heartbeat(ctx), true
	case effect.WatchAllocs:
		return w.watchAllocs(ctx, e), true
	case effect.FetchAllocs:
		return w.fetchAllocs(ctx, e), true
	case effect.WatchRemoteAlloc:
		return w.watchRemoteAlloc(ctx, e), true
	case effect.UpdateAllocs:
		return w.updateAllocs(ctx, e), true
	case effect.MigrateData:
		return effect.Done{Fault: w.migrateData(ctx, e)}, true
	case effect.FindRemoteInstances:
		return w.findInstances(ctx, e), true
	case effect.SyncServices:
		return effect.Done{Fault: w.Fault(w.syncServices(ctx, e))}, true
	}
	return nil, false
}

func (w *World) serverTLS() (*tls.Config, error) {
	return w.config.TLS(cmp.Or(w.config.ServerName, "server."+w.config.Node.Region+".nomad"))
}

func (w *World) connect(ctx context.Context, server string) error {
	w.replace(nil)
	secure, err := w.serverTLS()
	if err = cmp.Or(err, wait.For(ctx, w.attached)); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, contactTimeout)
	defer cancel()
	conn, err := rpc.Dial(ctx, server, secure, w.calls.Serve)
	if err == nil {
		w.replace(conn)
	}
	return err
}

func (w *World) replace(conn *rpc.Conn) {
	w.mu.Lock()
	old := w.conn
	if w.conn = conn; conn != nil && !wait.Closed(w.connected) {
		close(w.connected)
	}
	w.mu.Unlock()
	if old != nil {
		old.Close()
		w.closing.Go(old.Wait)
	}
}

var errNotConnected = errors.New("no Nomad server is connected")

// call makes one call on the present connection, within a time. The result is a pointer.
func (w *World) call(ctx context.Context, timeout time.Duration, method string, argument, result any) error {
	w.mu.Lock()
	conn := w.conn
	w.mu.Unlock()
	if conn == nil {
		return errNotConnected
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return conn.Call(ctx, method, argument, result)
}

// refusals sorts the servers' errors, which are only texts.
var refusals = []struct {
	text string
	kind effect.FaultKind
}{
	{"No cluster leader", effect.Unreachable},
	{"Not ready to serve consistent reads", effect.Unreachable},
	{"leadership", effect.Unreachable},
	{"not the leader", effect.Unreachable},
	{"failed to get conn", effect.Unreachable},
	{"Permission denied", effect.Denied},
	{"ACL token not found", effect.Denied},
	{"secret ID does not match", effect.Denied},
	{"token is expired", effect.Denied},
	{"node not found", effect.NotFound},
	{"registration not found", effect.NotFound},
	// A server's own connection to the leader has broken.
	{"EOF", effect.Unreachable},
	{"stream closed", effect.Unreachable},
	{"session shutdown", effect.Unreachable},
	{"connection reset", effect.Unreachable},
	{"broken pipe", effect.Unreachable},
}

// Fault describes the error of a call, without addresses that would give the same failure a new text each time.
func (w *World) Fault(err error) effect.Fault {
	if err == nil {
		return effect.Fault{}
	}
	if refusal, ok := errors.AsType[rpc.Error](err); ok {
		text := w.config.Secrets.Redact(strings.ReplaceAll(string(refusal), "rpc error: ", ""))
		for _, r := range refusals {
			if strings.Contains(text, r.text) {
				return effect.Fault{Kind: r.kind, Text: text}
			}
		}
		return effect.Fault{Kind: effect.Failed, Text: text}
	}
	switch err = withoutAddresses(err); {
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, os.ErrDeadlineExceeded):
		err = errors.New("it did not answer in time")
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE), errors.Is(err, yamux.ErrSessionShutdown), errors.Is(err, yamux.ErrStreamClosed):
		err = errors.New("it closed the connection; if it always does, check that this is its RPC port, and that the node's TLS settings match its own")
	}
	return effect.Faultf(effect.Unreachable, "%s", err)
}
