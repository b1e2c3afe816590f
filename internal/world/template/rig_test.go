package template

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/state/store"
	"github.com/troupe/troupe/internal/state/variables"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/internal/world/consul"
	"github.com/troupe/troupe/internal/world/template/renderer"
	"github.com/troupe/troupe/internal/world/tokens"
	"github.com/troupe/troupe/internal/world/vault"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

func TestMain(m *testing.M) {
	renderer.RunIfHelper()
	os.Exit(m.Run())
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// rig is a World with one task, and plays the actors' part.
type rig struct {
	*World
	t     *testing.T
	task  effect.Render
	db    *store.Store
	vault vault.Settings
	host  fakeHost
}

type fakeHost struct {
	env map[string]string
	err error
}

func (*fakeHost) Node() *messages.Node { return new(messages.Node) }

func (h *fakeHost) TemplateEnv(effect.Render) (map[string]string, error) { return h.env, h.err }

func newRig(t *testing.T, settings consul.Settings, config Config) *rig {
	r := &rig{t: t, db: must(must(store.Inspect(filepath.Join(t.TempDir(), "state.db"))).Open()), task: effect.Render{
		Task: messages.TaskRef{Alloc: "a1", Name: "t"}, Job: messages.JobKey{Namespace: "default", ID: "web"}, Group: "g", Driver: "raw_exec",
	}}
	config.Dir, config.Host = allocdir.Dir(t.TempDir()), &r.host
	config.Variables, config.Catalog = must(variables.Open(r.db)), variables.NewCatalog("node", "dc1")
	config.Secrets = secret.New([]byte("key"))
	if settings.Address == "" {
		settings.Address = "127.0.0.1:" + strconv.Itoa(testenv.FreePort(t))
	}
	config.Consul = must(consul.NewClient(settings, config.Secrets))
	r.open(config)
	check(config.Dir.Alloc("a1").Prepare())
	check(config.Dir.Task(r.task.Task).Prepare(must(allocdir.OwnerOf(messages.DriverTraits{}, "")), 0))
	t.Cleanup(func() {
		r.close()
		check(config.Dir.Alloc("a1").Remove())
		check(r.db.Close())
	})
	return r
}

func (r *rig) restart() {
	r.close()
	r.config.Secrets = secret.New([]byte("key"))
	r.open(r.config)
}

func (r *rig) open(config Config) {
	config.Tokens = must(tokens.Open(r.db, config.Secrets))
	config.Vault = must(vault.New(vault.Config{Settings: r.vault, Dir: config.Dir, Store: r.db, Secrets: config.Secrets, Tokens: config.Tokens}))
	r.World = New(config)
}

func (r *rig) close() {
	r.Close()
	r.config.Vault.Close()
}

func do[R effect.Result](r *rig, e effect.Effect) R {
	result, ok := r.Handle(r.t.Context(), e, nil)
	if !ok {
		result, _ = r.config.Vault.Handle(r.t.Context(), e, nil)
	}
	return result.(R)
}

func (r *rig) path(name string) string {
	return filepath.Join(r.config.Dir.Task(r.task.Task).Path(), name)
}
func (r *rig) output() string { return string(must(os.ReadFile(r.path("local/out")))) }

func inline(text string) effect.RenderTemplate {
	return effect.RenderTemplate{Template: messages.Template{Data: text, Destination: "local/out", Perms: 0o644}}
}

func (r *rig) effect(templates ...effect.RenderTemplate) effect.Render {
	e := r.task
	e.Templates = templates
	return e
}

func (r *rig) once(t effect.RenderTemplate) effect.RenderedTemplate {
	return do[effect.Rendered](r, r.effect(t)).Templates[0]
}

func (r *rig) get(id effect.DepID) effect.Fetched {
	return do[effect.Fetched](r, effect.Fetch{Dep: id})
}

// settle renders, and fetches what is unanswered, until nothing is.
func (r *rig) settle(text string) effect.RenderedTemplate {
	r.t.Helper()
	for range 10 {
		got, done := r.once(inline(text)), true
		for _, read := range got.Reads {
			if read.Rev == "" {
				if f := r.get(read.ID).Fault; !f.OK() {
					return effect.RenderedTemplate{Fault: f}
				}
				done = false
			}
		}
		if done {
			return got
		}
	}
	r.t.Fatalf("%s never settles", text)
	return effect.RenderedTemplate{}
}

func (r *rig) renders(text, want string) effect.RenderedTemplate {
	r.t.Helper()
	got := r.settle(text)
	if got.File.Rev == "" {
		r.t.Fatalf("%s is incomplete: %+v", text, got)
	}
	if r.output() != want {
		r.t.Errorf("%s gave %q, want %q", text, r.output(), want)
	}
	return got
}

func (r *rig) wantFault(f effect.Fault, kind effect.FaultKind, text string) {
	r.t.Helper()
	if f.Kind != kind || !strings.Contains(f.Text, text) {
		r.t.Errorf("got %+v, want %q with %q", f, kind, text)
	}
}

// await starts a blocking Fetch at the dep's present index, makes a change, and returns the result.
func (r *rig) await(id effect.DepID, change func()) effect.Fetched {
	r.t.Helper()
	before, result := r.get(id), make(chan effect.Fetched)
	go func() { result <- do[effect.Fetched](r, effect.Fetch{Dep: id, Index: before.Index}) }()
	change()
	after := <-result
	if !after.OK() || after.Index <= before.Index {
		r.t.Errorf("a change led from %+v to %+v", before, after)
	}
	return after
}
