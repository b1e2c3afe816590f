// Package check holds the simulator's invariants. It sees what the world sees:
// commands, effects, results, published statuses, and what really happens to
// processes, files and servers. It never looks inside an actor.
//
// Safety is checked as things happen. Unsettled and Leaked say what must hold in
// the end, once the faults have stopped.
package check

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/engine/timeline"
	"github.com/troupe/troupe/internal/engine/view"
	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// restartBudget is how many panics an actor survives in a minute.
const restartBudget = 5

// Violation is a broken invariant.
type Violation struct {
	At        time.Duration // since the start
	Invariant string
	Text      string
}

func (v *Violation) Error() string { return v.Invariant + ": " + v.Text }

// Checker checks one node, across restarts of its agent.
type Checker struct {
	// Violation is the first, or nil. Later ones are mostly its consequences.
	Violation *Violation

	world  *model.Machine
	view   *view.View
	jobs   map[messages.JobKey]*job
	allocs map[messages.AllocID]*alloc
	probes map[string]messages.AllocID
	// The checks of the latest ListChecks that named some, and of the latest whole answer.
	askedChecks  []string
	listedChecks map[string]messages.CheckStatus
	sticky       map[replica]int // the latest data of each
	outages      map[replica]outage
	// freeTurns are the replicas that were down when a change reached them, and have not been healthy since. They need not wait for a turn.
	freeTurns map[replica]bool

	// heldIdentities are the tokens that each task's actor has been told of.
	heldIdentities map[peer.Addr]map[string]peer.HeldIdentity

	// leftBehind are the allocations that the node had when it was last moved.
	leftBehind []*alloc

	lookup  lookup
	machine machine
	link    link
	// overcommitted is the most memory that tasks have had while the node allowed any amount. They may keep it.
	overcommitted int

	commands    map[uint64]command.Command // not yet answered
	effects     map[uint64]request         // likewise
	late        map[uint64]bool            // the commands that came after a later generation
	lastCommand uint64

	step      int
	runsStep  int     // the last in which a parent or a child changed
	savedStep int     // the last whose records are on disk
	draining  []*task // those that have begun to stop a run in this step
	// disruptions counts crashes and panics. After each, the last action may be repeated.
	disruptions, panics int
	disruptedAt         messages.Time // of the last panic, or of the agent's start
	// consulFailed says that a request to Consul has failed.
	consulFailed bool
	// consulRefused says that Consul has refused something for good, or may be too old for it.
	consulRefused bool
	// renewalRefused says that Vault has refused to renew a token or a lease, which then counts as revoked.
	renewalRefused bool
	// searchRefused holds the attempts whose lost tokens Vault has not let the node look for. Those just expire.
	searchRefused map[string]bool
}

type request struct {
	from      peer.Addr
	effect    effect.Effect
	step      int
	at        messages.Time
	notRunYet []string // of a ListChecks: the checks that Consul had not run yet
}

// New returns a checker for a world in which nothing has happened yet.
func New(w *model.Machine, v *view.View) *Checker {
	return &Checker{
		world: w, view: v, jobs: map[messages.JobKey]*job{}, allocs: map[messages.AllocID]*alloc{}, probes: map[string]messages.AllocID{},
		sticky: map[replica]int{}, outages: map[replica]outage{}, freeTurns: map[replica]bool{},
		commands: map[uint64]command.Command{}, effects: map[uint64]request{}, searchRefused: map[string]bool{}, late: map[uint64]bool{},
		heldIdentities: map[peer.Addr]map[string]peer.HeldIdentity{},
	}
}

// Fail records a violation.
func (c *Checker) Fail(invariant, format string, args ...any) {
	if c.Violation == nil {
		c.Violation = c.violation(invariant, format, args...)
	}
}

func (c *Checker) violation(invariant, format string, args ...any) *Violation {
	lines := strings.Split(fmt.Sprintf(format, args...), "\n")
	for i := range lines {
		lines[i] = timeline.Clean(lines[i])
	}
	return &Violation{c.world.Now().Sub(model.Epoch), invariant, strings.Join(lines, "\n")}
}

// Step checks one step of the loop, after the world has been given its effects, and the view its statuses.
func (c *Checker) Step(in loop.Input, outputs []loop.Output) {
	c.step++
	c.checkSender(in, outputs)
	switch m := in.Message.(type) {
	case peer.Boot:
		c.machine = machine{address: m.Node.Address, addressStep: c.step}
		c.link.bootAt, c.disruptedAt = c.world.Now(), c.world.Now()
	case peer.IdentitiesReport:
		c.heldIdentities[in.To] = m.Held
	case command.Command:
		c.onCommand(in.Request, m)
	case effect.Result:
		if r, ok := c.effects[in.Request]; ok {
			delete(c.effects, in.Request)
			c.onResult(r, m)
		}
	}
	// Statuses come first: they describe the state from which the effects came.
	for _, out := range outputs {
		if notice, ok := out.Value.(effect.Notice); ok {
			c.onNotice(out.From, notice)
		}
	}
	for _, t := range c.draining {
		c.onPlannedStop(t)
	}
	c.draining = nil
	for _, out := range outputs {
		switch v := out.Value.(type) {
		case effect.Effect:
			c.effects[out.Request] = request{from: out.From, effect: v, step: c.step, at: c.world.Now()}
			if c.onEffect(v); out.From == peer.ClusterAddr {
				c.onLinkEffect(out.Request, v)
			}
		case effect.Cancel:
			c.onCancel(v.Request)
		case messages.AllocStatus:
			c.checkAlloc(c.alloc(v.ID))
		}
	}
	for _, out := range outputs {
		switch v := out.Value.(type) {
		case messages.TaskStatus:
			c.recordDown(c.alloc(v.Task.Alloc))
		case messages.ServicesStatus:
			c.alloc(v.Alloc).recordChecks(v)
			c.recordDown(c.alloc(v.Alloc))
		}
	}
	c.checkHealthShown(outputs)
	c.checkHeartbeat()
	c.checkRuns()
	c.checkDrivers()
	if in.To == peer.VaultAddr {
		c.checkDeadLeases()
	}
	if _, boot := in.Message.(peer.Boot); boot {
		c.checkNothingLost()
	}
	if used, budget := c.world.Connections(), c.world.Node.ConsulConnections; used > budget {
		c.Fail("connection budget", "the node holds %d connections to Consul, and may hold %d", used, budget)
	}
}

func (c *Checker) onNotice(from peer.Addr, notice effect.Notice) {
	if from != peer.ClusterAddr {
		c.link.statuses++
	}
	switch n := notice.(type) {
	case command.Reply:
		c.onReply(n)
	case messages.JobStatus:
		c.job(n.Key).status = n
		c.checkRevert(&n)
		c.recordRun(&n)
	case messages.AllocStatus:
		c.onAllocStatus(n)
	case messages.TaskStatus:
		c.onTaskStatus(from, n)
	case messages.ServicesStatus:
		for _, endpoint := range n.Endpoints {
			for _, probe := range endpoint.Probes {
				c.probes[probe.ID] = n.Alloc
			}
		}
	case messages.Event:
		if n.Type == messages.EventOOM {
			c.checkOOMEvent(n)
		}
		if n.Type == messages.EventWarning && strings.Contains(n.Text, "cannot be updated") {
			c.alloc(n.Alloc).updateRefused = true
		}
		if n.Type == messages.EventAlloc && n.Text == "restarting its tasks in order" {
			a := c.alloc(n.Alloc)
			if t := c.task(messages.TaskRef{Alloc: a.id, Name: a.group().Tasks[0].Name}); t.status.Phase == messages.TaskRunning {
				c.onPlannedStop(t)
			}
			a.ordered = true
		}
	case messages.Removed:
		c.onRemoved(n)
	case command.ShutdownDone:
		c.onShutdownDone(n)
	}
}

func (c *Checker) onEffect(eff effect.Effect) {
	c.checkLeftBehind(eff)
	switch e := eff.(type) {
	case effect.StartTask:
		c.checkStart(e)
	case effect.FetchArtifact:
		c.checkArtifact(e)
	case effect.SignalTask:
		c.checkSignal(e)
	case effect.RunScript:
		c.checkScript(e)
	case effect.Bootstrap:
		t := c.task(e.Task)
		t.connectSetup.proxyID, t.connectSetup.options = e.ProxyID, taskenv.BootstrapOptions(t.alloc.group(), t.spec().Role)
	case effect.CreateIdentity:
		c.task(e.Task).connectSetup.identity = e.Service
	case effect.KillTask:
		c.checkKill(e.Run)
	case effect.RemoveRun:
		c.checkRemoval(e.Run)
	case effect.ReleaseAlloc:
		c.checkRelease(e.Alloc)
	case effect.RemoveAlloc:
		c.checkDeletion(e.Alloc)
		c.checkRelease(e.Alloc)
		c.checkDataKept(e.Alloc)
	case effect.Render:
		c.task(e.Task).renderStep = c.step
	case effect.RevokeToken:
		c.checkRevocation(e.Task, "Vault token")
	case effect.RevokeIdentity:
		c.checkRevocation(e.Task, "Consul token")
	}
}

// onResult records the failures that justify what an actor does next.
func (c *Checker) onResult(r request, result effect.Result) {
	if r.from == peer.ClusterAddr {
		c.onLinkResult(r, result)
	}
	fault := result.Failure()
	if r.from == peer.ConsulAddr && !fault.OK() {
		c.consulFailed = true
		c.consulRefused = c.consulRefused || fault.Kind == effect.Fatal
	}
	switch m := result.(type) {
	case effect.ChecksFound:
		if e, _ := r.effect.(effect.ListChecks); m.OK() && e.Again != m.Number {
			c.listedChecks = m.Checks
		}
		for id, status := range c.listedChecks {
			if m.OK() && !slices.Contains(r.notRunYet, id) {
				c.recordCheck(id, status)
			}
		}
	case effect.InstancesFound:
		if r.from == peer.ConsulAddr {
			c.lookup = lookup{m.Services, c.world.Now()}
		}
	case effect.AddressFound:
		if m.OK() {
			c.machine.address, c.machine.addressStep = m.Address, c.step
		}
	case effect.Facts:
		c.consulRefused = c.consulRefused || m.OK() && m.Version != model.ConsulVersion
	case effect.Checked:
		if e, ok := r.effect.(effect.RunCheck); ok && m.OK() {
			c.recordCheck(e.Probe.ID, m.Status)
		}
	case effect.Rendered:
		if e, ok := r.effect.(effect.Render); ok {
			t := c.task(e.Task)
			t.renderedStep = c.step
			c.checkSecretsKept(t)
			for _, template := range m.Templates {
				t.fatalFault = t.fatalFault || template.Fault.Kind == effect.Fatal
				c.checkReads(e.Task, template)
			}
		}
	}
	if e, ok := r.effect.(effect.RunScript); ok {
		c.onScriptEnded(e, fault)
	}
	if fault.OK() {
		return
	}
	switch e := r.effect.(type) {
	case effect.SignalTask:
		c.undelivered(e.Run, string(e.Signal), fault)
	case effect.RunScript:
		c.undelivered(e.Run, byScript, fault)
	case effect.Render:
		t := c.task(e.Task)
		t.fatalFault, t.renderLost = t.fatalFault || fault.Kind == effect.Fatal, true
	case effect.StartTask:
		if run := c.task(e.Run.Task).run(e.Run.Run); run != nil {
			run.nodeTrouble = fault.Kind == effect.NodeTrouble
		}
	}
	if fault.Kind == effect.NodeTrouble { // it is no reason to fail or stop anything
		return
	}
	switch e := r.effect.(type) {
	case effect.RenewToken, effect.RenewLease:
		c.renewalRefused = c.renewalRefused || !fault.Temporary()
	case effect.RevokeLostToken:
		c.searchRefused[e.Attempt] = c.searchRefused[e.Attempt] || !fault.Temporary()
	case effect.PrepareTask:
		c.task(e.Task).setupFailed = true
	case effect.FetchArtifact:
		c.task(e.Task).setupFailed = true
	case effect.Bootstrap:
		c.task(e.Task).setupFailed = true
	case effect.WriteToken:
		c.task(e.Task).setupFailed = true
	case effect.CreateToken:
		c.task(e.Task).setupFailed = true
	case effect.StartTask:
		c.task(e.Run.Task).setupFailed = true
	case effect.OpenSocket:
		c.alloc(e.Socket.Alloc).fatalFault = c.alloc(e.Socket.Alloc).fatalFault || fault.Kind == effect.Fatal
	case effect.InheritData:
		c.alloc(e.Alloc).fatalFault = c.alloc(e.Alloc).fatalFault || !fault.Temporary()
	case effect.PrepareAlloc:
		c.alloc(e.Alloc).fatalFault = c.alloc(e.Alloc).fatalFault || !fault.Temporary()
	}
}

func (c *Checker) onCancel(id uint64) {
	if c.effects[id].from == peer.ClusterAddr { // An answer that still comes tells the link nothing.
		delete(c.effects, id)
	}
	if e, ok := c.effects[id].effect.(effect.SignalTask); ok {
		c.undelivered(e.Run, string(e.Signal), effect.Fault{Kind: effect.Unreachable})
	}
}

// Applied implements model.Observer.
func (c *Checker) Applied(id uint64, eff effect.Effect) {
	switch e := eff.(type) {
	case effect.Commit:
		c.onCommitted(c.effects[id].step, e)
	case effect.OpenSocket:
		c.alloc(e.Socket.Alloc).sockets[e.Socket.Kind] = true
	case effect.ListChecks:
		c.recordChecksNotRun(id, e)
	case effect.CreateToken:
		c.onToken(e.Task)
	case effect.ProvideIdentity:
		c.onIdentity(e)
	case effect.SignalTask:
		c.delivered(e.Run, string(e.Signal))
	case effect.RunScript:
		c.delivered(e.Run, byScript)
	case effect.DeregisterService:
		for _, a := range c.allocs {
			if strings.HasPrefix(e.ID, a.servicePrefix) && a.deregistered[e.ID] == 0 {
				a.deregistered[e.ID] = c.world.Now()
			}
		}
	case effect.RegisterService:
		for _, a := range c.allocs {
			delete(a.deregistered, e.ID)
		}
	}
}

// Panicked records that an actor has lost what it had not saved.
func (c *Checker) Panicked(who peer.Addr) {
	c.panics++
	c.disruptedAt = c.world.Now()
	c.disruptions++
	if who == peer.NodeAddr {
		c.machine.panicStep = c.step + 1 // Step is yet to see it
	}
	if who == peer.ClusterAddr || who == peer.NodeAddr {
		c.link.beatAt, c.link.bootAt = 0, c.world.Now()
		for _, a := range c.allocs {
			a.forget(c.step - 1)
		}
	}
	if who == peer.ConsulAddr || who == peer.NodeAddr {
		c.world.OrphanConnections()
	}
}

// RestartsExhausted reports whether some actor may have used up its restarts, which fails its allocation.
func (c *Checker) RestartsExhausted() bool { return c.panics > restartBudget }

// Crashed records that the agent has died, and with a reboot every process too.
func (c *Checker) Crashed(reboot bool) {
	c.disruptions++
	clear(c.commands)
	clear(c.effects)
	c.lookup = lookup{}
	c.forgetUnsavedRuns()
	for _, a := range c.allocs {
		if a.crashed(reboot, c.savedStep); reboot || c.machine.suspendSaved && !c.RestartsExhausted() {
			c.hold(a)
		}
	}
	c.machine, c.link.beatAt, c.link.answeredAt = machine{}, 0, c.link.savedAt
}
