package check

import (
	"fmt"

	"github.com/troupe/troupe/messages/effect"
)

// onIdentity allows one notification for each token that replaces another.
func (c *Checker) onIdentity(e effect.ProvideIdentity) {
	t, spec := c.task(e.Task), e.Identity
	rev := c.world.Dir(e.Task).Identities[spec.Name].Rev
	if t.identities == nil {
		t.identities = map[string]effect.Rev{}
	}
	if old, r := t.identities[spec.Name], t.latest(); old != "" && old != rev && r != nil {
		r.allowed[notifyMethod(spec.ChangeMode, spec.Signal)]++
	}
	t.identities[spec.Name] = rev
}

// allowUnheardIdentities covers a token that has been replaced just as a run is decided on, before its task has heard of that.
func (c *Checker) allowUnheardIdentities(t *task, r *run) {
	for _, spec := range t.spec().Identities {
		if c.heldIdentities[t.addr][spec.Name].Rev != t.identities[spec.Name] {
			r.allowed[notifyMethod(spec.ChangeMode, spec.Signal)]++
		}
	}
}

// missingIdentity names an identity that a task must not start without.
func (c *Checker) missingIdentity(t *task) string {
	dir := c.world.Dir(t.ref)
	for _, spec := range t.spec().Identities {
		held := dir.Identities[spec.Name]
		// A token can expire while the start waits for its commit.
		if held.Rev == "" || !c.world.HasLatency() && !c.world.Slowed() && !held.ValidAt(c.world.Now()) {
			return fmt.Sprintf("a valid identity %q", spec.Name)
		}
		if spec.File != "" && dir.Files[c.world.Path(t.ref, spec.File)] == nil {
			return spec.File
		}
	}
	return ""
}

// unsettledIdentity says which identity of a run has expired, or has been renewed without its knowledge.
func (c *Checker) unsettledIdentity(t *task, r *run) string {
	dir := c.world.Dir(t.ref)
	for _, spec := range t.spec().Identities {
		held, file := dir.Identities[spec.Name], dir.Files[c.world.Path(t.ref, spec.File)]
		switch {
		case !held.ValidAt(c.world.Now()):
			return fmt.Sprintf("has no valid identity %q", spec.Name)
		case spec.File == "":
		case file == nil || file.Content != string(held.Rev) || !r.hasSeen(file, notifyMethod(spec.ChangeMode, spec.Signal)):
			return fmt.Sprintf("has not been given its new identity %q", spec.Name)
		}
	}
	return ""
}
