package task

import (
	"fmt"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// step is a step of the preparation that comes before every start. Apart from
// downloads, none is skipped for having been done before: a reboot may have undone it.
type step int

const (
	makeDirectories step = iota
	writeVaultToken
	awaitIdentity
	provideIdentities
	fetchSecrets
	fetchArtifacts
	awaitRegistration
	resolveEnvoy
	bootstrapEnvoy
	renderTemplates
)

// artifactTries is how often a download that broke off is tried before it counts
// against the restart policy.
const artifactTries = 3

// poststopTimeout is how long one step may hold a poststop task up. Its
// allocation's successor waits for it.
const poststopTimeout = 5 * time.Minute

// vaultCheckTimeout is how long a start waits to learn whether the token and the secrets
// that the task has are still good. A Vault that hangs must not keep it down.
const vaultCheckTimeout = 5 * time.Second

// artifacts counts how far the downloads have got.
type artifacts struct {
	Boot          string
	Done          int // in that boot
	DoneInAnyBoot int `json:"Ever"`
}

type preparation struct {
	Step       step
	Since      messages.Time // of the step's first attempt
	Retry      loop.Retry
	NodeFaults int

	Token      effect.Rev // the one that was written
	FactsSince messages.Time
	Envoy      envoy
	Connect    connectSettings // as far as the steps have made it
}

func (t *task) finishStep() {
	p := &t.Preparation
	p.Step++
	p.Since, p.Retry, t.Waiting = 0, loop.Retry{}, ""
}

// prepare takes steps until one has to wait.
func (t *task) prepare(c *loop.Context) {
	p, scope := &t.Preparation, t.scope(c)
	t.Record.WantsTokens = true
	if p.Step > writeVaultToken && p.Token != t.Token.Rev && t.Token.Rev != "" && !c.Busy(stepSlot) {
		*p = preparation{Step: writeVaultToken} // it was replaced meanwhile
	}
	if p.Step > awaitIdentity && p.Connect.Identity != identityOf(scope) && !c.Busy(stepSlot) {
		*p = preparation{Step: awaitIdentity, Token: p.Token} // and so is its Consul token
	}
	for t.Record.Phase == messages.TaskPreparing && p.Retry.Due(c, stepSlot) && t.takeStep(c, scope) {
		t.finishStep()
	}
	if scope.Task.Hook == messages.Poststop && p.Since != 0 && c.Passed(p.Since.Add(poststopTimeout)) {
		t.fail(c, messages.EventSetupFailed, fmt.Sprintf("it could not start within %s: %s", poststopTimeout, t.Waiting))
	}
}

// takeStep reports whether the step is done, or does not apply.
func (t *task) takeStep(c *loop.Context, scope taskenv.Scope) bool {
	spec, p := scope.Task, &t.Preparation
	if p.Since == 0 {
		p.Since = c.Now()
	}
	switch p.Step {
	case makeDirectories:
		prepare := effect.PrepareTask{Task: t.ref(c), Driver: spec.Driver, User: spec.User, SecretsMB: spec.Resources.SecretsMB}
		if spec.PayloadFile != "" && scope.Job.Dispatched() { // an empty payload is an empty file
			prepare.Payload, prepare.PayloadFile = scope.Job.Payload, spec.PayloadFile
		}
		prepare.Existing = t.Record.HasDirs
		if t.Record.DirsLost > 0 {
			c.DoOnceSaved(stepSlot, prepare) // or the next agent would take the new directories for the old
		} else {
			c.Do(stepSlot, prepare)
		}
	case writeVaultToken:
		return spec.Vault == nil || t.writeVaultToken(c, spec.Vault)
	case awaitIdentity:
		return t.awaitIdentity(c, scope)
	case provideIdentities:
		return t.hasIdentities(c, scope)
	case fetchSecrets:
		return len(spec.Secrets) == 0 || t.hasSecrets(c)
	case fetchArtifacts:
		return len(spec.Artifacts) == 0 || t.fetchArtifact(c, scope)
	case awaitRegistration:
		return !spec.Role.Proxy() || t.awaitRegistration(c, scope)
	case resolveEnvoy:
		return !spec.Role.Proxy() || t.resolveEnvoy(c, scope)
	case bootstrapEnvoy:
		return !spec.Role.Proxy() || t.bootstrapEnvoy(c, scope)
	case renderTemplates:
		t.Record.TemplatesActive = len(spec.Templates) > 0
		if t.Record.TemplatesActive && t.Templates.ReadyFor != t.Record.Run+1 {
			t.waitFor(c, messages.EventTemplate, t.Templates.Waiting)
		} else if t.Record.RunToRemove == 0 && t.hasIdentities(c, scope) { // one may have expired meanwhile
			t.start(c, scope)
		}
	}
	return false
}

// await says why something that another actor fetches has not come, and fails the
// task if it never will. It returns false, for the step is not done.
func (t *task) await(c *loop.Context, what string, fault effect.Fault) bool {
	switch {
	case fault.Kind == effect.Fatal:
		t.fail(c, messages.EventSetupFailed, fmt.Sprintf("cannot get %s: %s", what, fault.Text))
	case !fault.OK():
		t.waitFor(c, messages.EventWaiting, fmt.Sprintf("waiting for %s: %s", what, fault.Text))
	}
	return false
}

func (t *task) writeVaultToken(c *loop.Context, vault *messages.Vault) bool {
	if t.Token.Rev == "" || t.Token.Expired || t.Token.Fault.Kind == effect.Fatal {
		return t.await(c, "a Vault token", t.Token.Fault)
	}
	if t.Token.CheckedFor != t.Record.Run+1 && !c.Passed(t.Preparation.Since.Add(vaultCheckTimeout)) {
		return false
	}
	t.Preparation.Token = t.Token.Rev
	if !vault.DisableFile {
		c.Do(stepSlot, effect.WriteToken{Task: t.ref(c)})
	}
	return vault.DisableFile
}

func (t *task) fetchArtifact(c *loop.Context, scope taskenv.Scope) bool {
	env := scope.Env()
	names, all, count := scope.Lookup(env), scope.Task.Artifacts, &t.Record.Artifacts
	if boot := c.Node().BootID; count.Boot != boot {
		count.Boot, count.Done = boot, 0
	}
	// Only secrets/ loses its files with a reboot.
	for count.Done < count.DoneInAnyBoot && !strings.Contains(names.Text(all[count.Done].Destination), "secrets") {
		count.Done++
	}
	if count.Done == len(all) {
		return true
	}
	a := all[count.Done]
	early := scope.EarlyLookup(env) // the world reveals credentials in all but the destination
	a.Source, a.Destination = early.Text(a.Source), names.Text(a.Destination)
	a.Options, a.Headers = early.Values(a.Options), early.Values(a.Headers)
	if t.Preparation.Retry.At == 0 {
		t.event(c, messages.EventArtifacts, fmt.Sprintf("downloading artifact %d of %d", count.Done+1, len(all)))
	}
	c.Do(stepSlot, effect.FetchArtifact{Task: t.ref(c), Artifact: a})
	return false
}

func (t *task) onStepDone(c *loop.Context, fault effect.Fault) {
	p := &t.Preparation
	eventType := messages.EventSetupFailed
	if p.Step == fetchArtifacts {
		eventType = messages.EventArtifactFailed
	}
	switch {
	case fault.OK() && p.Step == fetchArtifacts:
		count := &t.Record.Artifacts
		count.Done, count.DoneInAnyBoot = count.Done+1, max(count.DoneInAnyBoot, count.Done+1)
		p.Retry = loop.Retry{}
	case fault.OK():
		t.Record.HasDirs = true
		t.finishStep()
	case fault.Kind == effect.NotFound && p.Step == makeDirectories && t.Record.HasDirs:
		// As after a crash during a stop that the disk could not record.
		t.Record.HasDirs, t.Record.DirsLost, t.Record.Artifacts = false, t.Record.DirsLost+1, artifacts{}
		t.event(c, messages.EventWarning, "its directories are gone, so its artifacts and templates are written again")
	case fault.Kind == effect.Fatal:
		t.fail(c, eventType, fault.Text)
	case fault.Kind == effect.NodeTrouble: // it counts against neither the tries nor a timeout
		p.NodeFaults++
		p.Retry.At, p.Since = c.Now().Add(c.Delay(loop.DefaultBackoff, p.NodeFaults)), c.Now()
		t.waitFor(c, messages.EventWaiting, "trying again: "+fault.Text)
	case p.Step == fetchArtifacts && (!fault.Temporary() || p.Retry.Failures+1 >= artifactTries),
		p.Step == bootstrapEnvoy && c.Now().Sub(p.Since) >= bootstrapRetryFor:
		t.event(c, eventType, fault.Text)
		t.Record.Causes.NextStart = []messages.Cause{causeNow(c, fault.Text)}
		t.retry(c, []string{fault.Text})
	default:
		p.Retry.Fail(c, loop.DefaultBackoff)
		t.waitFor(c, messages.EventWaiting, "trying again: "+fault.Text)
	}
}
