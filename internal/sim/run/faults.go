package run

import (
	"slices"
	"strconv"
	"time"

	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/internal/sim/simnode"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// fault injects one fault into a run. It chooses its target when it is called.
type fault func(*run, rng)

// The kinds of fault are mishaps, then operations, then upsets. One that appears twice is twice as likely.
var mishaps = []fault{
	(*run).changeData, (*run).changeData, (*run).changeData, (*run).corruptData,
	(*run).crashTask, (*run).crashTask, (*run).misbehave, (*run).failCheck,
	(*run).failEffects, (*run).failEffects, (*run).slowEffects, (*run).failDisk,
	(*run).disruptConsul, (*run).disruptConsul, (*run).disruptVault, (*run).loseToken, (*run).disruptHost,
	(*run).loseStore,
	(*run).degrade, (*run).disruptDriver, (*run).killChild, (*run).disruptNetwork, (*run).shutDown,
	(*run).panicActor, (*run).panicActor, (*run).crashAgent, (*run).crashAgent, (*run).reboot,
}

// operations are what operators do to jobs. A scenario that changes the jobs has none.
var operations = []fault{
	(*run).update, (*run).update, (*run).update, (*run).stopJob, (*run).stopAlloc, (*run).restart, (*run).signal, (*run).operateDeployment,
	(*run).scale,
}

var upsets = []fault{(*run).syncNomad, (*run).restartConsulWithData, (*run).restartConsulWithData}

// plan schedules the faults, and returns how many there are. A seed uses only a few
// kinds, and often in bursts, which finds more bugs than an even mix does.
func (r *run) plan(d rng) int {
	faults, operated := slices.Concat(mishaps, operations, upsets), !r.options.Scenario.rehearses()
	if !operated {
		faults = slices.Concat(mishaps, upsets)
	}
	kinds := make([]fault, 2+d.IntN(6))
	for i := range kinds {
		kinds[i] = pick(d, faults...)
	}
	if operated {
		kinds = append(kinds, faultsFor(pick(d, r.jobs...))...)
	}
	if r.servers != nil {
		for range 1 + d.IntN(6) {
			kinds = append(kinds, pick(d, serverFaults...))
		}
	}
	count, at := d.IntN(pick(d, 5, 10, 16)), time.Duration(0)
	for number := 1; number <= count; number++ {
		if d.oneIn(2) {
			at += d.upTo(pick(d, r.latency, 4*r.latency, 20*r.latency, 400*time.Millisecond))
		} else {
			at = d.upTo(r.faultPeriod)
		}
		r.schedule(number, at, pick(d, kinds...))
	}
	if d := newRNG(r.options.Seed, moveStream); r.servers == nil && d.oneIn(10) {
		count++
		r.schedule(count, pick(d, d.upTo(r.faultPeriod), at+d.upTo(20*r.latency)), (*run).move)
	}
	return count
}

func (r *run) schedule(number int, at time.Duration, fault fault) {
	if r.options.Keep == nil || r.options.Keep(number) {
		r.kept++
		r.later(at, func() {
			r.node.NotePrefix = "fault " + strconv.Itoa(number) + ": "
			fault(r, newRNG(r.options.Seed, firstFaultStream+uint64(number)))
			r.node.NotePrefix = ""
		})
	}
}

// faultsFor returns the faults that exercise the features which a job uses.
func faultsFor(job *messages.Job) (kinds []fault) {
	group := job.Groups[0]
	if len(group.Tasks[0].Templates) > 0 {
		kinds = append(kinds, (*run).changeData)
	}
	if len(group.Tasks[0].Secrets) > 0 {
		kinds = append(kinds, (*run).changeData, (*run).corruptData)
	}
	if group.Update.MaxParallel > 0 {
		kinds = append(kinds, (*run).update, (*run).updateBadly)
	}
	if group.Update.MaxParallel > 0 && group.Count > 1 {
		kinds = append(kinds, (*run).scaleAfterFailure)
		kinds = append(kinds, (*run).corruptData, (*run).restartJob)
	}
	if group.Update.Canary > 0 {
		kinds = append(kinds, (*run).promoteThenFail)
	}
	if group.StickyDisk {
		kinds = append(kinds, (*run).update, (*run).update)
	}
	return kinds
}

// faultDuration picks how long a fault lasts.
func (r *run) faultDuration(d rng) time.Duration {
	return (10*time.Millisecond + d.upTo(pick(d, r.faultPeriod/20, r.faultPeriod/3, r.faultPeriod))).Round(time.Millisecond)
}

func freshValue(d rng) string { return "v" + strconv.Itoa(d.IntN(100_000)) }

func (r *run) changeData(d rng) {
	datum := pick(d, r.node.World.Data()...)
	if datum.Kind == "" {
		return
	}
	r.node.Set(datum, freshValue(d))
	again := func() { r.node.Set(datum, freshValue(d)) }
	switch d.IntN(8) {
	case 0: // it flaps
		for i := range 6 {
			r.later(time.Duration(i+1)*30*time.Millisecond, again)
		}
	case 1, 2: // it changes again while the task is being told
		r.delayAnswers("SignalTask", "RunScript", "StartTask")
		r.later(d.upTo(500*time.Millisecond), again)
	case 3, 4: // something else happens on its way to the task
		r.delayAnswers("WaitTask")
		fault := pick(d, (*run).crashTask, (*run).crashTask, (*run).crashAgent, (*run).panicActor, (*run).restart)
		r.later(d.upTo(5*r.latency), func() { fault(r, d) })
	}
}

// delayAnswers widens, for a second, the gap in which an actor does not yet know what has happened.
func (r *run) delayAnswers(effects ...string) {
	w := r.node.World
	for _, effect := range effects {
		w.Inject(model.Injection{Effect: effect, Delay: 300 * time.Millisecond, Late: true, Until: w.Now().Add(time.Second)})
	}
}

func (r *run) corruptData(d rng) {
	datum := pick(d, r.node.World.Data()...)
	if datum.Kind == "" {
		return
	}
	if value := pick(d, "", model.Poison, model.Unhealthy, model.Crashing); value != "" {
		r.node.Set(datum, value)
	} else {
		r.node.Note("%s %s is deleted", datum.Kind, datum.Name)
		r.node.World.Delete(datum)
	}
	r.corrupted = append(r.corrupted, datum)
}

func (r *run) crashTask(d rng) {
	if p := pick(d, r.node.World.Running()...); p != nil {
		exit := pick(d, messages.Exit{Code: 1}, messages.Exit{}, messages.Exit{Signal: "SIGSEGV"}, messages.Exit{OOM: true}, messages.Exit{Unknown: true})
		r.node.Note("%s ends: %s", p.Run.Task, exit)
		r.node.World.Exit(p, exit)
	}
}

var misbehaviours = []struct {
	what   string
	change func(*model.Behaviour)
}{
	{"ignores signals", func(b *model.Behaviour) { b.IgnoreSignals = true }},
	{"is slow to stop", func(b *model.Behaviour) { b.StopAfter = 700 * time.Millisecond }},
	{"hangs", func(b *model.Behaviour) { b.Unhealthy, b.IgnoreSignals = true, true }},
	{"is unhealthy", func(b *model.Behaviour) { b.Unhealthy = true }},
	{"fails its scripts", func(b *model.Behaviour) { b.FailScripts = true }},
	{"crashes after each start", func(b *model.Behaviour) { b.ExitAfter, b.ExitCode = 150*time.Millisecond, 1 }},
	{"crashes after each start", func(b *model.Behaviour) { b.ExitAfter, b.ExitCode = time.Millisecond, 1 }},
	{"cannot start", func(b *model.Behaviour) { b.FailStart = effect.Failed }},
}

func (r *run) misbehave(d rng) {
	task, how := messages.TaskRef{Name: r.anyTask(d).Name}, pick(d, misbehaviours...)
	if task.Name == "" {
		return
	}
	r.node.Note("task %s %s", task.Name, how.what)
	r.node.Behave(task, how.change)
	if d.oneIn(2) {
		r.crashTask(d)
	}
}

func (r *run) failCheck(d rng) {
	a, _, _ := r.anyAlloc(d)
	name, status := pick(d, a.Services.Endpoints...).Service.Name, pick(d, messages.Critical, messages.Critical, messages.Warning)
	if name != "" {
		r.node.Note("the checks of %s are %s", name, status)
		r.node.World.SetCheck(name, status)
	}
}

// family lists the effects of one feature, with the kinds of fault that each can have.
type family []struct {
	effect string
	kinds  []effect.FaultKind
}

// fallibleWhenJoined has the effects that only a joined node asks for.
var fallibleWhenJoined = []family{
	{{"Connect", lostCall}, {"RegisterNode", remote}, {"Heartbeat", remote}},
	{{"WatchAllocs", remote}, {"FetchAllocs", remote}, {"WatchRemoteAlloc", lostCall}, {"UpdateAllocs", remote}, {"SyncServices", remote}, {"FindRemoteInstances", remote}},
}

// fallible has all others.
var fallible = []family{
	{{"StartTask", anyKind}, {"InspectTask", recoverable}, {"WaitTask", recoverable}, {"RemoveRun", recoverable}},
	{{"SignalTask", recoverable}, {"KillTask", recoverable}, {"RunScript", recoverable}, {"RunCheck", recoverable}, {"ReadCheckOutput", recoverable}},
	{{"PrepareTask", anyKind}, {"FetchArtifact", anyKind}, {"Render", recoverable}, {"WriteToken", recoverable}},
	{{"ClaimPorts", recoverable}, {"InheritData", anyKind}, {"MigrateData", anyKind}, {"PrepareAlloc", anyKind}, {"ReleaseAlloc", recoverable}, {"RemoveAlloc", recoverable}, {"ListAllocs", recoverable}, {"NextLaunch", recoverable}},
	{{"WatchKeeper", recoverable}, {"PingDriver", recoverable}, {"WatchAddress", recoverable}, {"CheckAddress", recoverable}, {"ReadAttributes", recoverable}, {"WatchImages", recoverable}, {"RemoveImage", recoverable}},
	{{"OpenSocket", anyKind}, {"CloseSocket", recoverable}, {"Bootstrap", anyKind}, {"ProbeEnvoy", recoverable}, {"ReadFacts", remote}, {"WriteConfigEntry", remote}},
	{{"RegisterService", remote}, {"DeregisterService", remote}, {"ListServices", remote}, {"ListChecks", remote}, {"UpdateCheck", remote}, {"FindInstances", remote}},
	{{"Fetch", remote}, {"Poll", remote}, {"CreateIdentity", remote}, {"CheckIdentity", remote}, {"RevokeIdentity", remote}},
	{{"CreateToken", remote}, {"RevokeLostToken", remote}, {"InspectToken", recoverable}, {"RenewToken", remote}, {"RevokeToken", remote}, {"RenewLease", remote}, {"ProvideIdentity", remote}},
}

var (
	recoverable = []effect.FaultKind{effect.Failed, effect.Unreachable, effect.NodeTrouble}
	anyKind     = []effect.FaultKind{effect.Failed, effect.Failed, effect.Unreachable, effect.NodeTrouble, effect.NodeTrouble, effect.Fatal}
	lostCall    = []effect.FaultKind{effect.Unreachable, effect.Unreachable, effect.Failed}
	remote      = []effect.FaultKind{effect.Unreachable, effect.Unreachable, effect.Busy, effect.Denied, effect.Failed}
)

func (r *run) fallible() []family {
	if r.node.World.Node.Joined() {
		return slices.Concat(fallible, fallibleWhenJoined, fallibleWhenJoined)
	}
	return fallible
}

// failEffects makes a family of effects unreliable, or all of them.
func (r *run) failEffects(d rng) {
	duration, skip, families := r.faultDuration(d), pick(d, 0, 0.5), r.fallible()
	if d.oneIn(3) {
		skip = 0.75
	} else {
		families = families[d.IntN(len(families)):][:1]
	}
	for _, family := range families {
		for _, f := range family {
			t := model.Injection{Effect: f.effect, Kind: pick(d, f.kinds...), Skip: skip, Until: r.node.World.Now().Add(duration)}
			t.Late = t.Kind == effect.Unreachable && d.oneIn(2)
			r.node.World.Inject(t)
		}
	}
	what := "all effects"
	if len(families) == 1 {
		what = families[0][0].effect + " and related effects"
	}
	r.node.Note("%.0f%% of %s fail for %s", 100-100*skip, what, duration)
}

func (r *run) slowEffects(d rng) {
	effect := pick(d, "Commit", "StartTask", "Render", pick(d, pick(d, r.fallible()...)...).effect, pick(d, pick(d, r.fallible()...)...).effect)
	duration, delay := r.faultDuration(d), d.millis(50, 400, 1500)
	r.node.Note("%s takes %s longer, for %s", effect, delay, duration)
	r.node.World.Inject(model.Injection{Effect: effect, Delay: delay, Late: d.oneIn(2), Until: r.node.World.Now().Add(duration)})
}

func (r *run) failDisk(d rng) {
	duration := r.faultDuration(d)
	r.node.Note("the disk fails for %s", duration)
	for _, eff := range []string{"Commit", "Render"}[:1+d.IntN(2)] {
		r.node.World.Inject(model.Injection{Effect: eff, Kind: effect.Failed, Late: d.oneIn(4), Until: r.node.World.Now().Add(duration)})
	}
}

func (r *run) outage(d rng, server string, set func(model.Condition)) {
	condition, duration := pick(d, model.Down, model.Down, model.Denying, model.Busy), r.faultDuration(d)
	r.node.Note("%s: %s, for %s", server, condition, duration)
	set(condition)
	r.later(duration, func() {
		r.node.Note("%s: up", server)
		set(model.Up)
	})
}

func (r *run) disruptConsul(d rng) {
	switch w := r.node.World; d.IntN(5) {
	case 0, 1:
		r.restartConsul()
	case 2:
		r.node.Note("Consul resets its index")
		w.ResetIndex()
	default:
		r.outage(d, "Consul", w.SetConsul)
	}
}

// restartConsul keeps Consul away for longer than any effect is under way. A real
// restart is never so quick that a watch misses it between two requests.
func (r *run) restartConsul() {
	w := r.node.World
	r.node.Note("Consul restarts empty")
	w.RestartConsul()
	w.SetConsul(model.Down)
	w.After(35*r.latency, func() { w.SetConsul(model.Up) })
}

func (r *run) disruptVault(d rng) {
	w := r.node.World
	if task := r.anyTask(d); d.oneIn(2) && w.Vault.Tokens[task] != nil {
		r.node.Note("the Vault token of %s is revoked", task)
		w.ExpireToken(task)
		return
	}
	r.outage(d, "Vault", w.SetVault)
}

func (r *run) disruptHost(d rng) {
	w := r.node.World
	a, _, _ := r.anyAlloc(d)
	if sockets := w.Alloc(a.Status.ID).Sockets; len(sockets) > 0 {
		kind := effect.GRPCSocket
		if !sockets[kind] {
			kind = effect.HTTPSocket
		}
		r.node.Note("the listener on %s of %s fails", kind, a.Status.ID)
		w.BreakSocket(effect.SocketRef{Alloc: a.Status.ID, Kind: kind})
		return
	}
	r.node.Note("other programs take ports")
	for _, port := range []int{8080, 9090, w.Node.MinPort, w.Node.MinPort + 1, w.Node.MinPort + 2} {
		w.TakePort(port, true)
	}
}

func (r *run) panicActor(d rng) {
	if !d.oneIn(4) {
		inject := peer.InjectPanic{After: 1 + d.IntN(pick(d, 5, 40)), Late: d.oneIn(2)}
		r.node.Note("handler call %d from now panics", inject.After)
		r.node.Inject(inject)
		return
	}
	trap, times := simnode.Trap{Actor: pick(d, r.options.Kinds...).Name}, pick(d, 1, 1, 2, 6)
	r.node.Note("the next %d messages to a %s actor make it panic", times, trap.Actor)
	for range times {
		r.node.SetTrap(trap)
	}
}

func (r *run) crashAgent(d rng) {
	r.node.Note("the agent is killed")
	r.node.Crash()
	r.restartAgentLater(d)
}

func (r *run) reboot(d rng) {
	r.node.Note("the machine loses power")
	r.node.Reboot()
	r.restartAgentLater(d)
}

func (r *run) restartAgentLater(d rng) {
	if d.oneIn(4) {
		r.node.World.AddLeftoverAlloc("left-over")
	}
	r.later(pick(d, time.Millisecond, time.Millisecond, r.faultDuration(d)), r.startAgent)
}

func (r *run) startAgent() {
	if !r.node.Up() {
		r.node.Note("an agent starts")
		r.node.Start()
	}
}
