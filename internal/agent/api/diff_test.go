package api

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/jobspec"
)

// changesIn lists a diff's fields, each with the blocks around it.
func changesIn(diff *nomad.JobDiff) string {
	var lines []string
	var walk func(at string, fields []*nomad.FieldDiff, objects []*nomad.ObjectDiff)
	walk = func(at string, fields []*nomad.FieldDiff, objects []*nomad.ObjectDiff) {
		for _, f := range fields {
			lines = append(lines, fmt.Sprintf("%s %s%s %s>%s", f.Type, at, f.Name, f.Old, f.New))
		}
		for _, o := range objects {
			walk(at+o.Name+".", o.Fields, o.Objects)
		}
	}
	walk("", diff.Fields, diff.Objects)
	for _, group := range diff.TaskGroups {
		walk(group.Name+".", group.Fields, group.Objects)
		for _, task := range group.Tasks {
			walk(group.Name+"."+task.Name+".", task.Fields, task.Objects)
		}
	}
	return strings.Join(lines, "; ")
}

func TestADiffHasWhatChangedAndNoMore(t *testing.T) {
	template := func(name, data string) string {
		return fmt.Sprintf("template {\ndestination = %q\ndata = %q\n}\n", name, data)
	}
	for _, test := range []struct {
		old, job script
		want     string
	}{
		{script{}, script{}, ""},
		{script{}, script{job: "priority = 60"}, "Edited Priority 50>60"},
		{script{}, script{group: "count = 0"}, "Edited g.Count 1>0"},
		{script{run: "a"}, script{run: "b"}, "Edited g.t.Config.args[1] a>b"},
		{script{task: `env { A = "1" }`}, script{task: `env { B = "" }`}, "Deleted g.t.Env[A] 1>; Added g.t.Env[B] >"},
		{script{}, script{task: "resources { memory = 64 }"}, "Edited g.t.Resources.MemoryMB 300>64"},
		{
			script{task: template("a", "1") + template("b", "2")}, script{task: template("b", "3") + template("a", "1")},
			"None g.t.Template.DestPath b>b; Edited g.t.Template.EmbeddedTmpl 2>3",
		},
		{script{}, script{job: misfitting}, "Added Constraint.LTarget >${attr.kernel.name}; Added Constraint.Operand >=; Added Constraint.RTarget >plan9"},
	} {
		test.old.id, test.job.id = "web", "web"
		diff := diffJobs((&jobspec.File{Job: test.old.parse()}).Effective(), (&jobspec.File{Job: test.job.parse()}).Effective())
		equal(t, "the changes", changesIn(diff), test.want)
		equal(t, "whether it is edited", diff.Type == edited, test.want != "")
	}
}

// A plan compares a job that has been through the store's JSON with one that has not.
func TestAPublicJobDoesNotDifferFromItsStoredForm(t *testing.T) {
	paths, _ := filepath.Glob(filepath.Join(testenv.Root(t), "..", "shared", "jobs", "*"))
	if len(paths) == 0 {
		t.Skip("the public job files are not here")
	}
	compared := 0
	for _, path := range paths {
		file, err := jobspec.ParseFile(path, jobspec.Options{NoFiles: true})
		if err != nil {
			continue
		}
		var stored *nomad.Job
		if err := json.Unmarshal([]byte(encode(file.Effective())), &stored); err != nil {
			t.Fatal(err)
		}
		equal(t, path, changesIn(diffJobs(stored, file.Effective())), "")
		equal(t, path, diffJobs(nil, stored).Type, added)
		compared++
	}
	if compared == 0 {
		t.Error("no file could be parsed")
	}
}
