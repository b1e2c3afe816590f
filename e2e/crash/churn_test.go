//go:build linux

package crash

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	op "github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/test/testenv"
)

// churn changes a node's jobs at random, and knows what must come of it.
type churn struct {
	*op.Node
	t      *testing.T
	consul *testenv.Consul
	dice   *rand.Rand
	jobs   []*wish
	serial int
	purges bool // a stop removes the job too
}

// wish is one job as it should be.
type wish struct {
	id, driver, changeMode string
	key                    string // its value in Consul
	order                  order  // the last that was acknowledged
	unsure                 *order // one whose answer was lost
}

// order is a version of a job. With no count, it is a stop.
// A new version replaces the allocations, and a new serial alone changes them in place.
type order struct{ serial, count, version int }

func newChurn(t *testing.T, seed uint64, config string) *churn {
	c := &churn{Node: op.New(t), t: t, dice: rand.New(rand.NewPCG(seed, 0))}
	c.consul = c.UseConsul()
	op.Check(t, os.Mkdir(c.doubles(), 0o755))
	op.Check(t, os.Chmod(c.doubles(), 0o777))
	c.Boot(config + fmt.Sprintf("\nhost_volume \"app\" { path = %q }\nhost_volume \"doubles\" { path = %q }", filepath.Dir(c.App), c.doubles()))
	for i := range 6 {
		w := &wish{id: fmt.Sprint("job", i), driver: "raw_exec", changeMode: []string{"restart", "signal"}[i%2]}
		if i < 2 && os.Geteuid() == 0 {
			w.driver = "exec"
		}
		c.jobs = append(c.jobs, w)
		c.changeKey(w)
		op.Check(t, c.send(w, order{count: 1})())
	}
	c.settle()
	return c
}

func (c *churn) doubles() string { return filepath.Join(c.Dir, "doubles") }

func (c *churn) file(w *wish, o order) string {
	volumes, mounts, app, doubles := "", "", c.App, c.doubles()
	if w.driver == "exec" {
		app, doubles = "/app/app", "/doubles"
		for _, name := range []string{"app", "doubles"} {
			volumes += fmt.Sprintf("volume %[1]q {\n type = \"host\"\n source = %[1]q\n}\n", name)
			mounts += fmt.Sprintf("volume_mount {\n volume = %[1]q\n destination = \"/%[1]s\"\n}\n", name)
		}
	}
	change := `change_mode = "restart"`
	if w.changeMode == "signal" {
		change = "change_mode = \"signal\"\nchange_signal = \"SIGHUP\""
	}
	return fmt.Sprintf(`job %[1]q {
		group "g" {
			count = %[2]d
			update {
				health_check     = "task_states"
				min_healthy_time = "10ms"
			}
			restart {
				attempts = 1000
				delay    = "10ms"
				interval = "1m"
			}
			network {
				port "http" {}
			}
			%[7]s
			task "main" {
				driver = %[5]q
				config { command = %[9]q }
				env {
					VERSION = %[3]d
					DOUBLES = %[10]q
				}
				%[8]s
				service {
					name = %[1]q
					port = "http"
					tags = ["%[4]d"]
				}
				template {
					data        = "{{ key \"%[1]s\" }}"
					destination = "local/config"
					splay       = "20ms"
					%[6]s
				}
			}
		}
	}`, w.id, o.count, o.version, o.serial, w.driver, change, volumes, mounts, app, doubles)
}

// change does one thing to a job. What goes through the agent is left to the
// function that it returns, so that the agent can die meanwhile.
func (c *churn) change(w *wish) (send func() error) {
	next := w.order
	switch roll := c.dice.IntN(10); {
	case w.order.count == 0 || roll < 2:
		next.count, next.version = 1+c.dice.IntN(3), next.version+1
	case roll < 4:
		next.count = 1 + c.dice.IntN(3)
	case roll < 5:
		next.count = 0
	case roll < 7:
		c.crashTask(w)
		return func() error { return nil }
	default:
		c.changeKey(w)
		return func() error { return nil }
	}
	return c.send(w, next)
}

func (c *churn) send(w *wish, o order) func() error {
	c.serial++
	o.serial = c.serial
	return func() (err error) {
		w.unsure = &o
		if o.count == 0 {
			_, _, err = c.API.Jobs().Deregister(w.id, c.purges, nil)
		} else {
			err = c.Offer(c.file(w, o))
		}
		if err == nil {
			w.order, w.unsure = o, nil
		}
		return err
	}
}

func (c *churn) changeKey(w *wish) {
	c.serial++
	w.key = fmt.Sprint("value", c.serial)
	c.SetKey(c.consul, w.id, w.key)
}

func (c *churn) crashTask(w *wish) {
	for _, pids := range c.Apps() {
		if strings.Contains(op.Proc(pids[0], "environ"), "NOMAD_JOB_ID="+w.id+"\x00") {
			_ = syscall.Kill(pids[0], syscall.SIGKILL) // it may have ended
			return
		}
	}
}

// recall fails the test unless each job is as last acknowledged, or as last sent.
func (c *churn) recall() {
	c.t.Helper()
	for _, w := range c.jobs {
		job, _, err := c.API.Jobs().Info(w.id, nil)
		op.Check(c.t, err)
		is := func(o order) bool {
			if *job.Stop {
				return o.count == 0
			}
			return o.count > 0 && len(job.TaskGroups) > 0 && job.TaskGroups[0].Tasks[0].Services[0].Tags[0] == strconv.Itoa(o.serial)
		}
		if w.unsure != nil && is(*w.unsure) {
			w.order = *w.unsure
		}
		if w.unsure = nil; !is(w.order) {
			c.t.Fatalf("the agent has lost %+v of %s", w.order, w.id)
		}
	}
}

// settle waits until processes and services are just those that the jobs ask for,
// and each process has its job's version and key.
func (c *churn) settle() {
	c.t.Helper()
	op.Eventually(c.t, c.compare)
	if doubles, _ := os.ReadDir(c.doubles()); len(doubles) > 0 {
		c.t.Fatalf("these allocations have had two processes at once: %v", doubles)
	}
	if panics := c.Health().Panics; panics > 0 {
		c.t.Fatalf("the agent has had %d panics", panics)
	}
}

func (c *churn) compare() error {
	var allocs, services []string
	for _, w := range c.jobs {
		job, err := c.Job(w.id)
		if w.order.count == 0 && errors.Is(err, op.ErrNotFound) && c.purges {
			continue
		} else if err != nil {
			return err
		}
		if !job.Runs(w.order.count) {
			return fmt.Errorf("want %+v; the job is %s", w.order, job)
		}
		for _, alloc := range job.Live() {
			if got, want := op.Ask(alloc), fmt.Sprint(w.order.version, " ", w.key); got != want {
				return fmt.Errorf("%s answers %q, want %q; the job is %s", alloc.ID, got, want, job)
			}
			allocs = append(allocs, string(alloc.ID))
			services = append(services, fmt.Sprintf("%s %s [%d]", w.id, op.Address(alloc), w.order.serial))
		}
	}
	var running, registered []string
	for alloc, pids := range c.Apps() {
		running = append(running, slices.Repeat([]string{alloc}, len(pids))...)
	}
	found, err := c.consul.Client.Agent().Services()
	for _, s := range found {
		registered = append(registered, fmt.Sprintf("%s %s:%d %v", s.Service, s.Address, s.Port, s.Tags))
	}
	return errors.Join(err, same("processes", running, allocs), same("services", registered, services))
}

func same(what string, got, want []string) error {
	slices.Sort(got)
	slices.Sort(want)
	return op.Want(slices.Equal(got, want), "the %s are %q, want %q", what, got, want)
}

// finish stops every job, and wants nothing left.
func (c *churn) finish() {
	c.t.Helper()
	for _, w := range c.jobs {
		if w.order.count > 0 {
			op.Check(c.t, c.send(w, order{})())
		}
	}
	c.settle()
	c.Agent.Stop().Expect(0)
	op.Eventually(c.t, func() error { return op.Want(len(c.Processes()) == 0, "these still run: %v", c.Processes()) })
	c.ExpectNothingLeft()
}
