package troupe_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/state/store"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
)

func (r *rig) plans(s script, want ...troupe.GroupPlan) {
	r.t.Helper()
	plan, err := r.Plan(r.ctx, s.file())
	if r.ok(err); !reflect.DeepEqual(plan.Groups, want) {
		r.t.Errorf("plan %+v; want %+v", plan.Groups, want)
	}
}

func TestSubmittingAgainDoesWhatThePlanSays(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{})
	s := script{id: "web", job: "update { max_parallel = 0 }", run: "exec sleep 600"}
	r.plans(s, troupe.GroupPlan{Group: "g", Create: 1})
	first := r.start(s)

	r.plans(s, troupe.GroupPlan{Group: "g", Keep: 1})
	if receipt := r.submit(s); !receipt.Unchanged || receipt.Version != 0 {
		t.Errorf("the same job: %+v", receipt)
	}

	s.group = "count = 2"
	r.plans(s, troupe.GroupPlan{Group: "g", InPlace: 1, Create: 1})
	fails(t, errOf(r.SubmitWith(r.ctx, s.file(), troupe.SubmitOptions{IfVersion: new(-1)})), troupe.ErrConflict, "changed")
	if receipt := r.submit(s); receipt.Unchanged || receipt.Version != 1 || r.running(first.Task, 1).PID != first.PID {
		t.Errorf("a higher count: %+v", receipt)
	}

	s.group, s.run = "", "exec sleep 601"
	r.plans(s, troupe.GroupPlan{Group: "g", Replace: 1, Stop: 1})
	r.submit(s)
	r.finished(first.Task.Alloc)

	if receipt := must(r.Revert(r.ctx, s.key(), 0)); receipt.Version != 3 {
		t.Errorf("a revert: %+v", receipt)
	}
	for version, want := range map[int]string{2: "sleep 601", 3: "sleep 600"} {
		if got := fmt.Sprint(must(r.Source(r.ctx, s.key(), version)).Job.TaskGroups[0].Tasks[0].Config); !strings.Contains(got, want) {
			t.Errorf("the source of version %d: %s", version, got)
		}
	}
	fails(t, errOf(r.Source(r.ctx, s.key(), 9)), troupe.ErrNotFound, "version 9")
}

func TestACanaryIsJudgedByHandAndPromoted(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{})
	s := script{id: "web", group: "update {\ncanary = 1\nhealth_check = \"manual\"\n}", run: "exec sleep 600"}
	reaches := func(id string, state messages.DeploymentState) {
		t.Helper()
		must(r.WaitJob(r.ctx, s.key(), func(j troupe.Job) bool { return j.Deployments[0].State != messages.DeploymentRunning }))
		if d := must(r.Deployment(r.ctx, id)); d.State != state {
			t.Fatalf("%+v", d)
		}
	}
	healthy := func() {
		r.ok(r.SetHealth(r.ctx, s.key(), []troupe.AllocID{r.running(r.latest(s.key()), 1).Task.Alloc}, nil))
	}
	receipt := r.submit(s)
	healthy()
	reaches(receipt.Deployment, messages.DeploymentSuccessful)

	s.run = "exec sleep 601"
	r.plans(s, troupe.GroupPlan{Group: "g", Replace: 1, Canaries: 1})
	receipt = r.submit(s)
	healthy()
	r.ok(r.Promote(r.ctx, s.key()))
	reaches(receipt.Deployment, messages.DeploymentSuccessful)

	s.run = "exec sleep 602"
	ended := receipt.Deployment
	receipt = r.submit(s)
	fails(t, r.FailDeploymentByID(r.ctx, ended), troupe.ErrConflict, "has ended as successful")
	fails(t, r.PromoteByID(r.ctx, ended), troupe.ErrConflict, "has ended as successful")
	fails(t, r.SetHealthByID(r.ctx, ended, nil, []troupe.AllocID{r.latest(s.key()).Alloc}), troupe.ErrConflict, "has ended as successful")
	fails(t, r.FailDeploymentByID(r.ctx, "nope"), troupe.ErrNotFound, "nope")
	fails(t, errOf(r.RevertFrom(r.ctx, s.key(), 1, 0)), troupe.ErrConflict, "at version 2, not 1")
	r.ok(r.FailDeployment(r.ctx, s.key()))
	reaches(receipt.Deployment, messages.DeploymentFailed)
}

func task(driver, config, rest string) string {
	return fmt.Sprintf("task \"t\" {\ndriver = %q\nconfig {\n%s\n}\n%s\n}", driver, config, rest)
}

const command, image = `command = "/bin/true"` + "\n", `image = "i"` + "\n"

// needsSetting has, for each key of the node's config, the body of a group that needs that setting.
var needsSetting = map[string]string{
	"raw_exec.enabled":             task("raw_exec", command, ""),
	"exec.allow_root":              task("exec", command, `user = "root"`),
	"exec.allow_groups":            task("exec", command, `user = "nobody:docker"`),
	"exec.allow_caps":              task("exec", command+`cap_add = ["net_admin"]`, ""),
	"exec.allow_host_namespaces":   task("exec", command+`pid_mode = "host"`, ""),
	"docker.allow_privileged":      task("docker", image+"privileged = true", ""),
	"docker.allow_caps":            task("docker", image+`cap_add = ["net_admin"]`, ""),
	"docker.allow_devices":         task("docker", image+`devices = [{ host_path = "/dev/null" }]`, ""),
	"docker.allow_host_mounts":     task("docker", image+`volumes = ["/srv:/srv"]`, ""),
	"docker.allow_host_namespaces": task("docker", image+`ipc_mode = "host"`, ""),
	"docker.allow_volume_drivers":  task("docker", image+`volume_driver = "nfs"`, ""),
	"docker.allow_log_drivers":     task("docker", image+`logging { type = "awslogs" }`, ""),
	"docker.allow_runtimes":        task("docker", image+`runtime = "runsc"`, ""),
	"template.allow_host_source":   task("exec", command, "template {\nsource = \"/srv/a\"\ndestination = \"local/a\"\n}"),
	"network.allow_link_local":     task("exec", command, `artifact { source = "http://169.254.0.1:99999/a" }`), // There is no such port, so nothing can be sent.
	"vault.address":                task("exec", command, `vault { policies = ["p"] }`),
	"host_volume":                  "volume \"v\" {\ntype = \"host\"\nsource = \"data\"\n}\n" + task("exec", command, ""),
	"host_network":                 "network {\nport \"p\" { host_network = \"lan\" }\n}\n" + task("exec", command, ""),
}

// strictConfig has none of the settings in needsSetting.
var strictConfig = troupe.Config{DisableRawExec: true, Docker: troupe.DockerConfig{AllowCaps: []string{"chown"}}}

// laxConfig has all of them.
func laxConfig(t *testing.T) troupe.Config {
	return troupe.Config{
		AllowLinkLocal: true,
		HostVolumes:    map[string]troupe.HostVolume{"data": {Path: t.TempDir()}}, HostNetworks: map[string]string{"lan": "127.0.0.1"},
		Vault: troupe.VaultConfig{Address: fmt.Sprintf("http://127.0.0.1:%d", testenv.FreePort(t))}, Templates: troupe.TemplateConfig{AllowHostSource: true},
		Exec: troupe.ExecConfig{AllowRoot: true, AllowGroups: []string{"docker"}, AllowCaps: []string{"all"}, AllowHostNamespaces: true},
		Docker: troupe.DockerConfig{
			AllowPrivileged: true, AllowCaps: []string{"CAP_NET_ADMIN"}, AllowDevices: true, AllowHostMounts: true, AllowHostNamespaces: true,
			AllowVolumeDrivers: []string{"nfs"}, AllowLogDrivers: []string{"aws*"}, AllowRuntimes: []string{"runsc"},
		},
	}
}

func TestWhatTheConfigForbidsIsRefusedByItsKey(t *testing.T) {
	t.Parallel()
	strict, lax := newRig(t, strictConfig), newRig(t, laxConfig(t))
	for key, group := range needsSetting {
		file := parse("job \"j\" {\ngroup \"g\" {\n" + group + "\n}\n}")
		_, err := strict.Submit(strict.ctx, file)
		fails(t, err, troupe.ErrInvalid, key)
		problems, _ := errors.AsType[jobspec.Problems](err)
		if len(problems) != 1 || !strings.HasPrefix(problems[0].Where, `job "j", group "g"`) || strings.Contains(key, "allow") && problems[0].Line == 0 {
			t.Errorf("%s: %#v", key, problems)
		}
		if problems := must(lax.Validate(lax.ctx, file)); problems.Err() != nil || strings.Contains(problems.Error(), "consent") {
			t.Errorf("with %s set: %v", key, problems)
		}
	}
	narrowed := parse("job \"j\" {\n" + task("docker", image+"cap_drop = [\"all\"]\ncap_add = [\"net_bind_service\"]", "") + "\n}")
	if err := must(strict.Validate(strict.ctx, narrowed)).Err(); err != nil {
		t.Errorf("a container that keeps one of its usual capabilities: %v", err)
	}
	fails(t, errOf(strict.Submit(strict.ctx, nil)), troupe.ErrInvalid, "no job")
	if jobs := must(strict.Jobs(strict.ctx)); len(jobs) != 0 {
		t.Errorf("a refused job is there: %+v", jobs)
	}
}

func TestAPayloadAndCredentialsSurviveARestartAndGoWithTheirJob(t *testing.T) {
	t.Parallel()
	const password, payload, envPassword = "hunter2-hunter2", "payload \xff\x00 bytes", "env-password"
	r := newRig(t, troupe.Config{})
	r.secrets = []string{password, payload}
	s := script{
		id: "work", job: batch + "\nparameterized {\npayload = \"required\"\nmeta_required = [\"who\"]\n}",
		task: fmt.Sprintf("dispatch_payload { file = \"in\" }\nenv { DB_PASSWORD = %q }", envPassword), run: "echo $NOMAD_META_who $0; cat local/in",
	}
	text := strings.Replace(s.text(), `local/in"]`, `local/in", "https://me:`+password+`@127.0.0.1/"]`, 1)
	must(r.SubmitWith(r.ctx, parse(text), troupe.SubmitOptions{Submission: &api.JobSubmission{Source: text, Format: "hcl2"}}))
	r.reopen()

	source := must(r.Source(r.ctx, s.key(), 0))
	if shown := must(json.Marshal(source)); source.Submission == nil || bytes.Contains(shown, []byte(password)) || bytes.Contains(shown, []byte(envPassword)) {
		t.Errorf("the source: %s", shown)
	}
	fails(t, errOf(r.Dispatch(r.ctx, s.key(), nil, []byte(payload))), troupe.ErrInvalid, "who")
	fails(t, errOf(r.Dispatch(r.ctx, s.key(), nil, make([]byte, 16<<10+1))), troupe.ErrInvalid, "limit")
	child := must(r.Dispatch(r.ctx, s.key(), map[string]string{"who": "you"}, []byte(payload))).Job
	r.reopen()
	must(r.WaitJob(r.ctx, child, nil))
	if got, want := r.output(r.latest(child), troupe.LogOptions{}), "you https://me:"+password+"@127.0.0.1/\n"+payload; got != want {
		t.Errorf("the child printed %q; want %q", got, want)
	}
	if job := must(r.Source(r.ctx, child, 0)).Job; *job.ID != child.ID || !job.Dispatched || job.Meta["who"] != "you" {
		t.Errorf("the child's source: %+v", job)
	}

	files := must(r.Files(r.ctx, r.latest(child).Alloc))
	r.ok(r.StopJob(r.ctx, s.key(), troupe.StopOptions{Purge: true}))
	fails(t, errOf(r.WaitJob(r.ctx, child, func(troupe.Job) bool { return false })), troupe.ErrNotFound, "not found")
	if _, err := fs.Stat(files, "."); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the child's files: %v", err)
	}
	r.ok(r.Close(r.ctx, troupe.StopTasks))
	db := must(must(store.Inspect(filepath.Join(r.config.DataDir, "state.db"))).Open())
	defer db.Close()
	for _, bucket := range []store.Bucket{store.Secrets, store.Sources} {
		if left := must(db.Load(bucket)); len(left) > 0 {
			t.Errorf("left in %s: %q", bucket, left)
		}
	}
}

func TestUnknownNamesAreNotFound(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{})
	job, ref := troupe.JobKey{ID: "nope"}, troupe.TaskRef{Alloc: "nope"}
	for _, err := range []error{
		errOf(r.Job(r.ctx, job)), errOf(r.WaitJob(r.ctx, job, nil)), r.StopJob(r.ctx, job, troupe.StopOptions{}), errOf(r.Revert(r.ctx, job, 0)),
		r.Promote(r.ctx, job), errOf(r.Dispatch(r.ctx, job, nil, []byte("x"))), errOf(r.Deployment(r.ctx, "nope")),
		errOf(r.WaitAlloc(r.ctx, ref.Alloc, nil)), r.StopAlloc(r.ctx, ref.Alloc, troupe.StopOptions{}), r.Signal(r.ctx, ref, "HUP"),
		errOf(r.Logs(r.ctx, ref, troupe.LogOptions{})), errOf(r.Files(r.ctx, ref.Alloc)), errOf(r.Checks(r.ctx, ref.Alloc)), errOf(r.Variable(r.ctx, "", "nope")),
	} {
		fails(t, err, troupe.ErrNotFound, "nope")
	}
}
