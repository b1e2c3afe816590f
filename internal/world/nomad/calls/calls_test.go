package calls

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe/troupe/internal/world/nomad/acl"
	"github.com/troupe/troupe/internal/world/nomad/rpc"
	"github.com/troupe/troupe/messages"
)

// stubNode has every allocation, in the namespace "prod". Its stdout is endless, its
// stderr is silent, and whatever else gets through to it panics.
type stubNode struct{ Node }

func (stubNode) Find(id messages.AllocID) (a Alloc, ok bool) {
	a.Placement.Job.Namespace, a.State = "prod", messages.AllocComplete
	a.Tasks = []messages.TaskStatus{{Task: messages.TaskRef{Alloc: id, Name: "t"}}}
	return a, true
}

func (stubNode) ReadLogs(ctx context.Context, _ messages.TaskRef, options LogOptions) (io.ReadCloser, error) {
	if !options.Stderr {
		return io.NopCloser(rand.Reader), nil
	}
	silent, w := io.Pipe()
	context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })
	return silent, nil
}

// newServer takes a token for the rules of its one policy.
func newServer() *Server {
	return New(Config{Node: stubNode{}, Rights: func(ctx context.Context, token acl.Token) (acl.Rights, error) {
		return acl.Resolver{Call: func(_ context.Context, _ string, _, result any) error {
			rules, _ := json.Marshal(token)
			return json.Unmarshal([]byte(`{"Policies": {"p": {"Rules": `+string(rules)+`}}}`), result)
		}}.Resolve(ctx, "")
	}})
}

const writer = `namespace "prod" { policy = "write" }`

func request(token, logType string) map[string]any {
	return map[string]any{"AuthToken": token, "Namespace": "own", "AllocID": "a", "Task": "t", "LogType": logType, "Follow": true}
}

// dial makes a call as a server does, and returns the text of its first error.
func dial(ctx context.Context, s *Server, method string, argument any) (stream *rpc.Stream, refusal string) {
	ours, theirs := net.Pipe()
	go func() {
		defer theirs.Close()
		s.Serve(ctx, rpc.NewStream(theirs))
	}()
	stream = rpc.NewStream(ours)
	var header rpc.Header
	if streamingMethods[method] == nil {
		_, _ = stream.Write([]byte{rpc.ModeCall})
		go func() { _ = stream.Send(rpc.Header{ServiceMethod: method}, argument) }()
		_ = stream.Receive(&header)
		return stream, header.Error
	}
	_, _ = stream.Write([]byte{rpc.ModeStreaming})
	_ = stream.Send(struct{ Method string }{method})
	if _ = stream.Receive(&header); header.Error != "" {
		return stream, header.Error
	}
	_ = stream.Send(argument)
	var first piece
	if _ = stream.Receive(&first); first.Error != nil {
		return stream, first.Error.Message
	}
	return stream, ""
}

func TestEachCallNeedsItsRightInTheAllocationsOwnNamespace(t *testing.T) {
	needs := map[string]string{
		"Allocations.Checks": "read-job", "Allocations.Stats": "read-job", "Allocations.GarbageCollect": "submit-job gc-allocation",
		"Allocations.Restart": "alloc-lifecycle", "Allocations.Signal": "alloc-lifecycle", "Allocations.Exec": "alloc-exec",
		"FileSystem.List": "read-fs", "FileSystem.Stat": "read-fs", "FileSystem.Stream": "read-fs", "FileSystem.Logs": "read-logs read-fs",
		"ClientStats.Stats": "node:read node:write", "NodeMeta.Read": "node:read node:write",
		"NodeMeta.Apply": "node:write", "Allocations.GarbageCollectAll": "node:write",
	}
	if len(needs) != len(methods)+len(streamingMethods) {
		t.Error("a call is missing here")
	}
	s := newServer()
	for _, right := range strings.Fields("read-job submit-job gc-allocation alloc-lifecycle alloc-exec alloc-node-exec read-fs read-logs node:read node:write") {
		token := `namespace "prod" { capabilities = ["` + right + `"] }`
		if level, ok := strings.CutPrefix(right, "node:"); ok {
			token = `node { policy = "` + level + `" }`
		}
		for method, anyOf := range needs {
			stream, refusal := dial(t.Context(), s, method, request(token+` namespace "own" { policy = "write" }`, "stdout"))
			stream.Close()
			if strings.HasSuffix(refusal, "Permission denied") == strings.Contains(anyOf, right) {
				t.Errorf("%s with %s gave %q", method, right, refusal)
			}
		}
	}
}

func TestABadCallGetsAnError(t *testing.T) {
	s := newServer()
	for _, c := range []struct {
		method   string
		argument any
		want     string
	}{
		{"CSI.NodeDetachVolume", request(writer, ""), "does not have the call"},
		{"Allocations.Signal", request(writer, ""), "a bug in Troupe"},
		{"FileSystem.Stream", request(writer, ""), "a bug in Troupe"},
		{"FileSystem.Logs", request(writer, "stdin"), "stdout or stderr"},
		{"FileSystem.Logs", 7, "not understood"},
		{"FileSystem.List", request(strings.Repeat("x", 2*maxValue), ""), "larger than the limit"},
	} {
		stream, refusal := dial(t.Context(), s, c.method, c.argument)
		if stream.Close(); !strings.Contains(refusal, c.want) {
			t.Errorf("%s gave %q, not %q", c.method, refusal, c.want)
		}
	}
}

func TestStreamsAreFewAndEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer()
		s.streams = make(chan struct{}, 3)
		open := func(when string, want int) {
			t.Helper()
			if synctest.Wait(); len(s.streams) != want {
				t.Fatalf("%s, %d streams are open", when, len(s.streams))
			}
		}
		connection, disconnect := context.WithCancel(t.Context())
		defer disconnect()
		dial(connection, s, "FileSystem.Logs", request(writer, "stdout")) // and never read
		leaver, _ := dial(connection, s, "FileSystem.Logs", request(writer, "stderr"))
		patient, _ := dial(connection, s, "FileSystem.Logs", request(writer, "stderr"))
		go func() { _, _ = io.Copy(io.Discard, patient) }()
		if _, refusal := dial(connection, s, "FileSystem.Logs", request(writer, "stderr")); !strings.Contains(refusal, "limit of 3") {
			t.Errorf("a fourth stream gave %q", refusal)
		}
		if _, refusal := dial(connection, s, "NodeMeta.Read", request("", "")); !strings.Contains(refusal, "node:read") {
			t.Errorf("a call beside the streams gave %q", refusal)
		}
		open("at first", 3)
		leaver.Close()
		open("once a caller has gone", 2)
		time.Sleep(stallTimeout + heartbeat)
		open("once a reader has stalled", 1)
		disconnect()
		open("once the connection has ended", 0)
	})
}
