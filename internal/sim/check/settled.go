package check

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/internal/job/waits"
	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// Unsettled returns a way in which the node has not yet converged, or nil. Once
// the faults have stopped, there must come a time when there is none.
func (c *Checker) Unsettled() *Violation {
	for _, job := range c.view.Jobs() {
		if v := c.unsettledJob(&job.Status); v != nil {
			return v
		}
	}
	if c.joined() {
		if v := c.unsettledLink(); v != nil {
			return v
		}
	}
	for _, id := range c.allocIDs() {
		if v := c.unsettledPlacement(c.allocs[id]); v != nil {
			return v
		}
		if a := c.allocs[id]; a.live() {
			if v := cmp.Or(c.unsettledAlloc(a), c.staleCheck(id), c.unlisted(id)); v != nil {
				return v
			}
		}
	}
	if v := c.Unregistered(); v != nil {
		return v
	}
	if v := c.unsettledDrivers(); v != nil {
		return v
	}
	if len(c.commands) > 0 {
		return c.violation("one reply", "%d commands have no reply", len(c.commands))
	}
	if h := c.view.Health(); h.Consul.Pending+h.Vault.Pending > 0 || h.Store.Trouble != "" {
		return c.violation("converges", "the node still has work to do: Consul %+v, Vault %+v, store %q", h.Consul.Pending, h.Vault.Pending, h.Store.Trouble)
	}
	return c.leftovers()
}

func (a *alloc) live() bool { return a.current && !a.status.State.Final() }

func (c *Checker) unsettledJob(s *messages.JobStatus) *Violation {
	if s.Job == nil || s.Placed || s.Job.Periodic != nil || s.Job.Parameterized != nil {
		return nil
	}
	// A rollout waits for a service or a person, or has failed.
	held := c.lacksService(s.Key.Namespace, waits.Services(s.Job))
	if len(s.Deployments) > 0 {
		d := s.Deployments[0]
		held = held || d.State == messages.DeploymentFailed && d.Version == s.Versions[0].Number
		if d.State == messages.DeploymentRunning {
			if held = held || needsOperator(s.Job, d) || len(s.Unplaced) > 0; !held {
				return c.violation("converges", "the deployment of %s is still running: %s", s.Key, d.Description)
			}
		}
	}
	for _, group := range s.Job.Groups {
		live, outdated, failed := c.countAllocs(s, group.Name)
		want := group.Count
		if s.Job.Type == messages.SystemJob {
			want = min(want, 1)
		}
		switch needless := c.needlessShortage(s, &group); {
		case needless != nil && !c.RestartsExhausted():
			return needless
		case s.Stopped && live > 0:
			return c.violation("converges", "job %s is stopped, and has %d allocations", s.Key, live)
		case s.Stopped || held || s.Unplaced[group.Name] != "" || c.RestartsExhausted():
		case live > want || outdated > 0:
			return c.violation("converges", "%s.%s has %d allocations, %d of them outdated, and wants %d", s.Key, group.Name, live, outdated, want)
		case live < want && !s.Job.Type.Finite() && (!failed || group.Reschedule.Unlimited):
			return c.violation("converges", "%s.%s has %d allocations, and wants %d %q", s.Key, group.Name, live, want, s.Notes)
		}
	}
	return nil
}

func needsOperator(job *messages.Job, d messages.Deployment) bool {
	return slices.ContainsFunc(d.Groups, func(g messages.GroupRollout) bool {
		group := job.Group(g.Group)
		return group != nil && (group.Update.Health == messages.HealthByHand || unpromoted(g) && !group.Update.AutoPromote)
	})
}

func (c *Checker) countAllocs(job *messages.JobStatus, group string) (live, outdated int, failed bool) {
	for _, a := range c.allocs {
		if a.key() != job.Key || a.status.Group != group {
			continue
		}
		if failed = failed || a.status.State == messages.AllocFailed; a.live() {
			if live++; a.status.Spec != job.Job.Spec {
				outdated++
			}
		}
	}
	return live, outdated, failed
}

func (c *Checker) unsettledAlloc(a *alloc) *Violation {
	group, held := a.group(), c.world.Alloc(a.id)
	if a.status.Stop != "" {
		return c.violation("converges", "allocation %s is still stopping: %s", a.id, a.status.Waiting)
	}
	if group.MaxRunDuration > 0 {
		return c.violation("max_run_duration", "allocation %s has not ended", a.id)
	}
	if !held.Prepared && c.lacksPort(a) {
		return nil
	}
	if v := c.unreachable(a); v != nil {
		return v
	}
	for _, kind := range sockets(group) {
		if !held.Sockets[kind] {
			return c.violation("converges", "allocation %s has no %s", a.id, kind)
		}
	}
	blocked := slices.ContainsFunc(group.Tasks, func(spec messages.Task) bool {
		t := c.task(messages.TaskRef{Alloc: a.id, Name: spec.Name})
		return c.lacksData(t) || c.rightlyWaits(t)
	})
	busy := blocked
	for _, spec := range group.Tasks {
		t := c.task(messages.TaskRef{Alloc: a.id, Name: spec.Name})
		once := !spec.Sidecar && (spec.Hook != messages.Main || a.status.Job.Type.Finite())
		switch phase := t.status.Phase; {
		case phase == messages.TaskRunning && t.alive() && t.latest().process.Behaviour.ExitAfter == 0:
			if v := c.unsettledRun(t, t.latest()); v != nil {
				return v
			}
			busy = busy || !spec.Sidecar
		case phase == messages.TaskDead && once && !t.status.Failed:
		case (phase == messages.TaskWaiting || phase == "") && (blocked || spec.Hook == messages.Poststop):
		case phase == messages.TaskPreparing && c.lacksData(t):
		default:
			return c.violation("converges", "%s is %s: %s", t.ref, phase, t.status.Waiting+a.status.Waiting)
		}
	}
	if !busy {
		return c.violation("converges", "allocation %s has nothing left to do, and is %s", a.id, a.status.State)
	}
	return nil
}

// lacksPort reports whether another allocation holds a port that this one must have.
func (c *Checker) lacksPort(a *alloc) bool {
	for _, port := range a.group().Network.Ports {
		number := max(port.Static, a.status.ChosenPorts[port.Label])
		for id := range c.allocs {
			if id != a.id && slices.ContainsFunc(c.world.Alloc(id).Ports, func(p messages.HostPort) bool { return p.Port == number }) {
				return true
			}
		}
	}
	return false
}

// lacksData reports whether a task is right to wait for something that does not exist.
func (c *Checker) lacksData(t *task) bool {
	absent := func(template messages.Template) bool { return c.world.Preview(t.ref, template).Absent }
	return t.status.Phase == messages.TaskPreparing && (c.awaitsSecret(t) || slices.ContainsFunc(t.spec().Templates, absent))
}

func (c *Checker) unsettledRun(t *task, r *run) *Violation {
	w, spec := c.world, t.spec()
	files := w.Dir(t.ref).Files
	if t.connectOutdated(r) {
		return c.violation("newest wiring", "%s runs with the Consul token or the bootstrap of an earlier version", t.ref)
	}
	if why := c.unsettledIdentity(t, r); why != "" {
		return c.violation("credentials", "%s %s", t.ref, why)
	}
	if vault := spec.Vault; vault != nil {
		token, file := w.Vault.Tokens[t.ref], files[model.TokenFile]
		switch {
		case vault.AllowExpiry && !w.Valid(token):
			return nil // so its secrets go stale too
		case !w.Valid(token):
			return c.violation("credentials", "%s has no valid Vault token", t.ref)
		case vault.DisableFile:
		case file == nil || file.Content != string(token.Rev) || !r.hasSeen(file, notifyMethod(vault.ChangeMode, vault.Signal)):
			return c.violation("credentials", "%s has not been given its new Vault token", t.ref)
		}
	}
	// Leases of a few seconds can end faster than the replicas take their turns.
	leasesChurn := c.takesTurns(t.alloc) && t.status.Waiting != "" && slices.ContainsFunc(spec.Templates, func(template messages.Template) bool {
		return w.Preview(t.ref, template).Leased
	})
	for _, template := range spec.Templates {
		file, preview := files[w.Path(t.ref, template.Destination)], w.Preview(t.ref, template)
		switch {
		case template.Script != nil && template.Script.AtStart && !r.startScriptRan:
			return c.violation("newest render", "%s has not run the script of %s since it started", t.ref, template.Destination)
		case file == nil:
			return c.violation("newest render", "%s has no %s", t.ref, template.Destination)
		case template.Once || preview.Absent:
		case preview.Broken && !c.halted(t.alloc):
			return c.violation("newest render", "%s runs on, and its template %s fails", t.ref, template.Destination)
		case preview.Expired:
			return c.violation("newest render", "%s of %s holds a secret whose lease is over", template.Destination, t.ref)
		case preview.Leased && w.Expired(file):
			return c.violation("credentials", "%s of %s is kept with a secret whose lease is over", template.Destination, t.ref)
		case template.ChangeMode == messages.ChangeRestart && (leasesChurn || c.halted(t.alloc)):
		case preview.Inputs != file.Inputs:
			return c.violation("newest render", "%s of %s is out of date", template.Destination, t.ref)
		case leasesChurn:
		case !r.hasSeen(file, notifyMethod(template.ChangeMode, template.Signal)) && !c.halted(t.alloc):
			return c.violation("newest render", "%s has not been told that %s changed", t.ref, template.Destination)
		}
	}
	if t.status.Stale != "" {
		return c.violation("converges", "%s still calls its templates stale: %s", t.ref, t.status.Stale)
	}
	return nil
}

// Unrendered returns a violation if a running task has a file that is out of date.
func (c *Checker) Unrendered() *Violation {
	for _, p := range c.world.Running() {
		t := c.task(p.Run.Task)
		for _, template := range t.spec().Templates {
			file, preview := c.world.Dir(t.ref).Files[c.world.Path(t.ref, template.Destination)], c.world.Preview(t.ref, template)
			inTurn := c.takesTurns(t.alloc) && template.ChangeMode == messages.ChangeRestart
			if !inTurn && t.spec().Vault == nil && file != nil && !template.Once && !preview.Absent && preview.Inputs != file.Inputs {
				return c.violation("newest render", "%s of %s is out of date", template.Destination, t.ref)
			}
		}
	}
	return nil
}

// LongestWait is how long a running task's templates may delay a render.
func (c *Checker) LongestWait() (longest time.Duration) {
	for _, p := range c.world.Running() {
		for _, template := range c.task(p.Run.Task).spec().Templates {
			longest = max(longest, template.WaitMin, template.WaitMax)
		}
	}
	return longest
}

// halted reports whether an unhealthy replica holds template restarts back.
func (c *Checker) halted(a *alloc) bool {
	for _, other := range c.allocs { // one that has failed for good never gets healthy
		if s := other.status; c.takesTurns(a) && other.key() == a.key() && s.State == messages.AllocFailed && s.Next == "" && s.Stop == "" {
			return true
		}
		if c.takesTurns(a) && other.key() == a.key() && other.live() && c.waitsForService(other) { // nor does one whose service is missing
			return true
		}
	}
	return c.takesTurns(a) && slices.ContainsFunc(c.world.Running(), func(p *model.Process) bool {
		return p.Start.Placement.Job == a.key() && !p.Healthy()
	})
}

// Unregistered returns a violation unless Consul and Nomad's servers have exactly the services of what
// runs. Those of a group may be there or not while none of its main tasks is.
func (c *Checker) Unregistered() *Violation {
	wanted := map[string]bool{} // false for those that are merely allowed
	for _, a := range c.allocs {
		if !a.live() || !c.world.Alloc(a.id).Prepared {
			continue
		}
		serving := false
		for _, spec := range a.group().Tasks {
			if c.task(messages.TaskRef{Alloc: a.id, Name: spec.Name}).alive() {
				serving = serving || spec.Hook == messages.Main
				c.addServices(wanted, a, spec.Name, true)
			}
		}
		c.addServices(wanted, a, "", serving)
	}
	held := slices.AppendSeq(slices.Collect(maps.Keys(c.world.Consul.Services)), maps.Keys(c.world.Nomad.State.Services))
	for _, id := range slices.Sorted(maps.Keys(wanted)) {
		if wanted[id] && !slices.Contains(held, id) {
			return c.violation("wanted services", "%s is not registered", id)
		}
	}
	for _, id := range slices.Sorted(slices.Values(held)) {
		if _, ok := wanted[id]; !ok {
			return c.violation("wanted services", "%s is registered, and nothing wants it", id)
		}
	}
	return nil
}

func (c *Checker) addServices(wanted map[string]bool, a *alloc, task string, must bool) {
	scope := taskenv.NewScope(&c.world.Node, a.status.Job, a.status.Placement, task)
	endpoints, _ := scope.Endpoints(taskenv.Advertising{Canary: a.status.Canary})
	for _, e := range endpoints {
		if e.Service.Provider != messages.ConsulProvider {
			held, registered := c.world.Nomad.State.Services[e.ID]
			if c.joined() && (!registered || slices.Equal(held.Service.Tags, e.Service.Tags) && c.world.HasAddress(held.Address)) {
				wanted[e.ID] = must
			}
			continue
		}
		wanted[e.ID] = must
		// An outdated registration counts as another service.
		checks := len(slices.DeleteFunc(e.Probes, messages.Probe.OfGateway))
		if held := c.world.Consul.Services[e.ID]; held != nil && (len(held.Checks) != checks || !slices.Equal(held.Tags, e.Service.Tags) || !c.world.HasAddress(held.Address)) {
			delete(wanted, e.ID)
		}
	}
}

// leftovers returns a violation if a run, a directory or a token belongs to no live allocation.
func (c *Checker) leftovers() *Violation {
	w := c.world
	live := func(id messages.AllocID) bool { return c.allocs[id] != nil && c.allocs[id].live() }
	for _, p := range w.Processes() {
		if t := c.task(p.Run.Task); !live(p.Run.Task.Alloc) || !p.Running() || t.status.Run != p.Run.Run {
			return c.violation("nothing leaked", "run %d of %s has not been removed", p.Run.Run, p.Run.Task)
		}
	}
	for _, id := range w.Allocs() {
		switch held := w.Alloc(id); {
		case c.allocs[id] == nil || !c.allocs[id].current:
			return c.violation("nothing leaked", "allocation %s is on the machine, and the node does not know it", id)
		case !live(id) && (held.Prepared || len(held.Ports) > 0 || len(held.Sockets) > 0):
			return c.violation("nothing leaked", "allocation %s has finished, and has not been released", id)
		}
	}
	var tokens []string
	for task := range w.Vault.Tokens {
		if !live(task.Alloc) {
			tokens = append(tokens, "the Vault token of "+task.String())
		}
	}
	for attempt, task := range w.Vault.Lost {
		if !c.searchRefused[attempt] {
			tokens = append(tokens, "a lost Vault token of "+task.String())
		}
	}
	for task := range w.Consul.Identities {
		if !live(task.Alloc) {
			tokens = append(tokens, "the Consul token of "+task.String())
		}
	}
	if len(tokens) > 0 {
		return c.violation("nothing leaked", "%s has not been revoked", slices.Min(tokens))
	}
	return nil
}

// Leaked returns something that the node still holds, or nil. Once every job has
// been stopped there must come a time when there is nothing; once they have been
// purged, that goes for their records too.
func (c *Checker) Leaked() *Violation {
	for _, id := range c.allocIDs() {
		if a := c.allocs[id]; a.live() {
			return c.violation("converges", "allocation %s is still %s: %s", id, a.status.State, a.status.Waiting)
		}
	}
	if v := c.Unsettled(); v != nil {
		return v
	}
	for _, e := range c.world.InFlight() {
		switch e.(type) {
		case effect.WaitTask, effect.WatchSocket, effect.WatchNetwork:
			return c.violation("nothing leaked", "a %s is still in flight", codec.Name(e))
		}
	}
	if len(c.view.Jobs()) > 0 {
		return nil
	}
	for _, record := range c.world.Records() {
		if strings.HasPrefix(record.Key, "spec#") || strings.Contains(record.Key, "/job:") || strings.Contains(record.Key, "#runs/") {
			return c.violation("nothing leaked", "no job is left, and the store still holds %s", record.Key)
		}
	}
	return nil
}
