package loop

import (
	"log/slog"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/peer"
)

// An actor that panics more often than this is stopped, and its parent is told.
const (
	restartBudget = 5
	restartWindow = time.Minute
)

// actorSystem is Proto.Actor's system, and the supervisor strategy of every actor in it. A
// system is expensive to make, so closed loops pass theirs on.
type actorSystem struct {
	system *actor.ActorSystem
	loop   *Loop
}

// spare holds the systems of closed loops.
var spare = make(chan *actorSystem, 64)

func newActorSystem() *actorSystem {
	// All that the library would log reaches the node as an event.
	quiet := func(*actor.ActorSystem) *slog.Logger { return slog.New(slog.DiscardHandler) }
	system := actor.NewActorSystem(actor.WithLoggerFactory(quiet))
	compact(system.ProcessRegistry.LocalPIDs)
	return &actorSystem{system: system}
}

// compact leaves the library's registry one of its 1,024 buckets, which is plenty for
// one goroutine. Each costs 3 KB, and 9 KB more as ever new names pass through it.
func compact(registry *actor.SliceMap) {
	first := registry.LocalPIDs[0]
	for _, bucket := range registry.LocalPIDs[1:] {
		bucket.IterCb(first.Set) // Keys and Items would start 33 goroutines for each.
	}
	registry.LocalPIDs = append(registry.LocalPIDs[:0:0], first)
}

func borrowActorSystem(l *Loop) (s *actorSystem) {
	select {
	case s = <-spare:
	default:
		s = newActorSystem()
	}
	s.loop = l
	return s
}

func (s *actorSystem) release() {
	s.loop = nil
	select {
	case spare <- s:
	default:
	}
}

// HandleFailure restarts the one child that failed. Unlike the library's own
// strategies, it counts in the loop's time.
func (s *actorSystem) HandleFailure(_ *actor.ActorSystem, supervisor actor.Supervisor, child *actor.PID, _ *actor.RestartStatistics, _, _ any) {
	c := s.loop.cells[peer.Addr(child.Id)]
	if c == nil || c.actor == nil {
		return
	}
	now := s.loop.now
	c.panics = slices.DeleteFunc(c.panics, func(at messages.Time) bool { return now.Sub(at) > restartWindow })
	c.panics = append(c.panics, now)
	if c.broken = len(c.panics) > restartBudget; c.broken {
		supervisor.StopChildren(child)
	} else {
		supervisor.RestartChildren(child)
	}
}
