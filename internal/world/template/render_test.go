package template

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/troupe/troupe/internal/state/variables"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/internal/world/consul"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

func TestUnchangedInputsLeaveTheFileAlone(t *testing.T) {
	r := newRig(t, consul.Settings{}, Config{})
	r.task.Env = map[string]string{"A": "1"}
	random := inline(`{{ env "A" }}{{ sprig_randInt 0 1000000000000000 }}`)
	random.Have = r.once(random).File
	before := must(os.Stat(r.path("local/out")))
	r.restart()
	if got := r.once(random).File; got != random.Have || !os.SameFile(before, must(os.Stat(r.path("local/out")))) {
		t.Errorf("%+v became %+v, or was written again", random.Have, got)
	}
	random.Template.Perms = 0o600
	if got := r.once(random).File; got != random.Have || must(os.Stat(r.path("local/out"))).Mode() != 0o600 {
		t.Errorf("a new mode gave %+v", got)
	}
	if r.task.Env["A"] = "2"; r.once(random).File.Rev == random.Have.Rev {
		t.Error("a new input changed nothing")
	}
}

func TestAnyNumberOfSlowRendersHoldUpNoOther(t *testing.T) {
	r := newRig(t, consul.Settings{}, Config{})
	ctx, cancel := context.WithCancel(t.Context())
	var slow sync.WaitGroup
	var begun, ended atomic.Int32
	const count = 4 * maxRenders
	for i := range count {
		e := r.effect(inline(fmt.Sprintf(`{{ env "INDEX" }}{{ range loop 1000000000000 }}{{ end }}%d`, i%2)))
		e.Env = map[string]string{"INDEX": strconv.Itoa(i)}
		slow.Go(func() {
			begun.Add(1)
			r.Handle(ctx, e, nil)
			ended.Add(1)
		})
	}
	testenv.Eventually(t, "the slow renders to queue", func() bool { return begun.Load() == count && r.pool.Executions() > 1 })
	if r.renders("quick", "quick"); ended.Load() > maxRenders {
		t.Errorf("a quick render waited for %d slow ones", ended.Load())
	}
	cancel()
	if slow.Wait(); len(r.slots) != 0 {
		t.Errorf("%d slots are still held", len(r.slots))
	}
}

func TestFilesBelongToTheTasksUser(t *testing.T) {
	testenv.Require(t, os.Geteuid() == 0, "root")
	r := newRig(t, consul.Settings{}, Config{})
	r.task.User = "1234:1234"
	file := inline("x")
	file.Template.GID = new(77)
	r.once(file)
	owner := must(r.config.Dir.Task(r.task.Task).Owner())
	if owner.UID, owner.GID = 1234, 77; !hasModeAndOwner(r.config.Dir.Task(r.task.Task), "local/out", 0o644, owner) {
		t.Errorf("%+v", must(os.Stat(r.path("local/out"))).Sys())
	}
}

func TestATemplateThatCanNeverFitIntoSecretsFails(t *testing.T) {
	testenv.Require(t, os.Geteuid() == 0, "root")
	r := newRig(t, consul.Settings{}, Config{})
	sized := func(name string, bytes int) effect.Fault {
		file := inline(fmt.Sprintf(`{{ sprig_repeat %d "x" }}`, bytes))
		file.Template.Destination = "secrets/" + name
		return r.once(file).Fault
	}
	r.wantFault(sized("large", 2<<20), effect.Fatal, "resources.secrets")
	if f := sized("first", 600<<10); !f.OK() {
		t.Errorf("a file that fits got %+v", f)
	}
	r.wantFault(sized("second", 600<<10), effect.Failed, "no space")
}

func TestSandbox(t *testing.T) {
	r := newRig(t, consul.Settings{}, Config{AllowWriteToFile: true})
	outside := t.TempDir()
	host := filepath.Join(outside, "host")
	check(os.WriteFile(host, []byte("{{ 1 }}"), 0o600))
	check(os.Symlink(outside, r.path("local/link")))
	for want, templates := range map[string][]messages.Template{
		"outside": {
			{Data: "x", Destination: "../../x"}, {Data: "x", Destination: "local/link/x"},
			{Source: "local/link/host", Destination: "a"}, {Source: r.path("local/link/host"), Destination: "a"},
			{Data: `{{ file "local/link/host" }}`, Destination: "a"}, {Data: `{{ file "../other/secrets/x" }}`, Destination: "a"},
			{Data: `{{ writeToFile "local/link/host" "" "" "0644" "x" }}`, Destination: "a"},
		},
		"setuid":                     {{Data: "x", Destination: "a", Perms: 0o4755}, {Data: `{{ writeToFile "b" "" "" "2755" "x" }}`, Destination: "a"}},
		"template.allow_host_source": {{Source: host, Destination: "a"}},
		"does not exist":             {{Source: "local/none", Destination: "a"}},
		"add a vault block":          {{Data: `{{ with secret "a" }}{{ end }}`, Destination: "a"}},
	} {
		for _, template := range templates {
			r.wantFault(r.once(effect.RenderTemplate{Template: template}).Fault, effect.Fatal, want)
		}
	}
	if len(must(os.ReadDir(outside))) != 1 || string(must(os.ReadFile(host))) != "{{ 1 }}" {
		t.Error("a template wrote outside its task")
	}

	twin := inline("y")
	twin.Template.Destination = "/local/./out"
	r.wantFault(do[effect.Rendered](r, r.effect(inline("x"), twin)).Templates[1].Fault, effect.Fatal, "same destination")

	r.renders(`{{ "k" | writeToFile "local/extra" "" "" "0600" "append,newline" }}`, "")
	r.renders(`{{ file "local/extra" }}`, "k\n")

	r.config.AllowHostSource = true
	fromHost := inline("")
	fromHost.Template.Source = host
	if got := r.once(fromHost); r.output() != "1" {
		t.Errorf("an allowed host source: %+v", got)
	}
}

func TestFileIsWatched(t *testing.T) {
	t.Parallel()
	r := newRig(t, consul.Settings{}, Config{})
	read := r.once(inline(`{{ file "alloc/x" }}`)).Reads[0]
	if !read.Absent || read.Source != effect.FromNode {
		t.Errorf("%+v", read)
	}
	r.await(read.ID, func() {
		check(os.WriteFile(r.path("local/x"), []byte("hi"), 0o600))
		check(os.Rename(r.path("local/x"), r.path("../alloc/x")))
	})
	r.renders(`{{ file "alloc/x" }}`, "hi")
	if r.Removed(messages.Removed{Alloc: "a1"}); len(r.deps) != 0 {
		t.Error("a dep outlived its allocation")
	}
}

func TestVariablesAreLiveAndPrivate(t *testing.T) {
	r := newRig(t, consul.Settings{}, Config{Grants: []variables.Grant{{Job: "web", Paths: []string{"shared/*"}}}})
	r.task.Job.ID, r.task.Parent = "web/periodic-1", "web"
	set := func(path, value string) { must(r.config.Variables.Put("", path, map[string]string{"k": value}, nil)) }
	const own = `{{ with nomadVar "nomad/jobs/web" }}{{ .k }}{{ end }}`
	read := r.once(inline(own)).Reads[0]
	if !read.Absent || read.Label != "variable nomad/jobs/web" {
		t.Errorf("%+v", read)
	}
	fetched := r.await(read.ID, func() { set("nomad/jobs/db", "x"); set("shared/a", "s"); set("nomad/jobs/web", "1") })
	if r.renders(own, "1").Reads[0].Rev != fetched.Rev {
		t.Error("Render and Fetch disagree")
	}
	r.renders(`{{ range nomadVarList }}{{ .Path }} {{ end }}{{ len (nomadVarListSafe "shared") }} {{ nomadVarExists "shared/b" }}`, "nomad/jobs/web shared/a 1 false")
	f := r.once(inline(`{{ nomadVar "nomad/jobs/db" }}`)).Fault
	r.wantFault(f, effect.Fatal, "line 1: cannot read variable nomad/jobs/db")
	r.wantFault(f, effect.Fatal, "variable_grant")
	r.task.Parent = "db" // The shared render must not serve another job.
	r.wantFault(r.once(inline(own)).Fault, effect.Fatal, "variable_grant")
}

func TestALabelQuotesNoCredentialOfTheEnvironment(t *testing.T) {
	r := newRig(t, consul.Settings{}, Config{})
	r.task.Env = map[string]string{"API_TOKEN": string(r.config.Secrets.Seal("hunter2hunter2"))}
	if got := labels(r.once(inline(`{{ file (printf "local/%s" (env "API_TOKEN")) }}`)).Reads); got != "file local/[redacted]" {
		t.Errorf("the label is %q", got)
	}
}

func TestBuiltinServicesAreLive(t *testing.T) {
	r := newRig(t, consul.Settings{}, Config{})
	endpoint := func(id, namespace string, provider messages.Provider) messages.Endpoint {
		return messages.Endpoint{ID: id, Port: 80, Address: id, Placement: messages.Placement{Job: messages.JobKey{Namespace: namespace, ID: "db"}},
			Service: messages.Service{Name: "db", Provider: provider, Tags: []string{id}}}
	}
	const text = `{{ range nomadService "db" }}{{ .Address }}:{{ .Port }} {{ end }}`
	id := r.renders(text, "").Reads[0].ID
	r.await(id, func() {
		r.config.Catalog.Update(messages.ServicesStatus{Alloc: "x", Endpoints: []messages.Endpoint{endpoint("c", "prod", messages.BuiltinProvider)}})
		r.config.Catalog.Update(messages.ServicesStatus{Alloc: "y", Endpoints: []messages.Endpoint{
			endpoint("b", "default", messages.BuiltinProvider), endpoint("a", "default", messages.BuiltinProvider), endpoint("d", "default", messages.ConsulProvider)}})
	})
	r.renders(text, "a:80 b:80 ")
	r.renders(`{{ range nomadServices }}{{ .Name }}{{ .Tags }}{{ end }} {{ len (nomadService 1 "k" "db") }} {{ len (nomadService "a.db") }}`, "db[a b] 1 1")
	r.await(id, func() { r.config.Catalog.Remove(messages.Removed{Alloc: "y"}) })
	r.renders(text, "")
}

func TestARenderWaitsWhileTheHostsVariablesCannotBeRead(t *testing.T) {
	r := newRig(t, consul.Settings{}, Config{})
	r.host.env = map[string]string{"INHERITED": "kept"}
	const text = `{{ env "INHERITED" }}`
	r.renders(text, "kept")
	r.host = fakeHost{err: syscall.EMFILE}
	r.wantFault(r.render(t.Context(), r.effect(inline(text))).Fault, effect.NodeTrouble, "too many open files")
	if got := r.output(); got != "kept" {
		t.Errorf("the file has become %q", got)
	}
}

func TestInheritedVariablesAreRenderedButNeverQuoted(t *testing.T) {
	r := newRig(t, consul.Settings{}, Config{})
	r.task.Env = map[string]string{"OWN": "mine"}
	r.host.env = map[string]string{"OWN": "mine", "INHERITED": "hunter2"}
	r.renders(`{{ env "OWN" }} {{ env "INHERITED" }}`, "mine hunter2")
	if got := labels(r.once(inline(`{{ file (printf "local/%s/%s" (env "OWN") (env "INHERITED")) }}`)).Reads); got != "file local/mine/*" {
		t.Errorf("the label is %q", got)
	}
	r.wantFault(r.once(inline(`{{ env "INHERITED" | parseInt }}`)).Fault, effect.Fatal, "parsing [redacted]")
	r.wantFault(r.once(inline(`{{ env "OWN" | parseInt }}`)).Fault, effect.Fatal, "parsing [redacted]")
}
