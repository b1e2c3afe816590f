package task

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/hashicorp/go-version"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

const (
	versionRef = "${" + taskenv.EnvoyVersionVar + "}"

	// The Envoy for a Consul too old to list the versions that it supports.
	legacyVersion = "1.11.2"
	legacyImage   = "envoyproxy/envoy:v1.11.2@sha256:a7769160c9c1a55bb8d07a3b71ce5d64f72b1f665f10d81aa1581bc3cf850d09"

	bootstrapTimeout  = 10 * time.Second // of one attempt
	bootstrapRetryFor = 30 * time.Second // of all attempts before one start
	readyTimeout      = 30 * time.Second
)

var readyBackoff = loop.Backoff{First: 100 * time.Millisecond, Max: 500 * time.Millisecond}

// envoy is what was resolved for one start of a proxy. The spec never changes.
type envoy struct {
	Version string
	Image   string
}

// decodeConfig is the decoding edge of a proxy's config block.
func decodeConfig(doc messages.JSON) (config map[string]json.RawMessage) {
	if json.Unmarshal([]byte(doc), &config) != nil || config == nil {
		return map[string]json.RawMessage{}
	}
	return config
}

// configText returns a setting, or "" if it is missing or no string.
func configText(scope taskenv.Scope, key string) (value string) {
	_ = json.Unmarshal(decodeConfig(scope.Task.Config)[key], &value)
	return value
}

func (e envoy) apply(doc messages.JSON, env map[string]string) messages.JSON {
	if e.Version != "" {
		env[taskenv.EnvoyVersionVar] = e.Version
	}
	if e.Image == "" {
		return doc
	}
	config := decodeConfig(doc)
	config["image"], _ = json.Marshal(e.Image)
	changed, _ := json.Marshal(config) // it was valid JSON a moment ago
	return messages.JSON(changed)
}

func (t *task) awaitRegistration(c *loop.Context, scope taskenv.Scope) bool {
	if _, err := scope.ProxyService(); err != nil {
		t.fail(c, messages.EventSetupFailed, err.Error())
		return false
	}
	services := t.Order.Services
	if !services.Registered && services.Trouble != "" {
		t.waitFor(c, messages.EventWaiting, "waiting for its service to be registered: "+services.Trouble)
	}
	return services.Registered
}

// resolveEnvoy asks Consul for its preferred Envoy, if the task refers to it.
func (t *task) resolveEnvoy(c *loop.Context, scope taskenv.Scope) bool {
	p := &t.Preparation
	var facts effect.Facts
	if namesEnvoyVersion(scope) {
		if p.FactsSince = cmp.Or(p.FactsSince, c.Now()); t.Facts.Since != p.FactsSince {
			return false
		}
		if facts, p.FactsSince = t.Facts.Facts, 0; !facts.OK() {
			p.Retry.Fail(c, loop.DefaultBackoff)
			c.Passed(p.Retry.At)
			return t.await(c, "Consul's Envoy version", facts.Fault)
		}
	}
	chosen, warning, err := chooseEnvoy(scope, facts)
	if err != nil {
		t.fail(c, messages.EventSetupFailed, err.Error())
		return false
	}
	if p.Envoy = chosen; warning != "" {
		t.event(c, messages.EventWarning, warning)
	}
	return true
}

func namesEnvoyVersion(scope taskenv.Scope) bool {
	names := strings.Contains(string(scope.Task.Config), versionRef)
	for _, value := range scope.Task.Env { // in any order
		names = names || strings.Contains(value, versionRef)
	}
	return names || scope.Traits().EnvoyImage && strings.Contains(proxyImage(scope), versionRef)
}

// chooseEnvoy needs the facts only of a task that names Consul's preferred version.
func chooseEnvoy(scope taskenv.Scope, facts effect.Facts) (e envoy, warning string, err error) {
	if scope.Traits().EnvoyImage {
		e.Image = proxyImage(scope)
	}
	if !namesEnvoyVersion(scope) {
		return e, "", nil
	}
	if len(facts.Envoy) == 0 {
		if e.Version = legacyVersion; strings.Contains(e.Image, versionRef) {
			e.Image = legacyImage
		}
		return e, fmt.Sprintf("Consul %s lists no supported Envoy version, so the legacy Envoy %s is used", facts.Version, legacyVersion), nil
	}
	preferred, err := version.NewVersion(facts.Envoy[0])
	if err != nil {
		return e, "", fmt.Errorf("Consul %s names a malformed Envoy version %q", facts.Version, facts.Envoy[0]) //nolint:staticcheck // It is a name.
	}
	e.Version = preferred.String()
	e.Image = interp.Map(map[string]string{taskenv.EnvoyVersionVar: e.Version}).Text(e.Image)
	return e, "", nil
}

func proxyImage(scope taskenv.Scope) string {
	image := configText(scope, "image")
	switch {
	case image != "":
	case scope.Task.Role.Kind == messages.SidecarRole:
		image = "${meta.connect.sidecar_image}"
	default:
		image = "${meta.connect.gateway_image}"
	}
	return scope.Lookup(scope.Env()).Text(image)
}

func (t *task) bootstrapEnvoy(c *loop.Context, scope taskenv.Scope) bool {
	now, told := connectSettingsOf(scope), &t.Preparation.Connect
	told.ProxyID, told.Options = now.ProxyID, now.Options
	admin, ready := scope.EnvoyAddrs()
	c.Do(stepSlot, effect.Bootstrap{
		Task: t.ref(c), Role: scope.Task.Role.Kind, ProxyID: now.ProxyID, Bridge: scope.Group.Network.Bridge,
		Admin: admin, Ready: ready, Timeout: bootstrapTimeout, Traits: scope.Traits(),
	})
	return false
}

// isEnvoySidecar tells Envoy from another proxy, which has no admin address to ask.
func isEnvoySidecar(scope taskenv.Scope) bool {
	if scope.Task.Role.Kind != messages.SidecarRole {
		return false
	}
	command := configText(scope, "command")
	return scope.Traits().EnvoyImage && command == "" || strings.Contains(path.Base(command), "envoy")
}

// awaitEnvoy keeps the main tasks waiting until the sidecar can carry their calls.
func (t *task) awaitEnvoy(c *loop.Context) {
	r, scope := &t.Record, t.scope(c)
	switch {
	case !isEnvoySidecar(scope):
		r.Ready = true
	case c.Passed(r.StartedAt.Add(readyTimeout)):
		r.Ready = true
		c.Cancel(envoySlot)
		t.event(c, messages.EventWarning, fmt.Sprintf("Envoy is not ready after %s; the other tasks start all the same", readyTimeout))
	case t.EnvoyRetry.Due(c, envoySlot):
		admin, _ := scope.EnvoyAddrs()
		c.Do(envoySlot, effect.ProbeEnvoy{Alloc: scope.Placement.ID, Admin: admin, Timeout: time.Second})
	}
}

func (t *task) onEnvoyProbed(c *loop.Context, fault effect.Fault) {
	if t.Record.Ready = fault.OK(); t.Record.Ready {
		t.EnvoyRetry = loop.Retry{}
		t.event(c, messages.EventSetup, "Envoy is ready")
	} else {
		t.EnvoyRetry.Fail(c, readyBackoff)
	}
}
