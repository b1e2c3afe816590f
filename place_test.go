package troupe_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/sys/fingerprint"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/sim"
)

const sleep = "exec sleep 600"

func judgedBy(minHealthy, deadline string) string {
	return fmt.Sprintf("update {\nmin_healthy_time = %q\nhealthy_deadline = %q\n}\n", minHealthy, deadline)
}

var soon, notSoon = judgedBy("1ms", "5m"), judgedBy("4m", "5m")

func TestAPlacedAllocationIsJudgedOnceForEachDeployment(t *testing.T) {
	onBoth(t, troupe.Config{}, func(t *testing.T, r either) {
		for id, decided := range map[troupe.AllocID]bool{"plain": false, "decided": true} {
			place := func(update, deployment string) messages.Health {
				return r.place(script{id: string(id), group: update, run: sleep}.file(), troupe.Placement{ID: id, Deployment: deployment, Decided: decided}).Health
			}
			place(soon, "first")
			r.judged(id, messages.Healthy)
			r.restart()
			if health := place(notSoon, "first"); health != messages.Healthy {
				t.Errorf("%s: in the same deployment it is %q", id, health)
			}
			if health := place(notSoon, "second"); health != "" {
				t.Errorf("%s: in a new deployment it is %q at once", id, health)
			}
			place(soon, "")
			r.judged(id, messages.Healthy)
			if health := place(notSoon, ""); health != "" {
				t.Errorf("%s: without a deployment a new version is %q at once", id, health)
			}
		}
	})
}

func TestAPlacedAllocationThatFailsIsUnhealthy(t *testing.T) {
	onBoth(t, troupe.Config{}, func(t *testing.T, r either) {
		if r.sim != nil {
			r.sim.SetBehaviour(troupe.TaskRef{}, sim.Behaviour{ExitAfter: 1, ExitCode: 1})
		}
		r.place(script{id: "web", group: notSoon + "restart { attempts = 0 }", run: "exit 1"}.file(), troupe.Placement{ID: "x"})
		if r.judged("x", messages.Unhealthy); r.finished("x").State != messages.AllocFailed {
			t.Error("it has not failed")
		}
	})
}

func TestAVerdictFollowsConsulsChecksAndACanaryHasItsOwnTags(t *testing.T) {
	consul, port := testenv.StartConsul(t, testenv.ConsulOptions{}), testenv.FreePort(t)
	onBoth(t, troupe.Config{Consul: troupe.ConsulConfig{Address: consul.Addr}}, func(t *testing.T, r either) {
		job := func(deadline string) *jobspec.File {
			return script{id: "web", run: sleep, group: judgedBy("1ms", deadline) + `
network {
  port "http" {}
}
service {
  name        = "web"
  port        = "http"
  tags        = ["live"]
  canary_tags = ["canary"]
  check {
    type     = "tcp"
    interval = "1s"
    timeout  = "1s"
  }
}`}.file()
		}
		advertises := func(tag string) {
			t.Helper()
			alloc := r.await("x", "the tag "+tag, func(a troupe.Alloc) bool {
				return len(a.Services.Endpoints) == 1 && slices.Equal(a.Services.Endpoints[0].Service.Tags, []string{tag})
			})
			testenv.Eventually(t, "Consul to have the tag "+tag, func() bool {
				service := must(consul.Client.Agent().Services())[alloc.Services.Endpoints[0].ID]
				return r.sim != nil || service != nil && slices.Equal(service.Tags, []string{tag})
			})
		}
		if r.sim != nil {
			r.sim.SetCheck("web", messages.Critical)
		}
		placement := troupe.Placement{ID: "x", Ports: map[string]int{"http": port}, Deployment: "first", Canary: true}
		r.place(job("1s"), placement)
		advertises("canary")
		r.judged("x", messages.Unhealthy)

		if r.sim != nil {
			r.sim.SetCheck("web", "")
		} else {
			defer must(net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))).Close()
		}
		placement.Deployment = "second"
		r.place(job("5m"), placement)
		r.judged("x", messages.Healthy)

		placement.Canary = false
		r.place(job("5m"), placement)
		if advertises("live"); r.runs("x", 1).Run != 1 || must(r.Alloc(r.ctx, "x")).Health != messages.Healthy {
			t.Error("the promotion has restarted it, or has cost it its verdict")
		}
	})
}

func TestOnlyADecidedPlacementChangesLogsLeaderAndLifecycleInPlace(t *testing.T) {
	job := func(second string) *jobspec.File {
		return script{id: "web", run: sleep, group: soon + strings.Replace(task("raw_exec", "command = \"sleep\"\nargs = [\"600\"]", second), `"t"`, `"u"`, 1)}.file()
	}
	onBoth(t, troupe.Config{}, func(t *testing.T, r either) {
		r.place(job(""), troupe.Placement{ID: "x", Decided: true})
		for i, change := range []string{"logs { max_files = 3 }", "leader = true", `lifecycle { hook = "poststop" }`} {
			r.judged("x", messages.Healthy)
			fails(t, errOf(r.Place(r.ctx, job(change), troupe.Placement{ID: "x"})), troupe.ErrNotInPlace, "new id")
			file := job(change)
			file.Job.Version = new(uint64(10 + i))
			if alloc := r.place(file, troupe.Placement{ID: "x", Decided: true}); alloc.Version != 10+i || i == 0 && alloc.Job.Groups[0].Task("u").Logs.MaxFiles != 3 {
				t.Errorf("%s: it has version %d", change, alloc.Version)
			}
		}
		r.judged("x", messages.Healthy)
		for _, task := range must(r.Alloc(r.ctx, "x")).Tasks {
			if task.Phase != messages.TaskRunning || task.Run != 1 {
				t.Errorf("an update has disturbed %+v", task)
			}
		}
	})
}

func TestAVersionIsListedOnceHoweverManyOfItsGroupsArePlaced(t *testing.T) {
	onBoth(t, troupe.Config{}, func(t *testing.T, r either) {
		for i, group := range []string{"a", "b", "a", "b"} {
			file := script{id: "web", run: sleep}.file()
			file.Job.Version, file.Job.TaskGroups[0].Name = new(uint64(i/2)), &group
			r.place(file, troupe.Placement{ID: troupe.AllocID(fmt.Sprint("x", i)), Decided: true})
		}
		if versions := must(r.Job(r.ctx, troupe.JobKey{ID: "web"})).Versions; len(versions) != 2 || versions[0].Number != 1 || versions[1].Number != 0 {
			t.Errorf("the versions are %+v", versions)
		}
	})
}

func TestADecidedPlacementIsNotCheckedForConstraintsOrRoom(t *testing.T) {
	onBoth(t, troupe.Config{MemoryMB: 100, Datacenter: "here"}, func(t *testing.T, r either) {
		for i, s := range []script{
			{job: "constraint {\nattribute = \"${meta.rack}\"\nvalue = \"7\"\n}"},
			{job: `datacenters = ["there"]`},
			{task: memory(200)},
		} {
			s.id, s.run, s.group = fmt.Sprint("job", i), sleep, "spread { attribute = \"${node.datacenter}\" }"
			placement := troupe.Placement{ID: troupe.AllocID(s.id)}
			if _, err := r.Place(r.ctx, s.file(), placement); err == nil {
				t.Errorf("%s is placed", s.text())
			}
			placement.Decided = true
			if receipt := must(r.Place(r.ctx, s.file(), placement)); len(receipt.Warnings) > 0 {
				t.Errorf("it warns: %v", receipt.Warnings)
			}
			r.runs(placement.ID, 1)
		}
	})
}

func TestADecidedChildHasItsIdParentPayloadAndMeta(t *testing.T) {
	onBoth(t, troupe.Config{}, func(t *testing.T, r either) {
		r.secrets = []string{"made-up-payload"}
		for id, c := range map[troupe.AllocID]struct{ job, task, child, payload string }{
			"dispatched": {`parameterized { meta_required = ["who"] }`, `dispatch_payload { file = "in" }`, "work/dispatch-1-ab", "made-up-payload"},
			"launched":   {`periodic { crons = ["@daily"] }`, "", "work/periodic-1", ""},
		} {
			file := script{id: "work", job: batch + "\n" + c.job, task: c.task, run: `echo "$NOMAD_JOB_ID $NOMAD_JOB_PARENT_ID [$(cat local/in)] $NOMAD_META_who"`}.file()
			fails(t, errOf(r.Place(r.ctx, file, troupe.Placement{ID: id, Decided: true})), troupe.ErrInvalid, "launches children")
			job := file.Job
			job.ID, job.Name, job.ParentID, job.Payload = &c.child, &c.child, new("work"), []byte(c.payload)
			who := ""
			if c.payload != "" {
				who = "${NOMAD_JOB_ID}" // A dispatcher's text stays text.
				job.Meta = map[string]string{"who": who}
			}
			fails(t, errOf(r.Place(r.ctx, file, troupe.Placement{ID: id})), troupe.ErrInvalid, "/")
			r.place(file, troupe.Placement{ID: id, Decided: true})
			if alloc := r.finished(id); alloc.State != messages.AllocComplete || alloc.Job.Key.ID != c.child || alloc.Job.Parent != "work" || alloc.Health != "" {
				t.Errorf("%+v", alloc)
			}
			r.printed(id, fmt.Sprintf("%s work [%s] %s\n", c.child, c.payload, who))
		}
	})
}

func TestASchedulerChoosesATasksPortsAddressesAndCores(t *testing.T) {
	group, own, cores := testenv.FreePort(t), testenv.FreePort(t), fingerprint.Cores()
	core := int(cores[len(cores)-1])
	onBoth(t, troupe.Config{}, func(t *testing.T, r either) {
		file := script{
			id: "web", group: "network {\nport \"http\" {}\n}", task: "resources {\ncores = 1\nnetwork {\nport \"admin\" {}\n}\n}",
			run: "[ $NOMAD_CPU_LIMIT -gt 0 ] && echo $NOMAD_ADDR_http $NOMAD_ADDR_admin $NOMAD_CPU_CORES $(grep Cpus_allowed_list /proc/self/status); " + sleep,
		}.file()
		placement := troupe.Placement{
			ID: "x", Ports: map[string]int{"http": group, "t/admin": own}, HostIPs: map[string]string{"t/admin": "127.0.0.2"}, Cores: map[string][]int{"t": {core}},
		}
		r.place(file, placement)
		r.runs("x", 1)
		r.printed("x", fmt.Sprintf("127.0.0.1:%d 127.0.0.2:%d %d Cpus_allowed_list: %[3]d\n", group, own, core))
		r.restart()
		if port, _ := must(r.Alloc(r.ctx, "x")).Placement.Port("t", "admin"); port.IP != "127.0.0.2" || port.Port != own {
			t.Errorf("the task's port is %+v", port)
		}
		placement.HostIPs["t/admin"] = "127.0.0.3"
		fails(t, errOf(r.Place(r.ctx, file, placement)), troupe.ErrNotInPlace, "new id")

		for text, bad := range map[string]troupe.Placement{
			`no port "u/admin"`:  {Ports: map[string]int{"u/admin": 1}},
			"must be an IP":      {HostIPs: map[string]string{"http": "nowhere"}},
			`for task "u"`:       {Cores: map[string][]int{"u": {0}}},
			"not be negative":    {Cores: map[string][]int{"t": {-1}}},
			"replace itself":     {Previous: "y"},
			"the limit is 16384": {Data: strings.Repeat("x", 16385)},
		} {
			bad.ID = "y"
			fails(t, errOf(r.Place(r.ctx, file, bad)), troupe.ErrInvalid, text)
		}
		if r.sim == nil {
			r.place(file, troupe.Placement{ID: "y", Cores: map[string][]int{"t": {5000}}})
			if reason := r.finished("y").Reason; !strings.Contains(reason, "cores 5000") {
				t.Errorf("on a core that the node lacks it ends with %q", reason)
			}
		}
	})
}

func TestStickyDataMovesFromThePreviousAllocationOnceThatHasEnded(t *testing.T) {
	onBoth(t, troupe.Config{}, func(t *testing.T, r either) {
		file := script{id: "db", group: "ephemeral_disk { sticky = true }", run: "cd ../alloc/data; echo $NOMAD_ALLOC_ID >>seen; echo [$(cat seen)]; " + sleep}.file()
		r.place(file, troupe.Placement{ID: "old", Decided: true})
		r.runs("old", 1)
		r.printed("old", "[old]")
		if alloc := r.place(file, troupe.Placement{ID: "new", Previous: "old", Decided: true}); alloc.Inherits != "old" {
			t.Errorf("it inherits from %q", alloc.Inherits)
		}
		if alloc := r.await("new", "its wait", func(a troupe.Alloc) bool { return strings.Contains(a.Waiting, "old") }); alloc.Tasks[0].Run != 0 {
			t.Errorf("it runs beside its predecessor: %+v", alloc)
		}
		r.ok(r.StopAlloc(r.ctx, "old", troupe.StopOptions{}))
		r.runs("new", 1)
		r.printed("new", "[old new]")

		r.ok(r.StopAlloc(r.ctx, "new", troupe.StopOptions{}))
		r.finished("new") // Its data is out of date once the replica has been elsewhere.
		r.place(file, troupe.Placement{ID: "other", Previous: "on-another-node", Decided: true})
		if r.runs("other", 1); must(r.Alloc(r.ctx, "other")).Inherits != "" {
			t.Error("it has taken the data of an allocation that its scheduler did not name")
		}
		r.printed("other", "[other]")
	})
}

func TestAPurgeRemovesOneAllocationAndWithTheLastItsJob(t *testing.T) {
	onBoth(t, troupe.Config{}, func(t *testing.T, r either) {
		s, never := script{id: "web", group: "ephemeral_disk { sticky = true }", run: sleep}, func(troupe.Alloc) bool { return false }
		for i, id := range []troupe.AllocID{"a", "b"} {
			r.place(s.file(), troupe.Placement{ID: id, Index: i})
			r.runs(id, 1)
		}
		r.ok(r.StopAlloc(r.ctx, "a", troupe.StopOptions{Purge: true}))
		r.restart()
		fails(t, errOf(r.WaitAlloc(r.ctx, "a", never)), troupe.ErrNotFound, `"a"`)
		if left, _ := filepath.Glob(filepath.Join(r.config.DataDir, "alloc", "?")); r.sim == nil && (len(left) != 1 || filepath.Base(left[0]) != "b") {
			t.Errorf("the directories are %q", left)
		}
		if r.runs("b", 1).Run != 1 {
			t.Error("the other allocation was restarted")
		}
		r.ok(r.StopAlloc(r.ctx, "b", troupe.StopOptions{Purge: true}))
		fails(t, errOf(r.WaitJob(r.ctx, s.key(), func(troupe.Job) bool { return false })), troupe.ErrNotFound, "web")

		fails(t, r.StopAlloc(r.ctx, r.start(s).Task.Alloc, troupe.StopOptions{Purge: true}), troupe.ErrInvalid, "purge its job")
	})
}

func TestAfterARebootAHeldAllocationKeepsItsDataAndWaitsToBePlacedAgain(t *testing.T) {
	onBoth(t, troupe.Config{}, func(t *testing.T, r either) {
		file := script{id: "web", run: sleep}.file()
		held := troupe.Placement{ID: "held", HoldAfterReboot: true, Data: "first"}
		r.place(file, held)
		r.place(file, troupe.Placement{ID: "free", Index: 1})
		pid := r.runs("held", 1).PID
		r.runs("free", 1)
		held.Data = "any bytes: \xff\x00 ${x}"
		r.place(file, held)
		if r.restart(); r.runs("held", 1).PID != pid {
			t.Error("a restart of the agent has restarted the task")
		}

		r.reboot()
		r.runs("free", 2)
		alloc := r.await("held", "its wait", func(a troupe.Alloc) bool { return strings.Contains(a.Tasks[0].Waiting, "scheduler") })
		if alloc.Tasks[0].Run != 1 || alloc.Data != held.Data {
			t.Errorf("after the reboot it is %+v", alloc)
		}
		r.place(file, held)
		r.runs("held", 2)
	})
}

func TestWhatADecidedPlacementCannotRunFailsWithTheReasonAndNoCredential(t *testing.T) {
	const password = "made-up-password"
	onBoth(t, troupe.Config{}, func(t *testing.T, r either) {
		r.secrets = []string{password}
		good := script{id: "web", group: soon, run: sleep}
		with := func(change func(*api.Job, *api.Task)) *jobspec.File {
			file := good.file()
			change(file.Job, file.Job.TaskGroups[0].Tasks[0])
			return file
		}
		vault := with(func(_ *api.Job, t *api.Task) { t.Vault = &api.Vault{Policies: []string{"p"}} })
		count := 0
		for reason, file := range map[string]*jobspec.File{
			`"qemu"`:        with(func(_ *api.Job, t *api.Task) { t.Driver = "qemu" }),
			"vault.address": vault,
			"../../t":       with(func(_ *api.Job, t *api.Task) { t.Name = "../../t" }),
			"type":          with(func(j *api.Job, _ *api.Task) { j.Type = new("other") }),
			"task":          with(func(j *api.Job, _ *api.Task) { j.TaskGroups[0].Tasks = nil }),
			"kill_signal": with(func(_ *api.Job, t *api.Task) {
				t.Env, t.KillSignal = map[string]string{"DB_PASSWORD": password}, password
			}),
			"artifact": with(func(_ *api.Job, t *api.Task) {
				t.Artifacts = []*api.TaskArtifact{{GetterSource: new("gopher://user:" + password + "@127.0.0.1/f")}}
			}),
		} {
			count++
			id := troupe.AllocID(fmt.Sprint("refused", count))
			fails(t, errOf(r.Place(r.ctx, file, troupe.Placement{ID: id})), troupe.ErrInvalid, reason)
			r.place(file, troupe.Placement{ID: id, Decided: true})
			r.judged(id, messages.Unhealthy)
			alloc := r.finished(id)
			if alloc.State != messages.AllocFailed || !strings.Contains(alloc.Reason, reason) || strings.Contains(strings.ToLower(fmt.Sprint(alloc)), password) {
				t.Errorf("%s: it is %s: %s", reason, alloc.State, alloc.Reason)
			}
			if slices.ContainsFunc(alloc.Tasks, func(t troupe.Task) bool { return t.Run != 0 || t.Phase != messages.TaskDead }) {
				t.Errorf("%s: its tasks are %+v", reason, alloc.Tasks)
			}
			if _, err := os.Stat(filepath.Join(r.config.DataDir, "alloc", string(id))); err == nil {
				t.Errorf("%s: it has a directory", reason)
			}
		}

		r.restart()
		r.place(good.file(), troupe.Placement{ID: "x", Decided: true, Deployment: "first"})
		r.judged("x", messages.Healthy)
		if alloc := r.place(vault, troupe.Placement{ID: "x", Decided: true, Deployment: "second"}); alloc.Health != messages.Unhealthy || r.runs("x", 1).Run != 1 {
			t.Errorf("after an update that cannot run it is %+v", alloc)
		}

		for text, file := range map[string]*jobspec.File{"no job": nil, "has no group": {Job: &api.Job{ID: new("j"), TaskGroups: []*api.TaskGroup{nil}}}} {
			fails(t, errOf(r.Place(r.ctx, file, troupe.Placement{ID: "y", Decided: true})), troupe.ErrInvalid, text)
		}
	})
}

func TestADelayedPlacementNeitherRollsBackNorRevives(t *testing.T) {
	onBoth(t, troupe.Config{}, func(t *testing.T, r either) {
		key := troupe.JobKey{ID: "web"}
		place := func(id troupe.AllocID, generation uint64) error {
			file := script{id: "web", task: fmt.Sprintf(`kill_timeout = "%ds"`, generation), run: sleep}.file()
			return errOf(r.Place(r.ctx, file, troupe.Placement{ID: id, Generation: generation}))
		}
		stop := func(generation uint64) error {
			return r.StopJob(r.ctx, key, troupe.StopOptions{Generation: generation})
		}
		r.ok(place("x", 1))
		r.ok(place("x", 3))
		r.restart()
		fails(t, place("x", 2), troupe.ErrOutdated, "generation 3")
		fails(t, stop(2), troupe.ErrOutdated, "generation 3")
		r.ok(place("x", 3))
		r.ok(place("y", 2)) // Another allocation's turn may come late.
		r.runs("x", 1)
		for name, spec := range map[string]*messages.Job{"allocation": must(r.Alloc(r.ctx, "x")).Job, "job": must(r.Job(r.ctx, key)).Job} {
			if timeout := spec.Groups[0].Tasks[0].KillTimeout; timeout.Seconds() != 3 {
				t.Errorf("the %s has gone back to %s", name, timeout)
			}
		}

		r.ok(stop(5))
		must(r.WaitJob(r.ctx, key, nil))
		r.restart()
		for _, generation := range []uint64{4, 5} {
			fails(t, place("z", generation), troupe.ErrOutdated, "stop")
		}
		fails(t, errOf(r.Alloc(r.ctx, "z")), troupe.ErrNotFound, "z")
		r.ok(place("z", 6))
		fails(t, stop(5), troupe.ErrConflict, "generation 6")
		r.runs("z", 1)
	})
}
