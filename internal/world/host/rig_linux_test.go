package host

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/sys/proctab"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/internal/world/drivers"
	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
	"github.com/troupe/troupe/internal/world/drivers/exec"
	"github.com/troupe/troupe/internal/world/drivers/rawexec"
	"github.com/troupe/troupe/internal/world/keeper"
	"github.com/troupe/troupe/internal/world/tokens"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

func TestMain(m *testing.M) {
	keeper.RunIfHelper()
	os.Exit(m.Run())
}

// rig is a node's host, with a real keeper and real processes.
type rig struct {
	*World
	t       *testing.T
	dir     string
	consent driverconfig.Consents
	adjust  func(*Config)
}

func newRig(t *testing.T, adjust ...func(*rig)) *rig {
	t.Parallel()
	return newSerialRig(t, adjust...)
}

func newSerialRig(t *testing.T, adjust ...func(*rig)) *rig {
	r := &rig{t: t, dir: t.TempDir()}
	must(t, os.Chmod(filepath.Dir(r.dir), 0o755)) // for tasks of other users
	for _, f := range adjust {
		f(r)
	}
	r.boot()
	t.Cleanup(func() {
		for _, id := range r.do(effect.ListAllocs{}).(effect.AllocsFound).Allocs {
			r.ok(effect.RemoveAlloc{Alloc: id})
		}
		process := r.keeper()
		r.shutDown()
		testenv.Eventually(t, "the idle keeper exits", func() bool { return process.Check() != nil })
		if crashes, _ := os.ReadFile(r.dir + "/keeper/keeper.log"); len(crashes) > 0 {
			t.Errorf("the keeper printed:\n%s", crashes)
		}
		if held, _ := os.ReadDir(r.dir + "/keeper/held"); len(held) > 0 {
			t.Errorf("the keeper left %v", held)
		}
	})
	return r
}

func (r *rig) boot() {
	k := keeper.NewClient(r.dir+"/keeper", zerolog.Nop())
	config := Config{
		Node: messages.Node{ID: "node", Datacenter: "dc1", AllocDir: r.dir + "/alloc"},
		Dir:  r.dir + "/host", Keeper: k, Secrets: secret.New([]byte("key")), Tokens: new(tokens.Store),
		Drivers: map[string]driver.Driver{"raw_exec": rawexec.New(k, driverconfig.Consents{Flags: map[string]bool{"raw_exec.enabled": true}}), "exec": exec.New(k, r.consent)},
		HostEnv: []string{"PATH=/usr/bin:/bin", "HOME=/home/agent"},
	}
	if r.adjust != nil {
		r.adjust(&config)
	}
	config.Node.Drivers = drivers.Traits(config.Drivers)
	var err error
	r.World, err = New(config)
	must(r.t, err)
}

func (r *rig) shutDown() {
	r.Close()
	r.config.Keeper.Close()
}

func (r *rig) keeper() proctab.ID {
	pid, err := r.config.Keeper.PID(context.Background())
	must(r.t, err)
	p, _ := proctab.Read(pid)
	return p.ID
}

func kill(p proctab.ID) {
	_ = p.Signal(syscall.SIGKILL)
	p.Await()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (r *rig) do(e effect.Effect) effect.Result {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	result, _ := r.Handle(ctx, e, func(effect.Progress) {})
	return result
}

func (r *rig) ok(e effect.Effect) effect.Result {
	r.t.Helper()
	result := r.do(e)
	if !result.Failure().OK() {
		r.t.Fatalf("%T: %+v", e, result.Failure())
	}
	return result
}

func (r *rig) fails(e effect.Effect, kind effect.FaultKind, text string) {
	r.t.Helper()
	if fault := r.do(e).Failure(); fault.Kind != kind || !strings.Contains(fault.Text, text) {
		r.t.Errorf("%T: got %+v, want %s with %q", e, fault, kind, text)
	}
}

type object = map[string]any

func encoded(config object) messages.JSON {
	text, _ := json.Marshal(config)
	return messages.JSON(text)
}

// shell prepares a task of allocation a1 that runs a script.
func (r *rig) shell(driver, name, user, script string) effect.StartTask {
	r.t.Helper()
	ref := messages.TaskRef{Alloc: "a1", Name: name}
	r.ok(effect.PrepareAlloc{Alloc: ref.Alloc})
	r.ok(effect.PrepareTask{Task: ref, Driver: driver, User: user})
	return effect.StartTask{
		Run: effect.RunRef{Task: ref, Run: 1, Driver: driver}, User: user,
		Config:    encoded(object{"command": "sh", "args": []string{"-c", script}}),
		Logs:      messages.Logs{MaxFiles: 10, MaxFileSizeMB: 1},
		Resources: messages.Resources{CPU: 100, MemoryMB: 64},
	}
}

func (r *rig) start(e effect.StartTask) proctab.ID {
	r.t.Helper()
	p, _ := proctab.Read(r.ok(e).(effect.TaskStarted).PID)
	return p.ID
}

func (r *rig) wait(e effect.StartTask) messages.Exit {
	r.t.Helper()
	return r.ok(effect.WaitTask{Run: e.Run}).(effect.TaskExited).Exit
}

func (r *rig) log(e effect.StartTask, stream string) string {
	data, _ := os.ReadFile(r.dirs.Alloc(e.Run.Task.Alloc).SharedPath() + "/logs/" + e.Run.Task.Name + "." + stream + ".0")
	return string(data)
}

func (r *rig) prints(e effect.StartTask, text string) {
	r.t.Helper()
	testenv.Eventually(r.t, "the task prints "+text, func() bool { return strings.Contains(r.log(e, "stdout"), text) })
}

// expect runs a task to its end, which must be a success with this output.
func (r *rig) expect(e effect.StartTask, want string) {
	r.t.Helper()
	r.start(e)
	if exit, got := r.wait(e), r.log(e, "stdout"); !exit.Success() || got != want {
		r.t.Errorf("%v with\n%s\nwant\n%s\nstderr: %s", exit, got, want, r.log(e, "stderr"))
	}
}

func (r *rig) write(e effect.StartTask, path, text string) {
	r.t.Helper()
	dir := r.dirs.Task(e.Run.Task)
	owner, err := dir.Owner()
	must(r.t, err)
	must(r.t, dir.WriteFile(path, []byte(text), 0o644, owner))
}

func (r *rig) exec(e effect.StartTask, cmd driver.Command) (int, string) {
	r.t.Helper()
	var out bytes.Buffer
	cmd.Stdout, cmd.Stderr = &out, &out
	code, err := r.Exec(r.t.Context(), e.Run, cmd)
	must(r.t, err)
	return code, out.String()
}

// processes reads a list of PIDs.
func processes(text string) (list []proctab.ID) {
	for field := range strings.FieldsSeq(text) {
		if pid, err := strconv.Atoi(field); err == nil {
			if p, err := proctab.Read(pid); err == nil {
				list = append(list, p.ID)
			}
		}
	}
	return list
}

func needRoot(t *testing.T) { testenv.Require(t, os.Geteuid() == 0, "root") }

// until is a shell command that waits for a file.
func until(path string) string { return "while [ ! -e " + path + " ]; do sleep 0.02; done; " }
