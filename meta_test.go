package troupe_test

import (
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/sim"
)

func wantMeta(t *testing.T, node *troupe.Node, want map[string]string) {
	t.Helper()
	if got := node.Info().Meta; !maps.Equal(got, want) {
		t.Errorf("the meta is %v, not %v", got, want)
	}
}

func TestChangedMetaLastsAndRestartsOnlyTheTaskWhoseTemplateChanges(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{Meta: map[string]string{"rack": "a", "zone": "z", "old": "o"}})
	reading := func(key string) script {
		return script{id: key, run: `echo "file $(cat local/meta), env $RACK."; ` + idle, task: `
			env { RACK = "${meta.rack}" }
			template {
				data        = "{{ env \"meta.` + key + `\" }}"
				destination = "local/meta"
				splay       = "0s"
			}`}
	}
	rack, zone := r.start(reading("rack")), r.start(reading("zone"))
	r.prints(rack.Task, "file a, env a.")

	r.ok(r.SetMeta(r.ctx, map[string]string{"rack": "b", "disk.kind": "ssd", "brief": "x"}, "old"))
	r.ok(r.SetMeta(r.ctx, nil, "brief", "never-set"))
	want := map[string]string{"rack": "b", "zone": "z", "disk.kind": "ssd"}
	wantMeta(t, r.Node, want)
	r.prints(rack.Task, "file b, env b.")
	rack = r.running(rack.Task, 2)

	r.reopen()
	wantMeta(t, r.Node, want)
	r.prints(r.start(reading("disk.kind")).Task, "file ssd, env b.")
	for _, before := range []troupe.Task{rack, zone} {
		if now := must(r.Task(r.ctx, before.Task)); now.PID != before.PID || now.Phase != messages.TaskRunning {
			t.Errorf("%s was restarted: %+v", before.Task, now.Events)
		}
	}

	fails(t, r.SetMeta(r.ctx, map[string]string{"two words": "x"}), troupe.ErrInvalid, `"two words"`)
	fails(t, r.SetMeta(r.ctx, map[string]string{"rack": "\xff"}), troupe.ErrInvalid, "UTF-8")
	fails(t, r.SetMeta(r.ctx, map[string]string{"rack": "c"}, "rack"), troupe.ErrInvalid, "both")
	fails(t, r.SetMeta(r.ctx, map[string]string{"rack": strings.Repeat("x", 1<<17)}), troupe.ErrInvalid, "limit")
	wantMeta(t, r.Node, want)
}

func TestASimulatedNodeJudgesNewWorkByItsChangedMeta(t *testing.T) {
	t.Parallel()
	node, ctx := sim.New(sim.Config{Meta: map[string]string{"rack": "a"}}), t.Context()
	onRack := func(rack string) script {
		return script{id: rack, run: idle, job: `constraint {
			attribute = "${meta.rack}"
			value     = "` + rack + `"
		}`}
	}
	must(node.Submit(ctx, onRack("a").file()))
	node.Advance(time.Minute)
	if err := node.SetMeta(ctx, map[string]string{"rack": "b"}); err != nil {
		t.Fatal(err)
	}
	wantMeta(t, node.Node, map[string]string{"rack": "b"})
	node.Advance(time.Minute)
	node.PanicActor("node")
	node.CrashAgent()
	wantMeta(t, node.Node, map[string]string{"rack": "b"})
	must(node.Submit(ctx, onRack("b").file()))
	node.Advance(time.Minute)

	allocs := must(node.Allocs(ctx, troupe.AllocFilter{}))
	for _, alloc := range allocs {
		if task := alloc.Tasks[0]; task.Phase != messages.TaskRunning || task.Run != 1 {
			t.Errorf("job %s: run %d is %s", alloc.Job.Key, task.Run, task.Phase)
		}
	}
	if err := node.Err(); err != nil || len(allocs) != 2 {
		t.Errorf("there are %d allocations: %v", len(allocs), err)
	}
}
