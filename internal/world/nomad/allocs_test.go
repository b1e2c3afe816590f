package nomad_test

import (
	"context"
	"net"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/google/uuid"
	"github.com/hashicorp/nomad/api"
	"github.com/hashicorp/yamux"

	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/state/specs"
	"github.com/troupe/troupe/internal/state/store"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/internal/world/nomad"
	"github.com/troupe/troupe/internal/world/nomad/rpc"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// scriptedServer answers with the allocations that a test has set. A real one lets no test choose its indexes.
type scriptedServer struct {
	mu     sync.Mutex
	index  uint64
	allocs []scriptedAlloc
	// refusal, if set, is the answer to every call.
	refusal string
}

type scriptedAlloc struct {
	ID                              messages.AllocID
	JobID, TaskGroup, DesiredStatus string
	AllocModifyIndex                uint64
	Job                             *api.Job
}

func newAlloc(job string, index uint64) scriptedAlloc {
	return scriptedAlloc{
		ID: messages.AllocID(uuid.NewString()), JobID: job, TaskGroup: "app", DesiredStatus: "run", AllocModifyIndex: index,
		Job: &api.Job{ID: &job, JobModifyIndex: &index, TaskGroups: []*api.TaskGroup{{Name: new("app")}}},
	}
}

func (s *scriptedServer) set(index uint64, allocs ...scriptedAlloc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.index, s.allocs = index, allocs
}

func (s *scriptedServer) refuse(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refusal = text
}

func (s *scriptedServer) serve(listener net.Listener) {
	conn, err := listener.Accept()
	if err != nil {
		return
	}
	defer conn.Close()
	_, _ = conn.Read(make([]byte, 1))
	session, _ := yamux.Server(conn, nil)
	for stream, err := session.Accept(); err == nil; stream, err = session.Accept() {
		s.answer(rpc.NewStream(stream))
	}
}

// answer leaves it to the caller to notice an error.
func (s *scriptedServer) answer(stream *rpc.Stream) {
	defer stream.Close()
	var header rpc.Header
	_, _ = stream.Mode()
	_, _ = stream.Receive(&header), stream.Receive(new(rpc.Raw))
	s.mu.Lock()
	defer s.mu.Unlock()
	if header.Error = s.refusal; header.ServiceMethod == "Alloc.GetAllocs" {
		_ = stream.Send(header, struct{ Allocs []scriptedAlloc }{s.allocs})
		return
	}
	list := effect.AllocsListed{Index: s.index, Allocs: map[messages.AllocID]uint64{}}
	for _, a := range s.allocs {
		list.Allocs[a.ID] = a.AllocModifyIndex
	}
	_ = stream.Send(header, list)
}

// namingNode gives each spec its job's id as a name and as a source.
type namingNode struct{ nomad.Node }

func (namingNode) Admit(_ context.Context, job *api.Job, _ string) (nomad.Admitted, error) {
	return nomad.Admitted{Spec: &messages.Job{Spec: messages.SpecID(*job.ID)}, Source: []byte(*job.ID)}, nil
}

type link struct {
	scriptedServer
	t     *testing.T
	world *nomad.World
	specs *specs.Store
}

func newLink(t *testing.T) *link {
	l, dir, secrets := &link{t: t}, t.TempDir(), secret.New([]byte("key"))
	found, err := store.Inspect(filepath.Join(dir, "state.db"))
	testenv.Check(t, err)
	db, err := found.Open()
	testenv.Check(t, err)
	t.Cleanup(func() { testenv.Check(t, db.Close()) })
	l.specs, err = specs.Open(db, secrets, nil)
	testenv.Check(t, err)
	l.world, err = nomad.New(nomad.Config{Node: messages.Node{AllocDir: dir}, CredentialsFile: filepath.Join(dir, "credentials"), Secrets: secrets, Specs: l.specs})
	testenv.Check(t, err)
	l.world.Attach(namingNode{})
	t.Cleanup(l.world.Close)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Check(t, err)
	t.Cleanup(func() { listener.Close() })
	go l.serve(listener)
	l.do(effect.Connect{Server: listener.Addr().String()})
	return l
}

func (l *link) do(e effect.Effect) effect.Result {
	l.t.Helper()
	result, _ := l.world.Handle(l.t.Context(), e, nil)
	if !result.(interface{ OK() bool }).OK() {
		l.t.Fatalf("%T: %+v", e, result)
	}
	return result
}

func TestAllocationsThatAreFetchedTogetherGetTheirOwnJobs(t *testing.T) {
	l, a, b := newLink(t), newAlloc("web1", 23), newAlloc("web", 123)
	l.set(123, a, b)
	var got []messages.SpecID
	for _, alloc := range l.do(effect.FetchAllocs{IDs: []messages.AllocID{a.ID, b.ID}}).(effect.AllocsFetched).Allocs {
		got = append(got, alloc.Spec)
	}
	if want := []messages.SpecID{"web1", "web"}; !slices.Equal(got, want) {
		t.Errorf("the allocations have the jobs %q, want %q", got, want)
	}
}

func TestAJobThatNeverReachesTheNodeIsLetGoWithItsAllocation(t *testing.T) {
	l, a := newLink(t), newAlloc("web", 10)
	l.set(10, a)
	l.do(effect.FetchAllocs{IDs: []messages.AllocID{a.ID}})
	for _, step := range []struct {
		when   string
		index  uint64
		allocs []scriptedAlloc
		held   bool
	}{
		{"it is listed", 11, []scriptedAlloc{a}, true},
		{"a server that lags leaves it out", 9, nil, true},
		{"it is collected", 12, nil, false},
	} {
		l.set(step.index, step.allocs...)
		l.do(effect.WatchAllocs{})
		source, err := l.specs.Source("web")
		if testenv.Check(t, err); (source != nil) != step.held {
			t.Errorf("when %s, the source that is held is %q", step.when, source)
		}
	}
}
