package troupe_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/sim"
)

func sized(id string, count int, group, resources string) *jobspec.File {
	return parse(fmt.Sprintf("job %q {\ngroup \"g\" {\ncount = %d\n%s\n%s\n}\n}", id, count, group, task("exec", command, resources)))
}

func memory(mb int) string { return fmt.Sprintf("resources { memory = %d }", mb) }

func TestAPlanKnowsWhatWillNotFit(t *testing.T) {
	t.Parallel()
	const writer = "volume \"v\" {\nsource = \"data\"\naccess_mode = \"single-node-single-writer\"\n}"
	for name, c := range map[string]struct {
		next *jobspec.File
		want troupe.GroupPlan // with a part of Unplaced
	}{
		"more than the machine":     {sized("new", 1, "", memory(1_000_000)), troupe.GroupPlan{Unplaced: "the node has 1000 MiB"}},
		"more than is left":         {sized("new", 2, "", memory(150)), troupe.GroupPlan{Create: 1, Unplaced: "leave 50 of"}},
		"the default is no limit":   {sized("new", 9, "", ""), troupe.GroupPlan{Create: 9}},
		"unless the job states it":  {sized("new", 1, "", memory(300)), troupe.GroupPlan{Unplaced: "leave 200 of"}},
		"a larger version":          {sized("web", 2, "", memory(450)), troupe.GroupPlan{Replace: 1, Keep: 1, Unplaced: "needs 450 MiB"}},
		"fewer and larger replicas": {sized("web", 1, "", memory(800)), troupe.GroupPlan{Replace: 1, Stop: 1}},
		"more and smaller replicas": {sized("web", 4, "", memory(200)), troupe.GroupPlan{Replace: 2, Create: 2}},
		"a canary":                  {sized("web", 2, "update { canary = 1 }", memory(301)), troupe.GroupPlan{Replace: 2, Canaries: 1, Unplaced: "a canary"}},
		"a second writer":           {sized("new", 1, writer, ""), troupe.GroupPlan{Unplaced: "single writer"}},
		"distinct hosts":            {sized("new", 2, "constraint { distinct_hosts = true }", ""), troupe.GroupPlan{Create: 1, Unplaced: "distinct_hosts"}},
	} {
		node := sim.New(sim.Config{Node: &troupe.Config{MemoryMB: 1000, HostVolumes: map[string]troupe.HostVolume{"data": {Path: "/data"}}}})
		must(node.Submit(t.Context(), sized("web", 2, "", memory(300))))
		must(node.Submit(t.Context(), sized("db", 1, writer, memory(200))))
		node.Advance(time.Minute)

		got := must(node.Plan(t.Context(), c.next)).Groups[0]
		planned := got.Unplaced
		if c.want.Group = "g"; c.want.Unplaced != "" && strings.Contains(got.Unplaced, c.want.Unplaced) {
			got.Unplaced = c.want.Unplaced
		}
		if got != c.want {
			t.Errorf("%s: the plan is %+v, want %+v", name, got, c.want)
		}
		receipt := must(node.Submit(t.Context(), c.next))
		node.Advance(time.Minute)
		if unplaced := must(node.Job(t.Context(), receipt.Job)).Unplaced["g"]; unplaced != planned {
			t.Errorf("%s: the job lacks %q, and its plan %q", name, unplaced, planned)
		}
		if err := node.Close(t.Context(), troupe.StopTasks); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestALiveNodeHasTheMachinesMemoryUnlessItMayOvercommit(t *testing.T) {
	t.Parallel()
	huge := script{id: "huge", task: memory(1 << 30), run: "exec sleep 600"}
	strict := newRig(t, troupe.Config{})
	strict.submit(huge)
	if why := must(strict.Job(strict.ctx, huge.key())).Unplaced["g"]; !strings.Contains(why, "allow_overcommit") || len(must(strict.Allocs(strict.ctx, troupe.AllocFilter{}))) > 0 {
		t.Errorf("a task larger than the machine is placed, or lacks %q", why)
	}
	newRig(t, troupe.Config{AllowOvercommit: true}).start(huge)
}

func TestANodeThatNamesItsLocationRefusesJobsForAnother(t *testing.T) {
	t.Parallel()
	anywhere, named := newRig(t, troupe.Config{}), newRig(t, troupe.Config{Datacenter: "staging-1", Region: "eu", Pool: "gpu"})
	for setting, refusal := range map[string]string{
		``: "", `datacenters = ["prod", "staging-*"]`: "", `region = "global"`: "", `region = "eu"`: "", `node_pool = "all"`: "",
		`datacenters = ["prod"]`: `datacenter = "staging-1"`, `region = "us"`: `region = "eu"`, `node_pool = "arm"`: `node_pool = "gpu"`,
	} {
		file := script{id: "j", job: setting, run: "true"}.file()
		anywhere.ok(must(anywhere.Validate(anywhere.ctx, file)).Err())
		if _, err := named.Plan(named.ctx, file); refusal == "" {
			named.ok(err)
		} else {
			fails(t, err, troupe.ErrInvalid, refusal)
		}
	}
}

func TestAnUpgradeMakesNoFinishedJobRunAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{})
	job := script{id: "migrate", job: `type = "batch"`, group: "constraint { distinct_hosts = true }", run: "echo --password=made-up"}
	stored := job
	stored.group, stored.task, job.task = "", memory(300), memory(300)
	key := must(r.SubmitUnsealed(r.ctx, stored.file(), stored.text())).Job
	r.finished(r.latest(key).Alloc)
	if !r.submit(job).Unchanged || !must(r.Plan(r.ctx, job.file())).Unchanged {
		t.Error("the same file runs the job again")
	}
	if job.run = "true"; r.submit(job).Unchanged {
		t.Error("another command is no change")
	}
}

func TestAnUpgradeMakesNoJobThatIsUnderWayRepeatItsWork(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{})
	job := script{id: "migrate", job: `type = "batch"`, group: "count = 2", task: memory(300), run: `[ $NOMAD_ALLOC_INDEX = 0 ] || exec sleep 600`}
	key := must(r.SubmitUnsealed(r.ctx, job.file(), job.text())).Job
	must(r.WaitJob(r.ctx, key, func(j troupe.Job) bool { return j.State == messages.JobRunning }))
	if !r.submit(job).Unchanged {
		t.Error("the same file runs the job again")
	}
}
