package sim_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/sim"
)

// story is a node with a job whose task reads the key "pool", a minute after its start.
type story struct {
	*sim.Node
	t *testing.T
}

func tell(t *testing.T, count, restarts int, template string) story {
	t.Helper()
	file, err := jobspec.Parse("shop.hcl", fmt.Appendf(nil, `job "shop" {
	  group "g" {
	    count = %d
	    restart {
	      attempts = %d
	      delay    = "1s"
	    }
	    reschedule {
	      delay          = "5s"
	      delay_function = "constant"
	    }
	    task "t" {
	      driver = "raw_exec"
	      config { command = "server" }
	      template {
	        data        = "{{ key \"pool\" }}"
	        destination = "local/pool"
	        splay       = "0s"
	        %s
	      }
	    }
	  }
	}`, count, restarts, template), jobspec.Options{})
	if err != nil {
		t.Fatal(err)
	}
	s := story{sim.New(sim.Config{Seed: 1}), t}
	t.Cleanup(func() {
		if err := s.Err(); err != nil {
			t.Error(err)
		}
	})
	s.SetKey("pool", "10")
	if _, err := s.Submit(t.Context(), file); err != nil {
		t.Fatal(err)
	}
	s.Advance(time.Minute)
	return s
}

func (s story) change(value string, then time.Duration) {
	s.SetKey("pool", value)
	s.Advance(then)
}

func (s story) crash(code int, then time.Duration) {
	s.t.Helper()
	if err := s.CrashTask(troupe.TaskRef{}, code); err != nil {
		s.t.Fatal(err)
	}
	s.Advance(then)
}

func (s story) task() troupe.Task {
	allocs, _ := s.Allocs(s.t.Context(), troupe.AllocFilter{})
	return allocs[len(allocs)-1].Tasks[0]
}

func (s story) latest(eventType messages.EventType) (causes []messages.Cause) {
	for _, e := range s.Events() {
		if e.Type == eventType {
			causes = e.Causes
		}
	}
	return causes
}

// want compares a chain with the beginnings of its steps.
func (s story) want(chain []messages.Cause, steps ...string) {
	s.t.Helper()
	same := slices.EqualFunc(chain, steps, func(c messages.Cause, start string) bool { return strings.HasPrefix(c.Text, start) })
	if !same || !slices.IsSortedFunc(chain, func(a, b messages.Cause) int { return int(a.At - b.At) }) {
		s.t.Errorf("the chain is %v, want %q", chain, steps)
	}
}

const (
	keyChanged  = "key pool changed"
	rendered    = "template local/pool rendered"
	startedWith = "the task started with the changed file"
	exited      = "it ended by itself: exit code 2"
)

func TestARestartHasItsChainFromTheKeyToTheSignal(t *testing.T) {
	s := tell(t, 1, 0, `wait { min = "3s" }`)
	s.want(s.latest(messages.EventStarted))
	s.change("11", 10*time.Second)
	chain := s.latest(messages.EventStarted)
	s.want(chain, keyChanged, rendered, "the task was sent its stop signal")
	if len(chain) != 3 || chain[0].Kind != messages.CauseData || chain[1].Kind != messages.CauseRender || chain[1].At.Sub(chain[0].At).Round(time.Second) != 3*time.Second {
		t.Fatalf("the render should follow the data by its wait: %v", chain)
	}
	want := messages.TemplateStatus{Destination: "local/pool", Watches: []string{"key pool"}, Cause: keyChanged, ChangedAt: chain[0].At, RenderedAt: chain[1].At}
	if got := s.task().Templates; fmt.Sprint(got) != fmt.Sprint([]messages.TemplateStatus{want}) {
		t.Errorf("the templates are %+v, want %+v", got, want)
	}
}

func TestACrashAfterASignalNamesTheKey(t *testing.T) {
	s := tell(t, 1, 3, "change_mode = \"signal\"\nchange_signal = \"SIGHUP\"")
	s.Advance(time.Hour)
	s.change("ten", time.Second)
	s.want(s.latest(messages.EventSignaling), keyChanged, rendered)
	s.crash(2, 5*time.Second)
	s.want(s.task().Crash.Causes, keyChanged, rendered, "the task was sent SIGHUP", exited)
	s.want(s.latest(messages.EventStarted), keyChanged, rendered, "the task was sent SIGHUP", exited, "the restart policy waits")
}

func TestAChangeThatARunHasOutlastedIsNotBlamed(t *testing.T) {
	s := tell(t, 1, 3, "")
	s.change("11", 6*time.Minute)
	s.crash(2, 5*time.Second)
	s.want(s.task().Crash.Causes, exited)

	s.change("12", 5*time.Second)
	if crash := s.task().Crash; crash != nil {
		t.Errorf("after a planned restart, the last crash is still shown: %+v", crash)
	}
}

func TestTheCauseOfACrashOutlastsAgentsAndAllocations(t *testing.T) {
	s := tell(t, 1, 0, "")
	s.change("ten", time.Second)
	first := s.task().Task
	s.CrashAgent()
	s.Advance(time.Second)
	s.crash(2, time.Second)
	s.want(s.latest(messages.EventTerminated), keyChanged, rendered, startedWith)
	s.CrashAgent()
	s.Advance(10 * time.Second)
	if task := s.task(); task.Task == first || task.Crash == nil || task.Crash.Task != first || task.Crash.Run != 2 {
		t.Fatalf("want a replacement that names run 2 of %s, got %+v", first, task)
	}
	s.want(s.latest(messages.EventStarted), keyChanged, rendered, startedWith, exited, "allocation "+first.Alloc.Short()+" has failed")

	for range 3 {
		s.crash(2, 10*time.Second)
		s.want(s.task().Crash.Causes, keyChanged, rendered, startedWith, exited)
	}
	s.crash(9, 10*time.Second)
	s.want(s.task().Crash.Causes, "it ended by itself: exit code 9")
}

func TestAReplacementThatACorrectionBringsNamesTheCorrection(t *testing.T) {
	s := tell(t, 2, 0, "")
	s.change("ten", time.Second)
	allocs, _ := s.Allocs(t.Context(), troupe.AllocFilter{})
	first := slices.IndexFunc(allocs, func(a troupe.Alloc) bool { return a.Tasks[0].Restarts == 1 })
	if err := s.CrashTask(allocs[first].Tasks[0].Task, 2); err != nil {
		t.Fatal(err)
	}
	s.Advance(time.Second)
	crashedAt := s.Events()[len(s.Events())-1].At
	s.change("11", time.Second)
	chain := s.latest(messages.EventStarted)
	if s.want(chain, keyChanged, "allocation "); chain[0].At <= crashedAt {
		t.Errorf("the chain begins with the bad value: %v", chain)
	}
}

func TestARestartAfterACrashIsNotPutDownToAnOldChange(t *testing.T) {
	s := tell(t, 1, 3, `change_mode = "noop"`)
	s.change("11", time.Hour)
	s.crash(2, 5*time.Second)
	s.want(s.latest(messages.EventStarted), exited, "the restart policy waits")
}

func TestANewAgentKeepsNoOutputOfATaskThatHasAnEarlierValue(t *testing.T) {
	s := tell(t, 1, 3, `change_mode = "noop"
	      }
	      service {
	        name = "shop"
	        check {
	          type     = "script"
	          command  = "probe"
	          interval = "5s"
	          timeout  = "1s"
	        }`)
	output := func() string {
		s.Advance(20 * time.Second)
		allocs, _ := s.Allocs(t.Context(), troupe.AllocFilter{})
		return allocs[0].Checks()[0].Output
	}
	s.SetCheck("shop", messages.Critical)
	s.CrashAgent()
	shown := output()
	s.change("11", time.Second)
	if got := output(); got != shown || strings.Contains(got, "left out") {
		t.Errorf("the agent that has read both values shows %q, and before that %q", got, shown)
	}
	s.CrashAgent()
	if got := output(); !strings.Contains(got, "left out") {
		t.Errorf("the next agent shows %q", got)
	}
}

func TestAKeyThatBreaksATemplateIsStillNamedByTheReplacement(t *testing.T) {
	s := tell(t, 1, 0, "")
	first := s.task().Task
	s.change(model.Poison, 30*time.Second)
	if task := s.task(); task.Task == first || task.Crash == nil {
		t.Fatalf("want a replacement with a failure, got %+v", task)
	}
	s.want(s.task().Crash.Causes, keyChanged, "the template cannot use")
}
