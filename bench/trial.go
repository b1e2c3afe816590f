package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/troupe/troupe/internal/agent/devconsul"
	"github.com/troupe/troupe/internal/sys/subprocess"
	"github.com/troupe/troupe/internal/test/testenv"
)

// trialLimit ends a trial that hangs.
const trialLimit = 3 * time.Minute

// trial is one new agent with one new Consul. Consul is new because it keeps the
// connections of a former agent's watches, which count against its limit.
type trial struct {
	*bench
	ctx       context.Context
	name, dir string
	subject   subject

	agent, consul client
	// joined says that the subject is a client of a Nomad server, which then takes the requests.
	joined               bool
	consulPID, serverPID int
	agentProcess         *subprocess.Process
	tasks                *recorder
	keyWrites            int
}

func (b *bench) try(ctx context.Context, name string, s subject, joined bool, measure func(*trial)) {
	ctx, cancel := context.WithTimeout(ctx, trialLimit)
	defer cancel()
	t := &trial{bench: b, ctx: ctx, name: name, dir: b.work.path(name), subject: s, joined: joined, agent: newClient(ctx, agentAddr), consul: newClient(ctx, consulAddr)}
	check(os.Mkdir(t.dir, 0o755))
	// Detaching this mount takes along whatever an agent leaves mounted below it.
	must(output(ctx, "mount", "--bind", t.dir, t.dir))
	err := attempt(func() { t.run(measure) })
	_, unmountErr := output(context.WithoutCancel(ctx), "umount", "--lazy", t.dir)
	check(errors.Join(err, unmountErr))
}

// run starts Consul and the agent, measures, and ends them.
func (t *trial) run(measure func(*trial)) {
	t.tasks = must(newRecorder(t.path("records")))
	defer t.tasks.fifo.Close()
	syscall.Sync() // so that no fsync pays for what an earlier trial wrote

	consul := must(devconsul.Start(t.ctx, devconsul.Options{Ports: devconsul.Ports{HTTP: consulPort, GRPC: 8502, Server: 8300, SerfLAN: 8301}}))
	defer consul.Kill()
	t.consulPID = consul.PID()
	if t.joined {
		defer t.startServer().Kill()
	}
	defer t.killAll()
	err := attempt(func() {
		t.startAgent()
		measure(t)
	})
	if err != nil {
		text := readFile(t.path("agent.log"))
		failf("%w\nThe agent's log ends:\n%s", err, text[max(len(text)-2000, 0):])
	}
}

func (t *trial) path(name string) string { return filepath.Join(t.dir, name) }

// processes are the trial's agent and everything that it has started, tasks included.
func (t *trial) processes() []process {
	return slices.DeleteFunc(listProcesses(), func(p process) bool {
		return p.PID == 1 || p.PID == os.Getpid() || p.PID == t.consulPID || p.PID == t.serverPID
	})
}

// runtimeProcesses are the agent and every helper, whatever it is called.
func (t *trial) runtimeProcesses() []process {
	return slices.DeleteFunc(t.processes(), func(p process) bool { return p.program == t.work.task() || p.name == filepath.Base(os.Args[0]) })
}

// killAll ends the agent and all that it started, and removes their control groups.
func (t *trial) killAll() {
	if t.agentProcess != nil {
		t.agentProcess.Stop(30 * time.Second)
	}
	testenv.KillAll("", func() (pids []int) {
		for _, p := range t.processes() {
			pids = append(pids, p.PID)
		}
		return pids
	})
}

// until polls done. The pause grows with the cost of a poll and with the time waited, so
// that polling takes little CPU from the work that it waits for.
func (t *trial) until(what string, done func() bool) {
	during("waiting until "+what, func() {
		began := time.Now()
		for asked := began; !done(); asked = time.Now() {
			t.pause(max(5*time.Millisecond, time.Since(began)/20, min(4*time.Since(asked), time.Second/2)))
		}
	})
}

func (t *trial) pause(d time.Duration) {
	select {
	case <-t.ctx.Done():
		check(t.ctx.Err())
	case <-time.After(d):
	}
}

// record adds this run's value of a measure.
func (t *trial) record(m measure, value float64) {
	t.results.add(m, t.subject.asClient(t.joined), value)
	log.Printf("%s: %s: %s", t.name, m.title, m.unit(value))
}

// memory is the PSS of the runtime's processes.
func (t *trial) memory() float64 {
	used := sharesOf(t.runtimeProcesses(), process.pss)
	log.Printf("%s:   PSS: %s", t.name, used.format(size))
	return used.total()
}

// phase runs some work, logs who used the CPU meanwhile, and saves the profiles of it.
func (t *trial) phase(name string, work func()) {
	t.saveProfiles(t.path("unwanted"))
	everyone := func() []process {
		return append(t.runtimeProcesses(), process{Proc: procfs.Proc{PID: t.consulPID}, name: "consul"})
	}
	before := map[int]time.Duration{}
	for _, p := range everyone() {
		before[p.PID] = p.ownCPU()
	}
	during(name, work)
	used := sharesOf(everyone(), func(p process) float64 { return max(p.ownCPU()-before[p.PID], 0).Seconds() })
	log.Printf("%s:   CPU for %s: %s", t.name, name, used.format(duration))
	t.saveProfiles(filepath.Join(t.profile, t.name+"."+name))
}

// saveProfiles asks package probe, in each of Troupe's processes, to write its profiles.
func (t *trial) saveProfiles(prefix string) {
	if t.profile == "" || t.subject != troupe {
		return
	}
	prefix = must(filepath.Abs(prefix))
	check(os.MkdirAll(t.profile, 0o755))
	for _, p := range t.runtimeProcesses() {
		conn, err := net.Dial("unix", fmt.Sprint("@troupe-probe-", p.PID))
		if err != nil {
			log.Printf("%s: no profile of %s: %v", t.name, p.name, err)
			continue
		}
		fmt.Fprintf(conn, "%s.%s\n", prefix, strings.TrimPrefix(p.name, "troupe-"))
		errorText, _ := io.ReadAll(conn)
		if conn.Close(); len(errorText) > 0 {
			failf("profiling %s: %s", p.name, errorText)
		}
	}
}
