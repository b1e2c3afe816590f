package consul

import (
	"context"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/state/store"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/internal/world/tokens"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

var proxyTask = messages.TaskRef{Alloc: "a1", Name: "proxy"}

const webWithSidecar = `{"ID": "web-1", "Name": "web", "Port": 80, "Connect": {"SidecarService": {"Port": 21000, "Meta": {"role": "proxy"}}}}`

type rig struct {
	*testing.T
	*World
	setup rigConfig
}

type rigConfig struct {
	Config
	Settings
	host fakeHost
	db   *store.Store
}

type fakeHost struct {
	lookup      func(messages.TaskRef) (interp.Lookup, error)
	checkOutput func(id string) string
}

func (h fakeHost) CheckOutput(id string) string {
	if h.checkOutput == nil {
		return ""
	}
	return h.checkOutput(id)
}

func (h fakeHost) Lookup(_ context.Context, task messages.TaskRef) (interp.Lookup, error) {
	if h.lookup == nil {
		return nil, driver.ErrNotFound
	}
	return h.lookup(task)
}

// settingsOf returns the settings that reach an agent with all rights.
func settingsOf(agent *testenv.Consul) Settings {
	return Settings{
		Address: agent.URL, Token: agent.Token, Binary: agent.Binary,
		TLS: TLS{CAFile: agent.CAFile, CertFile: agent.CertFile, KeyFile: agent.KeyFile},
	}
}

func newRig(t *testing.T, settings Settings) *rig {
	r := &rig{T: t}
	found, err := store.Inspect(filepath.Join(t.TempDir(), "state.db"))
	if err != nil {
		t.Fatal(err)
	}
	db, err := found.Open()
	r.must(err)
	t.Cleanup(func() { db.Close() })
	config := Config{NodeID: "node-1", AllocDir: t.TempDir()}
	alloc := allocdir.Dir(config.AllocDir).Alloc(proxyTask.Alloc)
	r.must(alloc.Prepare())
	r.must(alloc.Task(proxyTask.Name).Prepare(allocdir.Owner{UID: os.Geteuid(), GID: os.Getegid()}, 0))
	t.Cleanup(func() { r.must(alloc.Remove()) })
	r.setup = rigConfig{Config: config, Settings: settings, db: db}
	return r.with(func(*rigConfig) {})
}

// with returns another world on the same store and directories, as after a restart.
func (r *rig) with(change func(*rigConfig)) *rig {
	setup, secrets := r.setup, secret.New([]byte("key"))
	change(&setup)
	client, err := NewClient(setup.Settings, secrets)
	r.must(err)
	r.Cleanup(client.Close)
	setup.Host = setup.host
	setup.Tokens, err = tokens.Open(setup.db, secrets)
	r.must(err)
	return &rig{r.T, New(client, setup.Config), setup}
}

func (r *rig) token() (string, bool) {
	token, ok := r.config.Tokens.Consul.Get(proxyTask)
	return token.Secret, ok
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) do(e effect.Effect) effect.Result {
	r.Helper()
	result, _ := r.Handle(r.Context(), e, nil)
	if fault := result.Failure(); !fault.OK() {
		r.Fatalf("%T: %+v", e, fault)
	}
	return result
}

func (r *rig) fails(e effect.Effect, kind effect.FaultKind, parts ...string) {
	r.Helper()
	result, _ := r.Handle(r.Context(), e, nil)
	if fault := result.Failure(); fault.Kind != kind {
		r.Errorf("%T: got %+v, want a fault of kind %q", e, fault, kind)
	}
	r.contains(result.Failure().Text, parts...)
}

func (r *rig) equal(got, want any) {
	r.Helper()
	if !reflect.DeepEqual(got, want) {
		r.Errorf("got %+v, want %+v", got, want)
	}
}

// contains wants each part in the text, and one that starts with ! not in it.
func (r *rig) contains(text string, parts ...string) {
	r.Helper()
	for _, part := range parts {
		if part, absent := strings.CutPrefix(part, "!"); strings.Contains(text, part) == absent {
			r.Errorf("wanted %q: %t, in %q", part, !absent, text)
		}
	}
}

func (r *rig) digests(only string) map[string]string {
	r.Helper()
	return r.do(effect.ListServices{Only: only}).(effect.ServicesFound).Digests
}

func sidecarBootstrap(bridge bool) effect.Bootstrap {
	return effect.Bootstrap{
		Task: proxyTask, Role: messages.SidecarRole, ProxyID: "web-1-sidecar-proxy", Bridge: bridge,
		Admin: "127.0.0.2:19001", Ready: "127.0.0.1:19101",
	}
}

func (r *rig) bootstrapPath() string {
	return filepath.Join(r.config.AllocDir, "a1/proxy/secrets", bootstrapFile)
}

// bootstrapped runs a bootstrap, and returns the file without its white space.
func (r *rig) bootstrapped(e effect.Bootstrap) string {
	r.Helper()
	r.do(e)
	content, err := os.ReadFile(r.bootstrapPath())
	r.must(err)
	return strings.Join(strings.Fields(string(content)), "")
}
