// Package calls answers the calls that Nomad's servers make to a joined node for their users:
// logs, files, exec, restarts, signals, checks, usage, meta and collection.
//
// Servers check a caller's token before they pass a call on, but not for everything, and not
// in the same way in each version. So each call is checked here in full, as Nomad's client does.
package calls

import (
	"context"
	"io"
	"io/fs"
	"net/http"
	"runtime/debug"
	"time"

	"github.com/rs/zerolog"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/logs"
	"github.com/troupe/troupe/internal/sys/taskio"
	"github.com/troupe/troupe/internal/sys/usage"
	"github.com/troupe/troupe/internal/sys/wait"
	"github.com/troupe/troupe/internal/world/nomad/acl"
	"github.com/troupe/troupe/internal/world/nomad/rpc"
	"github.com/troupe/troupe/messages"
)

const (
	// Streams have a limit of their own, so that they cannot keep a restart out.
	maxCalls, maxStreams = 256, 1024
	// callTimeout is for the arrival of a request, and again for the answer to a call that is no stream.
	callTimeout = time.Minute
	// stallTimeout ends a stream whose reader takes nothing. It leaves time to read a page in a pager.
	stallTimeout = 10 * time.Minute
)

// Node is what the calls need of the node. Package troupe documents the methods that it has too.
type Node interface {
	Info() messages.Node
	SetMeta(ctx context.Context, set map[string]string, unset ...string) error
	HostUsage(context.Context) (usage.Host, error)

	// Find returns false for an allocation that the node does not have.
	Find(messages.AllocID) (Alloc, bool)
	// Finished lists the allocations that have ended.
	Finished() []messages.AllocID
	// Collect removes allocations that have ended, and returns once they and their files are gone.
	Collect(context.Context, ...messages.AllocID) error
	// RestartTasks restarts one task or, without its name, those that run or all.
	RestartTasks(ctx context.Context, task messages.TaskRef, all bool) error
	Signal(ctx context.Context, task messages.TaskRef, signal string) error
	CheckOutput(alloc messages.AllocID, probe string) string
	Usage(context.Context, messages.AllocID) (usage.Alloc, error)

	Files(context.Context, messages.AllocID) (fs.FS, error)
	ReadFile(ctx context.Context, id messages.AllocID, name string, options logs.FileOptions) (io.ReadCloser, error)
	ReadLogs(context.Context, messages.TaskRef, LogOptions) (io.ReadCloser, error)
	Exec(context.Context, messages.TaskRef, driver.Command) (int, error)
	ActionCommand(ctx context.Context, task messages.TaskRef, name string) ([]string, error)
}

// Alloc is the state of an allocation.
type Alloc struct {
	messages.AllocStatus
	Tasks    []messages.TaskStatus
	Services messages.ServicesStatus
}

// LogOptions are some of those of package troupe.
type LogOptions struct {
	Stderr   bool
	Offset   int64
	FromEnd  bool
	Follow   bool
	Skipped  func(files int)
	Position func(file string, offset int64)
}

// Config is what a Server needs.
type Config struct {
	Node Node
	// Rights finds what a caller may do.
	Rights func(context.Context, acl.Token) (acl.Rights, error)
	Log    zerolog.Logger
}

// Server is safe for concurrent use.
type Server struct {
	Config
	calls, streams chan struct{} // hold one token for each that is open
}

// New returns a server for all of a node's connections.
func New(config Config) *Server {
	return &Server{Config: config, calls: make(chan struct{}, maxCalls), streams: make(chan struct{}, maxStreams)}
}

// handler decodes the argument of a call, and serves it.
type handler func(*call, rpc.Raw) (result any, err error)

var methods = map[string]handler{
	"Allocations.Checks":            method(listChecks),
	"Allocations.GarbageCollect":    method(collect),
	"Allocations.GarbageCollectAll": method(collectAll),
	"Allocations.Restart":           method(restart),
	"Allocations.Signal":            method(signal),
	"Allocations.Stats":             method(allocStats),
	"ClientStats.Stats":             method(hostStats),
	"FileSystem.List":               method(listFiles),
	"FileSystem.Stat":               method(statFile),
	"NodeMeta.Apply":                method(applyMeta),
	"NodeMeta.Read":                 method(readMeta),
}

var streamingMethods = map[string]handler{
	"Allocations.Exec":  streaming(execInTask),
	"FileSystem.Logs":   streaming(streamLogs),
	"FileSystem.Stream": streaming(streamFile),
}

// method makes the handler of a call that has one answer.
func method[Request, Result any](handle func(*call, Request) (Result, error)) handler {
	return func(c *call, argument rpc.Raw) (any, error) {
		var request Request
		if err := rpc.Unmarshal(argument, &request); err != nil {
			return nil, notUnderstood(err)
		}
		c.watchCaller()
		var cancel context.CancelFunc
		c.ctx, cancel = context.WithTimeout(c.ctx, callTimeout)
		defer cancel()
		return handle(c, request)
	}
}

// streaming makes the handler of one that sends its own pieces. It must read from its caller, or call watchCaller.
func streaming[Request any](handle func(*call, Request) error) handler {
	return func(c *call, argument rpc.Raw) (any, error) {
		var request Request
		if err := rpc.Unmarshal(argument, &request); err != nil {
			return nil, notUnderstood(err)
		}
		return nil, handle(c, request)
	}
}

func notUnderstood(err error) error {
	return taskio.Errorf(http.StatusBadRequest, "the request is not understood: %v", err)
}

// Serve answers one stream that a server has opened, and from which nothing has been read. The end of ctx ends it.
func (s *Server) Serve(ctx context.Context, stream *rpc.Stream) {
	c := newCall(ctx, s, stream.Conn)
	defer c.end()
	_ = s.recoverPanic(func() error { // An error here is one of the connection, so nobody can be told.
		switch mode, err := c.stream.Mode(); {
		case err == nil && mode == rpc.ModeCall:
			return c.answer()
		case err == nil && mode == rpc.ModeStreaming:
			return c.answerStreaming()
		default:
			return err
		}
	})
}

func (c *call) answer() error {
	var header rpc.Header
	if err := c.receive(&header); err != nil {
		return err
	}
	result, err := c.dispatch(header.ServiceMethod, methods, c.calls)
	if err != nil {
		header.Error, result = err.Error(), none{}
	}
	return c.send(header, result)
}

func (c *call) answerStreaming() error {
	var header struct{ Method string }
	if err := c.receive(&header); err != nil {
		return err
	}
	// Every method is accepted at first, because a server may hide a refusal that has no status from its user.
	if err := c.send(struct{ Error string }{}); err != nil {
		return err
	}
	if _, err := c.dispatch(header.Method, streamingMethods, c.streams); err != nil {
		return c.send(piece{Error: &streamError{err.Error(), taskio.Status(err)}})
	}
	return nil
}

// dispatch reads a call's argument and runs its handler, which counts among those that are open.
func (c *call) dispatch(method string, handlers map[string]handler, open chan struct{}) (result any, err error) {
	var argument rpc.Raw
	switch err := c.receive(&argument); {
	case err != nil:
		return nil, notUnderstood(err)
	case handlers[method] == nil:
		return nil, taskio.Errorf(http.StatusNotImplemented, "this node runs Troupe, which does not have the call %.60q", method)
	case !wait.Offer(open, struct{}{}):
		return nil, taskio.Errorf(http.StatusTooManyRequests, "the node has its limit of %d such calls open; close some, and try again", cap(open))
	}
	defer func() { <-open }()
	c.setDeadline(c.conn.SetReadDeadline, time.Time{})
	err = c.recoverPanic(func() (err error) {
		result, err = handlers[method](c, argument)
		return err
	})
	return result, err
}

// recoverPanic turns a panic of work into an error. Every goroutine of a call runs under it.
func (s *Server) recoverPanic(work func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			s.Log.Error().Bytes("stack", debug.Stack()).Msgf("a call from a Nomad server panicked: %v", cause)
			err = taskio.Errorf(http.StatusInternalServerError, "this call hit a bug in Troupe, which the log of the node's agent describes")
		}
	}()
	return work()
}
