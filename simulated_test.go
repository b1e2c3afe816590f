package troupe_test

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/sim"
)

// imageDriver is an embedder's driver with traits that are not the zero value.
type imageDriver struct{ instant }

func (imageDriver) Traits() driver.Traits { return driver.Traits{Isolated: true, Image: true} }

// idleJob has a group with no allocations, so that a live node starts nothing for it.
func idleJob(id, group string) *jobspec.File {
	return parse(fmt.Sprintf("job %q {\ngroup \"g\" {\ncount = 0\n%s\n}\n}", id, group))
}

func TestALiveAndASimulatedNodeAdmitTheSameJobs(t *testing.T) {
	t.Parallel()
	type submission struct {
		group   string
		refusal string // a part of the error; empty if the job is accepted
	}
	refused, granted := map[string]submission{}, map[string]submission{}
	for key, group := range needsSetting {
		refused[key], granted[key] = submission{group, key}, submission{group, ""}
	}
	for name, c := range map[string]struct {
		config troupe.Config
		jobs   map[string]submission
	}{
		"refused": {strictConfig, refused},
		"granted": {laxConfig(t), granted},
		"own driver": {troupe.Config{Drivers: map[string]driver.Driver{"own": imageDriver{}}}, map[string]submission{
			"accepted":     {task("own", `word = "w"`, ""), ""},
			"wrong-config": {task("own", "other = 1", ""), "word is required"},
			"unknown":      {task("other", `word = "w"`, ""), `"other"`},
		}},
	} {
		t.Run(name, func(t *testing.T) {
			live := newRig(t, c.config)
			simulated := sim.New(sim.Config{Node: &live.config})
			for id, job := range c.jobs {
				file := idleJob(id, job.group)
				want, wantErr := live.Submit(live.ctx, file)
				if job.refusal == "" {
					live.ok(wantErr)
				} else {
					fails(t, wantErr, troupe.ErrInvalid, job.refusal)
				}
				got, err := simulated.Submit(live.ctx, file)
				if fmt.Sprint(err) != fmt.Sprint(wantErr) || errors.Is(err, troupe.ErrInvalid) != errors.Is(wantErr, troupe.ErrInvalid) ||
					got.Job != want.Job || got.Warnings.Error() != want.Warnings.Error() {
					t.Errorf("%s: the simulated node gave %+v, %v\nand the live one %+v, %v", id, got, err, want, wantErr)
				}
				result, err := sim.Run(sim.RunOptions{Node: &live.config, Jobs: []*jobspec.File{file}, Faults: sim.Faults{}})
				if fmt.Sprint(err) != fmt.Sprint(wantErr) || result.Violation != nil {
					t.Errorf("%s: a run gave %v, %v\nand the live node %v", id, result.Violation, err, wantErr)
				}
			}
			got, want := simulated.Info(), live.Info()
			if !maps.Equal(got.Drivers, want.Drivers) || !maps.Equal(got.HostVolumes, want.HostVolumes) || !maps.Equal(got.HostNetworks, want.HostNetworks) {
				t.Errorf("the simulated node is %+v\nand the live one %+v", got, want)
			}
			live.ok(simulated.Close(live.ctx, troupe.StopTasks))
		})
	}
}

func TestEveryConsentIsASettingAndHasAJobThatNeedsIt(t *testing.T) {
	settings := string(must(os.ReadFile("docs/config.md"))) // generated from the agent's table
	for _, key := range troupe.ConsentKeys() {
		block, name, _ := strings.Cut(key, ".")
		_, section, _ := strings.Cut(settings, "## `"+block+"`\n")
		if section, _, _ = strings.Cut(section, "\n#"); !strings.Contains(section, "| `"+name+"` |") {
			t.Errorf("the agent's config has no key %s; add it to internal/agent/config/settings.go", key)
		}
		if needsSetting[key] == "" {
			t.Errorf("needsSetting has no job for %s", key)
		}
	}
}

func TestWithoutAConfigASimulationHasEverySetting(t *testing.T) {
	t.Parallel()
	node := sim.New(sim.Config{})
	for key, group := range needsSetting {
		file := idleJob(key, group)
		if err := errors.Join(errOf(node.Submit(t.Context(), file)), errOf(sim.Run(sim.RunOptions{Jobs: []*jobspec.File{file}}))); err != nil {
			t.Errorf("%s: %v", key, err)
		}
	}
	if err := node.Close(t.Context(), troupe.StopTasks); err != nil {
		t.Error(err)
	}
}

func TestASimulationRunsTheTasksOfAnEmbeddersDriver(t *testing.T) {
	t.Parallel()
	config := &troupe.Config{Drivers: map[string]driver.Driver{"own": imageDriver{}}}
	file := parse("job \"j\" {\n" + batch + "\nconstraint {\nattribute = \"${attr.driver.own}\"\nvalue = \"1\"\n}\n" + task("own", `word = "w"`, "") + "\n}")
	node := sim.New(sim.Config{Node: config})
	must(node.Place(t.Context(), file, troupe.Placement{ID: "x"}))
	if alloc := must(node.WaitAlloc(t.Context(), "x", nil)); alloc.State != messages.AllocComplete {
		t.Errorf("%+v", alloc)
	}
	if err := node.Close(t.Context(), troupe.StopTasks); err != nil {
		t.Error(err)
	}

	var timeline strings.Builder
	must(sim.Run(sim.RunOptions{Node: config, Jobs: []*jobspec.File{file}, Faults: sim.Faults{}, Timeline: &timeline}))
	if !strings.Contains(timeline.String(), "-> StartTask") || strings.Contains(timeline.String(), "<- StartTask") {
		t.Errorf("the task did not start:\n%s", &timeline)
	}
	if report := must(sim.Sweep(t.Context(), sim.SweepOptions{Seeds: 50, Node: config, Jobs: []*jobspec.File{file}})); len(report.Failures) > 0 {
		t.Errorf("%s: %v", report.Failures[0].Flags(), report.Failures[0].Violation)
	}
}

func TestASimulatedNodeRefusesAnInvalidConfigAndWhatNeedsRealFiles(t *testing.T) {
	t.Parallel()
	fails(t, errOf(sim.Open(sim.Config{Node: &troupe.Config{Address: "nowhere"}})), troupe.ErrInvalid, "must be an IP address")

	node, ctx, file := sim.New(sim.Config{}), t.Context(), script{id: "web", run: idle}.file()
	must(node.Place(ctx, file, troupe.Placement{ID: "x"}))
	ref := troupe.TaskRef{Alloc: "x"}
	for _, err := range []error{
		errOf(node.Exec(ctx, ref, driver.Command{Args: []string{"true"}})), errOf(node.Files(ctx, "x")),
		errOf(node.Logs(ctx, ref, troupe.LogOptions{})), errOf(node.Preview(ctx, file)),
	} {
		fails(t, err, errors.ErrUnsupported, "simulated")
	}
	node.Warm()
	if err := node.Close(ctx, troupe.StopTasks); err != nil {
		t.Error(err)
	}
}
