package check

import (
	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// The ways to tell a run of a change, apart from the signals, which go by their names.
const (
	restartNews = "restart"
	scriptNews  = "script"
)

// news accounts for the changes that a run may be told of. Each change pays for
// one telling, and so does each crash or panic, which may have lost the receipt.
type news struct {
	owed   map[string]int // by way; a way that has ever been owed stays
	paidAt map[string]messages.Time
	byHand map[messages.Signal]int
	upsets int // those that have been paid for

	// told holds the versions of files that were on disk when it was told in their way.
	told map[telling]bool
}

type telling struct {
	way, path string
	rev       effect.Rev
}

func newNews(upsets int) news {
	return news{
		owed: map[string]int{}, paidAt: map[string]messages.Time{}, byHand: map[messages.Signal]int{},
		upsets: upsets, told: map[telling]bool{},
	}
}

// way is how a change is told, or empty if it is not.
func way(mode messages.ChangeMode, signal messages.Signal) string {
	switch mode {
	case messages.ChangeRestart:
		return restartNews
	case messages.ChangeSignal:
		return string(signal)
	case messages.ChangeScript:
		return scriptNews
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
		way := way(template.ChangeMode, template.Signal)
		if c.world.Path(ref, template.Destination) != file.Path {
			continue
		}
		if r.rewritten = true; way == restartNews && old != nil {
			c.checkLastGoodFile(t, old)
		}
		// Files that change together share a signal, but each has its own script.
		if r.paidAt[way] != file.WrittenAt || way == scriptNews {
			r.owed[way]++
			if c.world.Latent() {
				r.paidAt[way] = file.WrittenAt
			}
		}
	}
}

func (c *Checker) onToken(ref messages.TaskRef) {
	t, token := c.task(ref), c.world.Vault.Tokens[ref]
	if t.token != "" && t.token != token.Rev {
		t.tokenFresh = true
		c.tokenNews(t)
	}
	t.token = token.Rev
}

func (c *Checker) tokenNews(t *task) {
	if r, vault := t.latest(), t.spec().Vault; r != nil && vault != nil {
		r.owed[way(vault.ChangeMode, vault.Signal)]++
	}
}

// spend uses up one telling, if the run is owed one.
func (c *Checker) spend(t *task, r *run, way string) bool {
	for w := range r.owed {
		r.owed[w] += (c.upsets - r.upsets) * max(1, len(t.spec().Templates))
	}
	if r.upsets = c.upsets; r.owed[way] == 0 {
		return false
	}
	r.owed[way]--
	return true
}

func (c *Checker) checkSignal(e effect.SignalTask) {
	t := c.task(e.Run.Task)
	switch r := t.run(e.Run.Run); {
	case r == nil:
		c.Fail("cause", "%s has no run %d to signal", t.ref, e.Run.Run)
	case t.status.Phase == messages.TaskStopping && e.Signal == t.spec().KillSignal && r.byHand[e.Signal] == 0:
		c.checkStop(t, r)
	case r.byHand[e.Signal] > 0:
		r.byHand[e.Signal]--
		r.signalAt = max(r.signalAt, 1) // it may have been the stop signal
	case !c.spend(t, r, string(e.Signal)):
		c.Fail("cause", "%s gets %q, and has been told of every change", t.ref, e.Signal)
	}
}

func (c *Checker) checkScript(e effect.RunScript) {
	t := c.task(e.Run.Task)
	if r := t.run(e.Run.Run); r == nil || !c.spend(t, r, scriptNews) {
		c.Fail("cause", "%s runs a change script, and has been told of every change", t.ref)
	}
}

func (c *Checker) delivered(ref effect.RunRef, way string) {
	if r := c.task(ref.Task).run(ref.Run); r != nil {
		for path, file := range c.world.Dir(ref.Task).Files {
			r.told[telling{way, path, file.Rev}] = true
		}
	}
}

func (c *Checker) undelivered(ref effect.RunRef, way string, fault effect.Fault) {
	t := c.task(ref.Task)
	r := t.run(ref.Run)
	if r == nil || fault.Kind == effect.NotFound {
		return
	}
	r.owed[way]++
	r.stopFailed = true
	if fault.Temporary() {
		return
	}
	t.doomed = t.doomed || way != scriptNews
	for _, template := range t.spec().Templates {
		t.doomed = t.doomed || template.Script != nil && template.Script.FailOnError
	}
	// A script that fails has had its one try.
	c.delivered(ref, way)
}

// knows reports whether a run started with a file as it is, or has been told since.
func (r *run) knows(file *model.File, way string) bool {
	loaded := r.process.Loaded[file.Path]
	return way == "" || loaded != nil && loaded.Rev == file.Rev || r.told[telling{way, file.Path, file.Rev}]
}
