package check

import (
	"maps"
	"slices"

	"github.com/troupe/troupe/messages/effect"
)

// missingSecret names a secret block of which the world has no values for a task.
func (c *Checker) missingSecret(t *task) string {
	for _, block := range t.spec().Secrets {
		if _, ok := c.world.Dir(t.ref).Secrets[block.Name]; !ok {
			return "its secret " + block.Name
		}
	}
	return ""
}

// awaitsSecret reports whether a task needs a secret that does not exist. One that it has had, it must start with.
func (c *Checker) awaitsSecret(t *task) bool {
	return c.missingSecret(t) != "" && slices.ContainsFunc(t.spec().Secrets, c.world.LacksSecret)
}

func (c *Checker) checkArtifact(e effect.FetchArtifact) {
	if missing := c.missingSecret(c.task(e.Task)); missing != "" {
		c.Fail("prepared before started", "%s downloads an artifact without %s", e.Task, missing)
	}
}

// checkSecretsKept fails a run whose checks, scripts and templates would see other values than its process has.
func (c *Checker) checkSecretsKept(t *task) {
	if r := t.latest(); r != nil && r.process.Running() && !maps.Equal(r.process.Secrets, c.world.Dir(t.ref).Secrets) {
		c.Fail("credentials", "the secrets of %s change while it runs", t.ref)
	}
}
