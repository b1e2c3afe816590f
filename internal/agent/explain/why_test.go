package explain_test

import (
	"fmt"
	"regexp"
	"testing"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/agent/explain"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/sim"
)

type node struct {
	*sim.Node
	t *testing.T
}

var shop = troupe.JobKey{Namespace: "default", ID: "shop"}

func newNode(t *testing.T) node {
	n := node{sim.New(sim.Config{Seed: 1}), t}
	n.SetKey("pool", "10")
	return n
}

func (n node) check(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n node) submit(release int) {
	n.t.Helper()
	file, err := jobspec.Parse("shop.hcl", fmt.Appendf(nil, `job "shop" {
	  group "g" {
	    count = 3
	    update { canary = 1 }
	    network {
	      port "http" {}
	    }
	    service {
	      port = "http"
	      check {
	        type     = "tcp"
	        interval = "10s"
	        timeout  = "1s"
	      }
	    }
	    task "t" {
	      driver = "raw_exec"
	      config { command = "server-%d" }
	      template {
	        data        = "{{ key \"pool\" }}"
	        destination = "local/pool"
	      }
	    }
	  }
	}`, release), jobspec.Options{})
	n.check(err)
	_, err = n.Submit(n.t.Context(), file)
	n.check(err)
}

func (n node) job() api.Job {
	n.t.Helper()
	job, err := n.Job(n.t.Context(), shop)
	n.check(err)
	allocs, err := n.Allocs(n.t.Context(), troupe.AllocFilter{})
	n.check(err)
	return api.Describe(job, allocs)
}

// now is the time of the latest event.
func (n node) now() time.Time {
	events := n.Events()
	return events[len(events)-1].At.Std()
}

func (n node) troubles() []explain.Finding {
	return explain.Troubles(troupe.Health{}, []api.Job{n.job()}, n.now())
}

func (n node) wantNoTroubleFor(d time.Duration, during string) {
	n.t.Helper()
	const step = 100 * time.Millisecond
	for range d / step {
		if n.Advance(step); len(n.troubles()) > 0 {
			n.t.Fatalf("during %s: %+v", during, n.troubles())
		}
	}
	if got := explain.Replicas(n.job()).String(); got != "3 of 3 replicas are healthy" {
		n.t.Fatalf("after %s, %s", during, got)
	}
}

func TestChangesThatGoWellAreNoTrouble(t *testing.T) {
	n := newNode(t)
	n.submit(1)
	n.wantNoTroubleFor(time.Minute, "the first start")
	n.SetKey("pool", "11")
	n.wantNoTroubleFor(2*time.Minute, "a rolling restart")
	n.submit(2)
	n.wantNoTroubleFor(time.Minute, "the canary's start")
	n.check(n.Promote(t.Context(), shop))
	n.wantNoTroubleFor(2*time.Minute, "the rollout")
	n.CrashAgent()
	n.wantNoTroubleFor(10*time.Second, "a restart of the agent")
}

func TestACanaryDoesNotHideAReplicaThatIsDown(t *testing.T) {
	n := newNode(t)
	n.submit(1)
	n.Advance(time.Minute)
	n.submit(2)
	n.Advance(time.Minute)
	n.check(n.CrashTask(n.job().Allocs[0].Tasks[0].Task, 1))
	n.Advance(5 * time.Second)
	events := n.Events()
	const want = "2 of 3 replicas are healthy"
	if got, told := explain.Replicas(n.job()).String(), events[len(events)-1].Text; got != want || told != want || len(n.troubles()) == 0 {
		t.Errorf("%s, the last event says %q, and the troubles are %+v", got, told, n.troubles())
	}
}

func (n node) says(pattern string) {
	n.t.Helper()
	if got := fmt.Sprintf("%+v", n.troubles()); !regexp.MustCompile(pattern).MatchString(got) {
		n.t.Errorf("the troubles do not match %q: %s", pattern, got)
	}
}

func TestACrashLoopIsNeverHealthy(t *testing.T) {
	n := newNode(t)
	n.submit(1)
	n.Advance(time.Minute)
	task := n.job().Allocs[0].Tasks[0].Task
	n.SetCheck("shop-g", messages.Passing)
	n.SetBehaviour(task, sim.Behaviour{ExitAfter: 8 * time.Second, ExitCode: 139})
	n.check(n.CrashTask(task, 139))
	runs := 0
	for range 40 {
		n.Advance(time.Second)
		job := n.job()
		runs = job.Allocs[0].Tasks[0].Run
		n.says(`2 of 3 replicas are healthy`)
		if _, err := explain.Outcome(job, 0, n.now()); err == nil {
			t.Fatalf("run %d counts as a success", runs)
		}
	}
	if runs < 2 {
		t.Errorf("it has had only %d runs", runs)
	}
}

func TestWithoutARolloutOnlyWhatStaysHealthyIsASuccess(t *testing.T) {
	for name, c := range map[string]struct {
		behaviour sim.Behaviour
		check     messages.CheckStatus
		after     time.Duration
		want      string
	}{
		"it works":        {check: messages.Passing, after: 3 * time.Second, want: `^is running<nil>`},
		"it crashes":      {sim.Behaviour{ExitAfter: 2 * time.Second, ExitCode: 1}, messages.Passing, 2 * time.Second, `has failed, and is waiting to restart`},
		"its check fails": {check: messages.Critical, after: 5 * time.Minute, want: `^0 of 1 replicas are healthy; .* is critical`},
	} {
		for _, kind := range []string{`type = "system"`, `update { max_parallel = 0 }`} {
			t.Run(name+", "+kind, func(t *testing.T) {
				n := newNode(t)
				file, err := jobspec.Parse("shop.hcl", fmt.Appendf(nil, `job "shop" {
				  %s
				  group "g" {
				    network {
				      port "http" {}
				    }
				    service {
				      port = "http"
				      check {
				        type     = "tcp"
				        interval = "1s"
				        timeout  = "1s"
				      }
				    }
				    task "t" {
				      driver = "raw_exec"
				      config { command = "server" }
				    }
				  }
				}`, kind), jobspec.Options{})
				n.check(err)
				n.SetCheck("shop-g", c.check)
				n.SetBehaviour(troupe.TaskRef{Name: "t"}, c.behaviour)
				_, err = n.Submit(t.Context(), file)
				n.check(err)
				start, waited, success := n.now(), time.Duration(0), ""
				for ; success == "" && err == nil && waited < time.Hour; waited += time.Second {
					n.Advance(time.Second)
					success, err = explain.Outcome(n.job(), 0, start.Add(waited+time.Second))
				}
				if got := fmt.Sprint(success, err); !regexp.MustCompile(c.want).MatchString(got) || waited < c.after || waited > c.after+2*time.Second {
					t.Errorf("after %s the outcome is %q; want %q after %s", waited, got, c.want, c.after)
				}
			})
		}
	}
}

func TestACorrectedCrashIsOverAndAnOutageIsSaidOnce(t *testing.T) {
	n := newNode(t)
	n.submit(1)
	n.Advance(time.Minute)
	n.check(n.CrashTask(n.job().Allocs[0].Tasks[0].Task, 1))
	n.Advance(time.Second)
	n.says(`is waiting to restart`)
	n.SetKey("pool", "11")
	n.Advance(2 * time.Minute)
	n.says(`^\[\]$`)

	n.ConsulDown()
	n.Advance(10 * time.Second)
	health, err := n.Health(t.Context())
	n.check(err)
	if got := explain.Troubles(health, []api.Job{n.job()}, n.now()); len(got) != 2 || got[0].Subject != "the node" || got[1].Subject != "shop" {
		t.Errorf("want the node and the job alone, got %+v", got)
	}
	if _, err := explain.Outcome(n.job(), 0, n.now()); err == nil {
		t.Error("checks that cannot be read count as a success")
	}
}

func TestACrashLoopIsNotHealthyForHavingNewFiles(t *testing.T) {
	n := newNode(t)
	n.submit(1)
	n.Advance(time.Minute)
	n.SetCheck("shop-g", messages.Passing)
	n.check(n.CrashTask(n.job().Allocs[0].Tasks[0].Task, 1))
	n.Advance(time.Second)
	n.SetKey("pool", "11")
	n.Advance(5 * time.Second)
	job := n.job()
	if a := job.Allocs[0]; !a.Running() || a.Tasks[0].Crash.ChangeSince.Text == "" || a.Healthy() {
		t.Errorf("want it running with the new file, and not healthy yet: %+v", a)
	}
	if _, err := explain.Outcome(job, 0, n.now()); err == nil {
		t.Error("that counts as a success")
	}
}
