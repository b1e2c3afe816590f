package task

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// maxSignalDelay is how long a restart that must wait holds signals and scripts back
// with it. A halted rollout must not let a certificate expire in use.
const maxSignalDelay = time.Minute

// delivery is a change on its way to a run. The run has seen it only when every
// action is done, so a crash in between delivers it again and never loses it.
type delivery struct {
	Chain []string

	// The actions that remain, in the order in which they are taken.
	WriteToken bool
	Signals    []messages.Signal
	Scripts    []messages.Script
	Retry      loop.Retry
	// RunEnded is set when the run turns out to have ended. Its exit is on the way.
	RunEnded bool

	Files []effect.Rev
	Token effect.Rev
	// Identities is nil unless one of them is the change.
	Identities map[string]peer.HeldIdentity
}

// run decides what a running task needs, the most urgent need first.
func (t *task) run(c *loop.Context) {
	r, order := &t.Record, t.Order
	switch failure := t.templateFailure(); {
	case order.Want == peer.WantStop:
		t.end(c, thenStop, order.Cause)
	case failure != "":
		t.templateFailed(c, failure)
		t.end(c, thenFail, failure)
	case order.Want == peer.WantRun && order.Services.FailedRun == r.Run:
		t.end(c, thenRetry, order.Services.FailedWhy)
	default:
		if !r.Ready {
			t.awaitEnvoy(c)
		}
		t.deliver(c)
		t.restartWhenSafe(c)
	}
}

// change returns the template manager's decision, if it is for this run as it is now.
func (t *task) change() *peer.Change {
	r, change := &t.Record, t.Templates.Change
	if change == nil || r.Phase != messages.TaskRunning || change.Run != r.Run || !slices.Equal(change.Seen, r.Seen) {
		return nil
	}
	return change
}

func (t *task) nextDelivery(c *loop.Context) *delivery {
	r := &t.Record
	if r.StartScripts {
		return &delivery{Chain: []string{"the task has started, and run_on_first_render is set"}, Files: r.Seen, Token: r.SeenToken, Scripts: startScripts(t.scope(c).Task)}
	}
	if vault := t.scope(c).Task.Vault; t.hasNewToken() && t.Token.Rev != t.WrittenToken {
		t.WrittenToken = t.Token.Rev
		d := &delivery{Chain: []string{tokenReplaced}, Files: r.Seen, Token: t.Token.Rev, WriteToken: !vault.DisableFile}
		switch vault.ChangeMode {
		case messages.ChangeSignal:
			d.Signals = []messages.Signal{vault.Signal}
		case messages.ChangeRestart: // only a new run knows of it
			d.Token = r.SeenToken
		default:
		}
		return d
	}
	if d := t.identityDelivery(c); d != nil {
		return d
	}
	change := t.change()
	if change == nil {
		return nil
	}
	d := &delivery{Chain: change.Chain, Files: change.Files, Token: r.SeenToken, Signals: change.Signals, Scripts: change.Scripts}
	if !change.Restart {
		return d
	}
	since := cmp.Or(t.Restart.Since, c.Now())
	if len(d.Signals)+len(d.Scripts) == 0 || !c.Passed(since.Add(maxSignalDelay)) {
		return nil
	}
	d.Files = change.Partial
	return d
}

func startScripts(spec *messages.Task) (scripts []messages.Script) {
	for _, template := range spec.Templates {
		if template.Script != nil && template.Script.AtStart {
			scripts = append(scripts, *template.Script)
		}
	}
	return scripts
}

const tokenReplaced = "its Vault token was replaced"

func (t *task) hasNewToken() bool { return t.Token.Rev != "" && t.Token.Rev != t.Record.SeenToken }

func (t *task) deliver(c *loop.Context) {
	if t.Delivery == nil {
		t.Delivery = t.nextDelivery(c)
	}
	if t.Delivery == nil {
		return
	}
	d, run := t.Delivery, t.runRef(c, t.Record.Run)
	switch cause := strings.Join(d.Chain, ", "); {
	case d.RunEnded || !d.Retry.Due(c, changeSlot):
	case d.WriteToken:
		c.Do(changeSlot, effect.WriteToken{Task: run.Task})
	case len(d.Signals) > 0:
		if d.Retry.Failures == 0 {
			causes := t.delivers(c, d, fmt.Sprintf("the task was sent %s", d.Signals[0]))
			t.emit(c, messages.Event{Type: messages.EventSignaling, Text: fmt.Sprintf("sending %s: %s", d.Signals[0], cause), Causes: causes})
		}
		c.Do(changeSlot, effect.SignalTask{Run: run, Signal: d.Signals[0]})
	case len(d.Scripts) > 0:
		causes := t.delivers(c, d, "its change script "+d.Scripts[0].Command+" was run")
		t.emit(c, messages.Event{Type: messages.EventScript, Text: fmt.Sprintf("running %s: %s", d.Scripts[0].Command, cause), Causes: causes})
		c.Do(changeSlot, effect.RunScript{Run: run, Script: d.Scripts[0]})
	default:
		t.Record.Seen, t.Record.SeenToken, t.Record.StartScripts = d.Files, d.Token, false
		if d.Identities != nil {
			t.Record.SeenIdentities = d.Identities
		}
		t.Delivery = nil
		t.deliver(c)
	}
}

func (t *task) onActionDone(c *loop.Context, fault effect.Fault) {
	switch d := t.Delivery; {
	case fault.Temporary(), d.WriteToken && !fault.OK():
		d.Retry.Fail(c, loop.DefaultBackoff)
		t.waitFor(c, messages.EventWaiting, "trying again to deliver a change: "+fault.Text)
		return
	case d.WriteToken:
		d.WriteToken = false
	case fault.Kind == effect.NotFound:
		d.RunEnded = true
	case len(d.Signals) > 0 && !fault.OK():
		t.end(c, thenFail, fmt.Sprintf("%s could not be delivered: %s", d.Signals[0], fault.Text))
		return
	case len(d.Signals) > 0:
		d.Signals = d.Signals[1:]
	case !fault.OK() && d.Scripts[0].FailOnError:
		t.end(c, thenFail, fmt.Sprintf("change script %s failed: %s", d.Scripts[0].Command, fault.Text))
		return
	default:
		if !fault.OK() {
			t.event(c, messages.EventWarning, fmt.Sprintf("change script %s failed: %s", d.Scripts[0].Command, fault.Text))
		}
		d.Scripts = d.Scripts[1:]
	}
	t.Delivery.Retry, t.Waiting = loop.Retry{}, ""
}

func (t *task) onSendSignal(c *loop.Context, m command.SendSignal) {
	if !t.Record.Phase.Alive() {
		c.Refuse(effect.Busy, fmt.Sprintf("task %q is not running", c.Name()))
		return
	}
	t.event(c, messages.EventSignaling, fmt.Sprintf("sending %s: it was asked for", m.Signal))
	// As in the kernel, a signal merges with one of its kind that is still pending.
	if slot := signalSlot.For(string(m.Signal)); !c.Busy(slot) {
		if t.Signals.Pending++; t.Signals.Pending == 1 {
			t.Signals.Failure = ""
		}
		c.Do(slot, effect.SignalTask{Run: t.runRef(c, t.Record.Run), Signal: m.Signal})
	}
	c.ReplyNow()
}

func (t *task) onSignalled(c *loop.Context, signal messages.Signal, fault effect.Fault) {
	if t.Signals.Pending--; !fault.OK() {
		t.Signals.Failure = fmt.Sprintf("%s was not delivered: %s", signal, fault.Text)
		t.event(c, messages.EventWarning, t.Signals.Failure)
	}
}
