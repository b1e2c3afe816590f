package world

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// puppet is a root actor that does what its test says.
type puppet struct {
	act func(*loop.Context, peer.Message)
}

func (p *puppet) Receive(c *loop.Context, m peer.Message) { p.act(c, m) }
func (p *puppet) Settle(*loop.Context)                    {}

type worldFunc func(ctx context.Context, e effect.Effect, progress func(effect.Progress)) effect.Result

func (w worldFunc) Handle(ctx context.Context, e effect.Effect, progress func(effect.Progress)) (effect.Result, bool) {
	result := w(ctx, e, progress)
	return result, result != nil
}

// rig runs a dispatcher in a synctest bubble, so that a test can wait until all is quiet.
type rig struct {
	*Dispatcher
	mu   sync.Mutex
	seen []peer.Message
}

func start(t *testing.T, config Config, world worldFunc, act func(*loop.Context, peer.Message)) *rig {
	r := &rig{}
	config.Kinds = []loop.Kind{{Name: "node", New: func() loop.Actor {
		return &puppet{func(c *loop.Context, m peer.Message) {
			r.mu.Lock()
			r.seen = append(r.seen, m)
			r.mu.Unlock()
			act(c, m)
		}}
	}}}
	config.Worlds = []World{world}
	config.Redact = func(text string) string { return strings.ReplaceAll(text, "hunter2", "***") }
	if config.Notify == nil {
		config.Notify = func(messages.Time, []effect.Notice) {}
	}
	if config.Now == nil {
		config.Now = SteadyClock(time.Now())
	}
	if config.RedactTask == nil {
		config.RedactTask = func(_ messages.TaskRef, text string) string { return text }
	}
	var err error
	if r.Dispatcher, err = Start(config); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { r.Close(context.Background()) })
	return r
}

// messages returns what the actor has got since Started, once all is quiet.
func (r *rig) messages() []peer.Message {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.seen[1:])
}

func atStart(do func(*loop.Context)) func(*loop.Context, peer.Message) {
	return func(c *loop.Context, m peer.Message) {
		if _, ok := m.(peer.Started); ok {
			do(c)
		}
	}
}

func run(alloc string, n int) effect.RunRef {
	return effect.RunRef{Task: messages.TaskRef{Alloc: messages.AllocID(alloc)}, Run: n, Driver: "raw_exec"}
}

func slot(n int) loop.Slot { return loop.Slot("s").For(strconv.Itoa(n)) }

func TestALaneKeepsItsOrderAndHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release, order := make(chan struct{}), make(chan int, 4)
		r := start(t, Config{}, func(_ context.Context, e effect.Effect, _ func(effect.Progress)) effect.Result {
			kill, _ := e.(effect.KillTask)
			if kill.Run.Run == 1 {
				<-release
			}
			order <- kill.Run.Run
			return effect.Done{}
		}, atStart(func(c *loop.Context) {
			for i, alloc := range []string{"a", "a", "a", "b"} {
				c.Do(slot(i), effect.KillTask{Run: run(alloc, i+1)})
			}
		}))
		synctest.Wait()
		close(release)
		if got := []int{<-order, <-order, <-order, <-order}; !slices.Equal(got, []int{4, 1, 2, 3}) {
			t.Errorf("order: %v", got)
		}
		if len(r.messages()) != 4 || r.Stats().Effects != 0 || len(r.effects.lanes) != 0 {
			t.Errorf("results %v, stats %+v, lanes %v", r.messages(), r.Stats(), r.effects.lanes)
		}
	})
}

func TestManyStartsRunAFewAtATimeAndAKillPassesThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		var begun atomic.Int32
		r := start(t, Config{}, func(_ context.Context, e effect.Effect, _ func(effect.Progress)) effect.Result {
			if _, ok := e.(effect.StartTask); ok {
				begun.Add(1)
				<-release
			}
			return effect.Done{}
		}, atStart(func(c *loop.Context) {
			for i := range 2000 {
				c.Do(slot(i), effect.StartTask{Run: run(strconv.Itoa(i), 1), Traits: messages.DriverTraits{QuickStart: true}})
			}
			c.Do("kill", effect.KillTask{Run: run("other", 1)})
		}))
		if got := r.messages(); len(got) != 1 || begun.Load() != poolSize {
			t.Errorf("%d results, %d starts at once", len(got), begun.Load())
		}
		close(release)
		if got := r.messages(); len(got) != 2001 {
			t.Errorf("%d results", len(got))
		}
	})
}

func TestSlowDownloadsOfOneSourceLeaveRoomForOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		download := func(source string, n int) effect.FetchArtifact {
			return effect.FetchArtifact{Artifact: messages.Artifact{Source: source}, Task: run(source+strconv.Itoa(n), 1).Task}
		}
		r := start(t, Config{}, func(_ context.Context, e effect.Effect, _ func(effect.Progress)) effect.Result {
			if download, _ := e.(effect.FetchArtifact); download.Artifact.Source == "slow" {
				<-release
			}
			return effect.Done{}
		}, func(c *loop.Context, m peer.Message) {
			switch m.(type) {
			case peer.Started:
				for i := range 100 {
					c.Do(slot(i), download("slow", i))
				}
				c.After("timer", time.Second)
			case peer.Timer:
				c.Do("quick", download("quick", 0))
			}
		})
		time.Sleep(time.Second)
		if got := r.messages(); len(got) != 2 {
			t.Errorf("got %v, want the timer and the quick download", got)
		}
		close(release)
		if got := r.messages(); len(got) != 102 {
			t.Errorf("%d messages", len(got))
		}
	})
}

func TestACancelledEffectIsAbortedAndItsLaneWaitsForItsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ended atomic.Bool
		r := start(t, Config{}, func(ctx context.Context, e effect.Effect, _ func(effect.Progress)) effect.Result {
			if _, ok := e.(effect.FetchArtifact); ok {
				<-ctx.Done()
				time.Sleep(time.Second)
				ended.Store(true)
				return effect.Done{Fault: effect.Fault{Kind: effect.Failed}}
			}
			return effect.Done{Fault: effect.Fault{Text: strconv.FormatBool(ended.Load())}}
		}, func(c *loop.Context, m peer.Message) {
			switch m.(type) {
			case peer.Started:
				c.Do("fetch", effect.FetchArtifact{Task: run("a", 1).Task})
				c.After("timer", time.Minute)
			case peer.Timer:
				c.Cancel("fetch")
				c.Do("kill", effect.KillTask{Run: run("a", 1)})
			}
		})
		time.Sleep(time.Minute - time.Millisecond)
		if got := r.messages(); len(got) != 0 {
			t.Fatalf("too early: %v", got)
		}
		time.Sleep(2 * time.Second)
		want := []peer.Message{peer.Timer{Slot: "timer"}, effect.Done{Fault: effect.Fault{Text: "true"}}}
		if got := r.messages(); !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v", got)
		}
	})
}

func TestAPanicInAnEffectIsARedactedFailureOfTheRightType(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, Config{}, func(_ context.Context, _ effect.Effect, progress func(effect.Progress)) effect.Result {
			progress(effect.Progress{Text: "logging in with hunter2"})
			panic("bad hunter2")
		}, atStart(func(c *loop.Context) { c.Do("start", effect.StartTask{}) }))
		want := []peer.Message{
			effect.Progress{Text: "logging in with ***"},
			effect.TaskStarted{Fault: effect.Fault{Kind: effect.Failed, Text: "internal error: bad ***"}},
		}
		if got := r.messages(); !reflect.DeepEqual(got, want) || r.Stats().Panics != 1 {
			t.Errorf("got %+v", got)
		}
	})
}

func saveAndReply(c *loop.Context, m peer.Message) {
	if revert, ok := m.(command.Revert); ok {
		loop.Save(c, strconv.Itoa(revert.Version), &revert.Version)
		c.Publish(messages.ConsulStatus{Pending: revert.Version})
		c.Reply(command.Reply{Version: revert.Version})
	}
}

func TestABurstOfCommandsSharesCommitsAndEachGetsItsOwnReply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stored, shown sync.Map
		r := start(t, Config{
			Commit: func(records []effect.Record) error {
				time.Sleep(time.Millisecond)
				for _, record := range records {
					stored.Store(record.Key, true)
				}
				return nil
			},
			Notify: func(_ messages.Time, notices []effect.Notice) {
				if status, ok := notices[0].(messages.ConsulStatus); ok {
					shown.Store(status.Pending, true)
				}
			},
		}, nil, saveAndReply)
		var callers sync.WaitGroup
		for i := 1; i <= 2*queueSize; i++ {
			callers.Go(func() {
				reply, err := r.Call(t.Context(), command.Revert{Version: i}, nil)
				_, onDisk := stored.Load("node#" + strconv.Itoa(i))
				_, visible := shown.Load(i)
				if err != nil || reply.Version != i || !onDisk || !visible {
					t.Errorf("command %d: %+v, %v, on disk %v, visible %v", i, reply, err, onDisk, visible)
				}
			})
		}
		callers.Wait()
		if commits := r.Stats().Commits; commits != 2 {
			t.Errorf("%d commits", commits)
		}
	})
}

func TestTheOutcomeIsKnownAfterTheCallerHasGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, Config{Commit: func([]effect.Record) error {
			time.Sleep(time.Minute)
			return errors.New("disk full")
		}}, nil, saveAndReply)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		outcome := make(chan effect.Fault, 1)
		if _, err := r.Call(ctx, command.Revert{Version: 1}, func(f effect.Fault) { outcome <- f }); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("the caller got %v", err)
		}
		if fault := <-outcome; fault.Kind != effect.Failed || !strings.Contains(fault.Text, "disk full") {
			t.Errorf("the outcome is %+v", fault)
		}
	})
}

func TestCloseAbortsEffectsAndRefusesCommands(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, Config{}, func(ctx context.Context, _ effect.Effect, _ func(effect.Progress)) effect.Result {
			<-ctx.Done()
			return effect.TaskExited{}
		}, atStart(func(c *loop.Context) { c.Do("wait", effect.WaitTask{}) }))
		synctest.Wait()
		if err := r.Close(t.Context()); err != nil || len(r.messages()) != 0 {
			t.Errorf("Close: %v, and the actor got %v", err, r.messages())
		}
		if _, err := r.Call(t.Context(), command.Revert{}, nil); !errors.Is(err, command.ErrClosed) {
			t.Errorf("a later command: %v", err)
		}
	})
}

func TestABugOutsideTheActorsStopsTheNodeAndNotTheProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, Config{Notify: func(messages.Time, []effect.Notice) { panic("oops") }}, nil, saveAndReply)
		if _, err := r.Call(t.Context(), command.Revert{Version: 1}, nil); !errors.Is(err, command.ErrClosed) {
			t.Errorf("the caller got %v", err)
		}
		if err := r.Err(); err == nil || !strings.Contains(err.Error(), "oops") {
			t.Errorf("Err: %v", err)
		}
	})
}

func TestAClockThatJumpsAheadFiresATickOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var jump atomic.Int64
		steady := SteadyClock(time.Now())
		r := start(t, Config{Now: func() messages.Time { return steady() + messages.Time(jump.Load()) }}, nil,
			func(c *loop.Context, _ peer.Message) { c.After("tick", time.Second) })
		synctest.Wait()
		jump.Store(int64(time.Hour))
		time.Sleep(1500 * time.Millisecond)
		if got := r.messages(); len(got) != 1 {
			t.Errorf("%d ticks", len(got))
		}
	})
}

func TestFlushWaitsForWhatWasSavedDuringACommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var written atomic.Int32
		r := start(t, Config{Commit: func(records []effect.Record) error {
			time.Sleep(time.Second)
			written.Add(int32(len(records)))
			return nil
		}}, nil, func(c *loop.Context, m peer.Message) {
			if _, ok := m.(command.Flush); ok {
				c.Reply(command.Reply{})
				return
			}
			loop.Save(c, reflect.TypeOf(m).Name(), new(1))
			c.ReplyNow()
		})
		if _, err := r.Call(t.Context(), command.Revert{}, nil); err != nil || written.Load() != 0 {
			t.Fatalf("%v, with %d records written", err, written.Load())
		}
		for range 2 { // the second has nothing to wait for
			if _, err := r.Call(t.Context(), command.Flush{}, nil); err != nil || written.Load() != 2 {
				t.Errorf("%v, with %d records written", err, written.Load())
			}
		}
	})
}
