// Package task is the actor that takes one task through its life: it prepares
// each start, watches the run, and restarts, signals or stops it.
package task

import (
	"time"

	"github.com/troupe/troupe/actors/identity"
	"github.com/troupe/troupe/actors/templatemgr"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// Kind makes task actors. One is named after its task.
var Kind = loop.Kind{Name: "task", New: func() loop.Actor { return new(task) }}

const (
	stepSlot    loop.Slot = "step"    // the current step of a preparation
	startSlot   loop.Slot = "start"   // StartTask
	inspectSlot loop.Slot = "inspect" // InspectTask
	waitSlot    loop.Slot = "wait"    // WaitTask
	stopSlot    loop.Slot = "stop"    // the stop signal, then the kill
	preStopSlot loop.Slot = "prestop" // the action before that
	removeSlot  loop.Slot = "remove"  // RemoveRun
	changeSlot  loop.Slot = "change"  // the current action of a delivery
	signalSlot  loop.Slot = "signal"  // a signal by hand, for each name
	checkSlot   loop.Slot = "check"   // CheckStart
	envoySlot   loop.Slot = "envoy"   // ProbeEnvoy
)

// record is what outlives an incarnation.
type record struct {
	Phase messages.TaskPhase
	Round int
	Boot  string // the boot in which Run was started

	Run         int // the latest number given to a run
	PID         int
	Address     string
	Advertise   bool          `json:",omitempty"` // its services have Address by default
	StartedAt   messages.Time // in this round
	Ready       bool
	Spec        messages.SpecID // the latest that the run has been compared with
	Connect     connectSettings `json:"Link"`
	RunToRemove int             `json:"Unremoved"` // an ended run that the driver still remembers
	// Stray says that the start of that run failed, and may have left a process all the same.
	Stray bool        `json:",omitempty"`
	OOM   reportedOOM `json:",omitzero"`

	Ending     *ending // why the live run is being ended
	Exit       *messages.Exit
	FinishedAt messages.Time
	Failure    string

	Attempts     attempts
	ResumeAt     messages.Time // the end of a backoff
	Restarts     int
	RestartedAt  messages.Time
	RestartChain []string
	Causes       causes `json:",omitzero"`

	WantsTokens bool `json:"Credentials"`
	Artifacts   artifacts
	// HasDirs says that its directories have been made. DirsLost counts how often they were gone afterwards.
	HasDirs         bool         `json:",omitempty"`
	DirsLost        int          `json:",omitempty"`
	TemplatesActive bool         `json:"Templates"` // its templates are being kept up to date
	Seen            []effect.Rev // the renders that the run knows of
	SeenToken       effect.Rev   // the Vault token that it knows of
	// TokenUseBy is when that token is about to expire.
	TokenUseBy messages.Time `json:",omitempty"`
	// SeenIdentities are the workload identities that it knows of.
	SeenIdentities map[string]peer.HeldIdentity `json:",omitempty"`

	// StartScripts says that the run has yet to get the change scripts that run at its start.
	StartScripts bool `json:",omitempty"`

	// PendingRestart is a restart that somebody has asked for, until the next start.
	PendingRestart *peer.RestartRequest `json:"Asked,omitempty"`
	// Done says that it has finished its work by itself, in this round.
	Done bool `json:",omitempty"`
	// CheckedAt is saved before each CheckStart, to find out whether the store takes writes.
	CheckedAt messages.Time `json:",omitempty"`
}

type task struct {
	Record record
	Events []messages.Event

	// The latest message of each peer. Order.Want is empty until the first order.
	Order        peer.TaskOrder
	Templates    peer.TemplateReport
	Secrets      peer.TemplateReport
	Token        peer.TokenState
	Identity     peer.IdentityState
	Facts        peer.FactsState
	Identities   peer.IdentitiesReport
	Dependencies peer.HealthyState
	Driver       driverNews

	// NeedsInspect is set while it is not known whether Record.Run has a process.
	NeedsInspect     bool
	Preparation      preparation
	Restart          plannedRestart
	StartFaults      int    // temporary ones, in a row
	RemoveFault      string // why the last run is still there; unlike Waiting, it outlasts a phase
	NodeFaults       int    // starts in a row that have failed with NodeTrouble
	Crashes          int
	Corrections      int        // delays in a row that a changed setting has cut short
	ConnectChange    string     // why an update in place calls for a restart
	WrittenToken     effect.Rev // the latest that was written for this run
	Delivery         *delivery
	Signals          messages.Signalling
	Waiting          string
	Stale            string
	Asked            bool   // for the health of the services that it needs
	Awaits           string // as in its report
	ManagerFailed    bool
	IdentitiesFailed bool

	InspectRetry, WaitRetry, StopRetry, RemoveRetry, EnvoyRetry loop.Retry
}

func (t *task) Receive(c *loop.Context, m peer.Message) {
	switch m := m.(type) {
	case peer.Started:
		t.recover(c)
	case peer.TaskOrder:
		t.Order = m
	case peer.TemplateReport:
		if c.From() == c.Child(templatemgr.Kind, templatemgr.Secrets) {
			t.Secrets = m
		} else {
			t.Templates = m
		}
	case peer.TokenState:
		t.Token = m
	case peer.IdentityState:
		t.Identity = m
	case peer.FactsState:
		t.Facts = m
	case peer.IdentitiesReport:
		t.Identities = m
	case peer.HealthyState:
		t.Dependencies = m
	case peer.Gone:
		if m.Who == c.Child(identity.Kind, "") {
			t.IdentitiesFailed = true
		} else {
			t.ManagerFailed = true
		}
	case command.Restart:
		t.onRestart(c, m)
	case command.SendSignal:
		t.onSendSignal(c, m)
	case peer.DriverState:
		t.onDriverState(c, m)
	case effect.Progress:
		t.onProgress(c, m)
	case effect.TaskStarted:
		t.onStarted(c, m)
	case effect.TaskExited:
		t.onExited(c, m)
	case effect.Done:
		t.onDone(c, m.Fault)
	}
}

func (t *task) onDone(c *loop.Context, fault effect.Fault) {
	switch slot, key := c.Slot(); slot {
	case stepSlot:
		t.onStepDone(c, fault)
	case stopSlot:
		t.onStopDone(c, fault)
	case preStopSlot:
		t.onPreStopDone(c, fault)
	case removeSlot:
		t.onRemoved(c, fault)
	case changeSlot:
		t.onActionDone(c, fault)
	case checkSlot:
		t.onStartChecked(c, fault)
	case envoySlot:
		t.onEnvoyProbed(c, fault)
	case signalSlot:
		t.onSignalled(c, messages.Signal(key), fault)
	}
}

// recover is the one path after a spawn, a panic, a restart of the agent and a
// reboot: read the record, and inspect any process that it names.
func (t *task) recover(c *loop.Context) {
	r := &t.Record
	r.Phase = messages.TaskWaiting
	loop.Load(c, "task", r)
	loop.Load(c, "events", &t.Events)
	t.NeedsInspect = r.Phase.Active()
	if n := len(t.Events); n > 0 && t.Events[n-1].At > c.Now() {
		t.shiftTimesBack(t.Events[n-1].At.Sub(c.Now()))
		t.Events[n-1].At = c.Now()
		loop.Save(c, "task", r)
		loop.Save(c, "events", &t.Events)
	}
}

// shiftTimesBack follows a clock that was set back while no agent ran, so that no wait
// grows longer than its policy says.
func (t *task) shiftTimesBack(by time.Duration) {
	r := &t.Record
	times := []*messages.Time{&r.StartedAt, &r.ResumeAt, &r.Attempts.Since}
	if e := r.Ending; e != nil {
		times = append(times, &e.Since, &e.SignalAt, &e.PreStopAt, &e.KillAt)
	}
	for _, at := range times {
		if *at != 0 {
			*at = at.Add(-by)
		}
	}
}

func (t *task) Settle(c *loop.Context) {
	if t.Order.Want == "" {
		return
	}
	if len(t.Events) == 0 {
		t.event(c, messages.EventReceived, "the task is placed on this node")
		t.inheritCrash(c)
	}
	t.joinRound(c)
	t.followToken()
	for before := messages.TaskPhase(""); before != t.Record.Phase; {
		before = t.Record.Phase
		t.advance(c)
	}
	t.removeRun(c)
	t.followDriver(c)
	t.followDependencies(c)
	t.declareWants(c)
	loop.Save(c, "task", &t.Record)
	t.report(c)
}

// advance does what the phase calls for, which may be to enter another.
func (t *task) advance(c *loop.Context) {
	if t.NeedsInspect {
		t.inspect(c)
		return
	}
	r, stop := &t.Record, t.Order.Want == peer.WantStop
	if r.Phase.Alive() && t.WaitRetry.Due(c, waitSlot) {
		c.Do(waitSlot, effect.WaitTask{Run: t.runRef(c, r.Run)})
	}
	switch r.Phase {
	case messages.TaskWaiting, messages.TaskBackoff, messages.TaskPreparing:
		switch failure := t.templateFailure(); {
		case stop:
			t.finish(c, messages.EventKilled, t.Order.Cause)
		case failure != "":
			t.templateFailed(c, failure)
			t.fail(c, messages.EventSetupFailed, failure)
		case t.Order.Want != peer.WantRun, t.Dependencies.Missing(t.awaited(c)) != "":
		case r.Phase == messages.TaskPreparing:
			t.prepare(c)
		case c.Passed(r.ResumeAt):
			t.enter(c, messages.TaskPreparing)
		case t.Templates.Corrected && c.Passed(r.RestartedAt.Add(peer.CorrectionDelay(t.Corrections))):
			t.Corrections++
			t.event(c, messages.EventRestartSignal, "a template has a new value, which cuts the delay short")
			r.ResumeAt = 0
			t.enter(c, messages.TaskPreparing)
		}
	case messages.TaskStarting:
		if stop { // the start may be a long pull, so end it and see how far it got
			c.Cancel(startSlot)
			t.NeedsInspect = true
			t.inspect(c)
		}
	case messages.TaskRunning:
		t.run(c)
	case messages.TaskDraining:
		t.drain(c)
	case messages.TaskStopping:
		t.stop(c)
	case messages.TaskDead:
	}
}

// enter changes the phase, and drops all that belonged to the one before.
func (t *task) enter(c *loop.Context, phase messages.TaskPhase) {
	Chart.Move(&t.Record.Phase, phase)
	t.ConnectChange = ""
	t.Preparation, t.Delivery, t.Waiting, t.StopRetry, t.Restart = preparation{}, nil, "", loop.Retry{}, plannedRestart{}
	for _, slot := range [...]loop.Slot{stepSlot, stopSlot, preStopSlot, changeSlot, checkSlot, envoySlot} {
		c.Cancel(slot)
	}
}

// templateFailure is why the task cannot go on, through no fault of its process.
func (t *task) templateFailure() string {
	if t.ManagerFailed {
		return "its template manager failed too often"
	}
	if t.IdentitiesFailed {
		return "the actor that keeps its identities failed too often"
	}
	return t.Templates.Failure
}

// joinRound follows the allocation into a new round, once the last run is over.
func (t *task) joinRound(c *loop.Context) {
	r := &t.Record
	if r.Phase.Active() && r.Boot != c.Node().BootID {
		t.event(c, messages.EventTerminated, "the machine restarted")
		if runsOnce(t.scope(c)) {
			t.event(c, messages.EventWarning, unknownOutcome)
		}
		t.forgetProvenChange(c)
		r.Causes.NextStart = []messages.Cause{causeNow(c, "the machine restarted")}
		t.NeedsInspect, r.RunToRemove, r.Ending, r.PID, r.Ready = false, r.Run, nil, 0, false
		t.enter(c, messages.TaskWaiting)
	}
	if r.Round == t.Order.Round || r.Phase.Active() {
		return
	}
	r.Round = t.Order.Round
	scope := t.scope(c)
	succeeded := r.Phase == messages.TaskDead && r.Exit != nil && r.Exit.Success()
	if t.Order.Resume && succeeded && scope.Job.Type.Finite() && scope.Task.Hook == messages.Main {
		return
	}
	if r.Run > 0 {
		r.Causes.NextStart, r.Causes.Crash = []messages.Cause{causeNow(c, t.Order.Cause)}, nil
		t.recordRestart(c, []string{t.Order.Cause})
	}
	r.StartedAt, r.FinishedAt, r.ResumeAt, r.Failure, r.Done = 0, 0, 0, "", false
	t.enter(c, messages.TaskWaiting)
}

func (t *task) scope(c *loop.Context) taskenv.Scope {
	return taskenv.NewScope(c.Node(), c.Spec(t.Order.Spec), t.Order.Placement, c.Name())
}

func (t *task) ref(c *loop.Context) messages.TaskRef {
	return messages.TaskRef{Alloc: t.Order.Placement.ID, Name: c.Name()}
}

func (t *task) runRef(c *loop.Context, run int) effect.RunRef {
	return effect.RunRef{Task: t.ref(c), Run: run, Driver: t.scope(c).Task.Driver}
}

func (t *task) declareWants(c *loop.Context) {
	r, scope := &t.Record, t.scope(c)
	// Tokens last as long as the allocation, since one task may leave leased
	// secrets for another.
	r.WantsTokens = r.WantsTokens && !t.Order.Over
	nextRun := 0
	if r.Phase == messages.TaskPreparing {
		nextRun = r.Run + 1
	}
	if scope.Task.Vault != nil {
		var want peer.WantToken
		if r.WantsTokens {
			want = peer.WantToken{Task: t.ref(c), Job: scope.Job.Key, Vault: scope.Task.Vault, Run: nextRun, NewSecrets: scope.Task.Restart.RenderTemplates}
		}
		c.Declare(peer.VaultAddr, want)
	}
	if scope.Task.Role.Kind != "" || scope.Task.ConsulLogin || r.Connect.Identity != "" || c.HasDeclared(peer.ConsulAddr) {
		var want peer.WantIdentity
		if service := t.wantedIdentity(scope); service != "" || scope.Task.ConsulLogin && r.WantsTokens {
			want = peer.WantIdentity{Task: t.ref(c), Service: service, Logins: loginsOf(scope), Run: nextRun}
		}
		c.Declare(peer.ConsulAddr, want)
		c.Declare(peer.ConsulAddr, peer.WantFacts{Since: max(t.Preparation.FactsSince, t.Restart.FactsSince)})
	}
	t.orderIdentities(c, scope)
	t.orderSecrets(c, scope)
	if len(scope.Task.Templates) > 0 && !t.ManagerFailed {
		c.Declare(c.Spawn(templatemgr.Kind, ""), t.templateOrder(c))
	}
}

func (t *task) templateOrder(c *loop.Context) peer.TemplateOrder {
	r := &t.Record
	order := peer.TemplateOrder{
		Spec: t.Order.Spec, Placement: t.Order.Placement, Task: c.Name(),
		Active: r.TemplatesActive && r.Phase != messages.TaskWaiting, Token: t.Token.Rev, TokenUseBy: t.Token.UseBy,
		Withhold:   !t.getsNewFiles() && !runsOnce(t.scope(c)),
		Identities: t.envIdentities(c),
		Repair:     t.Restart.Repairs,
		DirsLost:   r.DirsLost,
		WatchData:  t.Order.WatchData && (r.Run > 0 || r.Failure != ""),
	}
	switch {
	case r.Phase == messages.TaskPreparing && t.Preparation.Step == renderTemplates && t.Order.Want == peer.WantRun:
		order.Starting = r.Run + 1
	case r.Phase == messages.TaskStarting:
		order.Starting = r.Run
	case r.Phase == messages.TaskRunning:
		order.Running, order.Seen = r.Run, r.Seen
		order.Unproven = t.Crashes > 0 && !c.Passed(r.StartedAt.Add(time.Second))
	}
	return order
}
