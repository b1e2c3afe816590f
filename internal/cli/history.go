package cli

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/spf13/cobra"

	"github.com/troupe/troupe/internal/cli/client"
	"github.com/troupe/troupe/internal/cli/console"
	"github.com/troupe/troupe/internal/text/diff"
	"github.com/troupe/troupe/messages"
)

// revision is one version of a job.
type revision struct {
	Version     int
	SubmittedAt time.Time
	By          string `json:",omitempty"`
	Reason      string `json:",omitempty"`
	Stable      bool
	Deployment  *messages.Deployment `json:",omitempty"`
	Changes     []change             `json:",omitempty"` // since the version before
}

type change struct {
	Field, Old, New string
	// Type is Added, Deleted or Edited.
	Type string
}

func (a *app) history() *cobra.Command {
	r := a.remote(&cobra.Command{
		Use:   "history JOB",
		Short: "List a job's versions, and what each changed",
		Long: `A long value, or one of several lines such as a template, is shown as a diff. A line
is in quotes if it has characters that cannot be seen. Long lines and diffs are cut
short; --json has the whole values.`,
		Args: argCount(1, 1),
	}).withNames().withJSON()
	return r.setAction(onTarget(r.find, func(ctx context.Context, target client.Target) error {
		query := url.Values{"namespace": {target.Job.Key.Namespace}, "diffs": {"true"}}
		response, err := client.Call[nomad.JobVersionsResponse](ctx, r.Client, http.MethodGet, client.JobPath(target.Job.Key, "/versions"), query, nil)
		if err != nil {
			return err
		}
		diffs := map[int]*nomad.JobDiff{}
		for i, d := range response.Diffs {
			if target.Job.Placed { // Each version has only one of its groups here, so another is no change.
				d.TaskGroups = slices.DeleteFunc(d.TaskGroups, func(g *nomad.TaskGroupDiff) bool { return g.Type == "Added" || g.Type == "Deleted" })
			}
			diffs[int(*response.Versions[i].Version)] = d
		}
		var revisions []revision
		for _, v := range target.Job.Versions {
			next := revision{Version: v.Number, SubmittedAt: v.SubmittedAt.Std(), By: v.By, Reason: v.Reason, Stable: v.Stable, Changes: flatten(diffs[v.Number])}
			for _, d := range target.Job.Deployments {
				if d.Version == v.Number {
					next.Deployment = &d
				}
			}
			revisions = append(revisions, next)
		}
		return r.show(revisions, func() {
			for _, revision := range revisions {
				r.printRevision(revision)
			}
		})
	}))
}

func (r *remote) printRevision(v revision) {
	title := fmt.Sprintf("version %d, submitted %s", v.Version, v.SubmittedAt.Format(time.DateTime))
	if v.By != "" {
		title += " by " + v.By
	}
	if v.Stable {
		title += ", stable"
	}
	r.out.Linef(console.Bold, "%s", title)
	if v.Reason != "" {
		r.out.Linef(console.Plain, "  it %s", v.Reason)
	}
	if v.Deployment != nil {
		r.out.Linef(console.Plain, "  rollout %s: %s", v.Deployment.State, v.Deployment.Description)
	}
	for _, c := range v.Changes {
		r.printChange(c)
	}
}

// printChange shows short values whole, and others as a diff.
func (r *remote) printChange(c change) {
	const short = 60
	if max(len(c.Old), len(c.New)) > short || strings.Contains(c.Old+c.New, "\n") {
		r.out.Linef(console.Plain, "  %s:", c.Field)
		for _, line := range diff.Lines(c.Old, c.New) {
			r.out.Linef(map[byte]console.Style{'-': console.Red, '+': console.Green, '@': console.Dim}[line[0]], "    %s", line)
		}
		return
	}
	old, value := strconv.Quote(c.Old), strconv.Quote(c.New)
	switch c.Type {
	case "Added":
		old = "(unset)"
	case "Deleted":
		value = "(unset)"
	}
	r.out.Linef(console.Plain, "  %s: %s -> %s", c.Field, old, value)
}

// flatten lists the changed fields of a diff, which may be nil.
func flatten(job *nomad.JobDiff) (changes []change) {
	const unchanged = "None"
	var walk func(prefix string, fields []*nomad.FieldDiff, objects []*nomad.ObjectDiff)
	walk = func(prefix string, fields []*nomad.FieldDiff, objects []*nomad.ObjectDiff) {
		for _, field := range fields {
			if field.Type != unchanged {
				changes = append(changes, change{prefix + field.Name, field.Old, field.New, field.Type})
			}
		}
		for _, object := range objects {
			name := object.Name
			if len(object.Fields) > 0 && object.Fields[0].Type == unchanged { // It says which of its kind this is.
				name += "[" + object.Fields[0].New + "]"
			}
			walk(prefix+name+".", object.Fields, object.Objects)
		}
	}
	job = cmp.Or(job, new(nomad.JobDiff))
	walk("", job.Fields, job.Objects)
	for _, group := range job.TaskGroups {
		walk(group.Name+" ", group.Fields, group.Objects)
		for _, task := range group.Tasks {
			walk(group.Name+"/"+task.Name+" ", task.Fields, task.Objects)
		}
	}
	return changes
}
