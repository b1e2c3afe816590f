package check

import (
	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// The methods of notifying a run of a change. For a signal, the method is its name.
const (
	byRestart = "restart"
	byScript  = "script"
)

// notifications counts the restarts, signals and scripts that a run may get. Each change allows
// one, and so does each crash or panic, after which the actor may not know that it has sent it.
type notifications struct {
	allowed     map[string]int // by method; a key is never deleted
	allowedAt   map[string]messages.Time
	userSignals map[messages.Signal]int
	disruptions int // the crashes and panics that have been counted

	// notified holds the versions of the files that were on disk at each notification.
	notified map[notification]bool
}

type notification struct {
	method, path string
	rev          effect.Rev
}

func newNotifications(disruptions int) notifications {
	return notifications{
		allowed: map[string]int{}, allowedAt: map[string]messages.Time{}, userSignals: map[messages.Signal]int{},
		disruptions: disruptions, notified: map[notification]bool{},
	}
}

// notifyMethod returns how a task is notified of a change, or "" if it is not.
func notifyMethod(mode messages.ChangeMode, signal messages.Signal) string {
	switch mode {
	case messages.ChangeRestart:
		return byRestart
	case messages.ChangeSignal:
		return string(signal)
	case messages.ChangeScript:
		return byScript
	default:
		return ""
	}
}

// Wrote implements model.Observer.
func (c *Checker) Wrote(ref messages.TaskRef, old, file *model.File) {
	t := c.task(ref)
	if file.Path == model.BootstrapFile {
		t.bootstraps++
	}
	r := t.latest()
	if r == nil {
		return
	}
	for _, template := range t.spec().Templates {
		method := notifyMethod(template.ChangeMode, template.Signal)
		if c.world.Path(ref, template.Destination) != file.Path {
			continue
		}
		if r.rewritten = true; method == byRestart && old != nil {
			c.checkLastGoodFile(t, old)
		}
		// Files that change together share a signal, but each has its own script.
		if r.allowedAt[method] != file.WrittenAt || method == byScript {
			r.allowed[method]++
			if c.world.HasLatency() {
				r.allowedAt[method] = file.WrittenAt
			}
		}
	}
}

func (c *Checker) onToken(ref messages.TaskRef) {
	t, token := c.task(ref), c.world.Vault.Tokens[ref]
	if t.token != "" && t.token != token.Rev {
		t.tokenFresh = true
		c.allowTokenNotification(t)
	}
	t.token = token.Rev
}

func (c *Checker) allowTokenNotification(t *task) {
	if r, vault := t.latest(), t.spec().Vault; r != nil && vault != nil {
		r.allowed[notifyMethod(vault.ChangeMode, vault.Signal)]++
	}
}

// useNotification uses up one notification, and reports whether one was allowed.
func (c *Checker) useNotification(t *task, r *run, method string) bool {
	for w := range r.allowed {
		r.allowed[w] += (c.disruptions - r.disruptions) * max(1, len(t.spec().Templates))
	}
	if r.disruptions = c.disruptions; r.allowed[method] == 0 {
		return false
	}
	r.allowed[method]--
	return true
}

func (c *Checker) checkSignal(e effect.SignalTask) {
	t := c.task(e.Run.Task)
	switch r := t.run(e.Run.Run); {
	case r == nil:
		c.Fail("cause", "%s has no run %d to signal", t.ref, e.Run.Run)
	case t.status.Phase == messages.TaskStopping && e.Signal == t.spec().KillSignal && r.userSignals[e.Signal] == 0:
		c.checkStop(t, r)
	case r.userSignals[e.Signal] > 0:
		r.userSignals[e.Signal]--
		r.signalAt = max(r.signalAt, 1) // it may have been the stop signal
	case !c.useNotification(t, r, string(e.Signal)):
		c.Fail("cause", "%s gets %q, and has been told of every change", t.ref, e.Signal)
	}
}

func (c *Checker) checkScript(e effect.RunScript) {
	t := c.task(e.Run.Task)
	if r := t.run(e.Run.Run); r != nil && t.status.Phase == messages.TaskStopping && !stopsAfterScript(t, r, e.Script, c.world.Now()) {
		c.checkPreStop(t, r, e.Script)
	} else if r == nil || !c.useNotification(t, r, byScript) {
		c.Fail("cause", "%s runs a change script, and has been told of every change", t.ref)
	}
}

func (c *Checker) delivered(ref effect.RunRef, method string) {
	if r := c.task(ref.Task).run(ref.Run); r != nil {
		for path, file := range c.world.Dir(ref.Task).Files {
			r.notified[notification{method, path, file.Rev}] = true
		}
	}
}

func (c *Checker) undelivered(ref effect.RunRef, method string, fault effect.Fault) {
	t := c.task(ref.Task)
	r := t.run(ref.Run)
	if r == nil || fault.Kind == effect.NotFound {
		return
	}
	r.allowed[method]++
	r.stopFailed = true
	if fault.Temporary() {
		return
	}
	t.fatalFault = t.fatalFault || method != byScript
	for _, template := range t.spec().Templates {
		t.fatalFault = t.fatalFault || template.Script != nil && template.Script.FailOnError
	}
	// A script that fails has had its one try.
	c.delivered(ref, method)
}

// hasSeen reports whether a run started with a file as it is, or has been notified of it since.
func (r *run) hasSeen(file *model.File, method string) bool {
	loaded := r.process.Loaded[file.Path]
	return method == "" || loaded != nil && loaded.Rev == file.Rev || r.notified[notification{method, file.Path, file.Rev}]
}
