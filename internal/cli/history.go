package cli

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/spf13/cobra"

	"github.com/troupe/troupe/internal/cli/client"
	"github.com/troupe/troupe/internal/cli/console"
	"github.com/troupe/troupe/messages"
)

// revision is one version of a job.
type revision struct {
	Version     int
	SubmittedAt time.Time
	Stable      bool
	Deployment  *messages.Deployment `json:",omitempty"`
	Changes     []change             `json:",omitempty"` // since the version before
}

type change struct{ Field, Old, New string }

func (a *app) history() *cobra.Command {
	r := a.remote(&cobra.Command{
		Use:   "history JOB",
		Short: "List a job's versions, and what each changed",
		Args:  argCount(1, 1),
	}).withNames().withJSON()
	return r.setAction(onTarget(r.find, func(ctx context.Context, target client.Target) error {
		query := url.Values{"namespace": {target.Job.Key.Namespace}, "diffs": {"true"}}
		response, err := client.Call[nomad.JobVersionsResponse](ctx, r.Client, http.MethodGet, client.JobPath(target.Job.Key, "/versions"), query, nil)
		if err != nil {
			return err
		}
		diffs := map[int]*nomad.JobDiff{}
		for i, diff := range response.Diffs {
			diffs[int(*response.Versions[i].Version)] = diff
		}
		var revisions []revision
		for _, v := range target.Job.Versions {
			next := revision{Version: v.Number, SubmittedAt: v.SubmittedAt.Std(), Stable: v.Stable, Changes: flatten(diffs[v.Number])}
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
	if v.Stable {
		title += ", stable"
	}
	r.out.Linef(console.Bold, "%s", title)
	if v.Deployment != nil {
		r.out.Linef(console.Plain, "  rollout %s: %s", v.Deployment.State, v.Deployment.Description)
	}
	for _, c := range v.Changes {
		r.out.Linef(console.Plain, "  %s: %.200q -> %.200q", c.Field, c.Old, c.New)
	}
}

// flatten lists the changed fields of a diff, which may be nil.
func flatten(diff *nomad.JobDiff) (changes []change) {
	var walk func(prefix string, fields []*nomad.FieldDiff, objects []*nomad.ObjectDiff)
	walk = func(prefix string, fields []*nomad.FieldDiff, objects []*nomad.ObjectDiff) {
		for _, field := range fields {
			if field.Old != field.New {
				changes = append(changes, change{prefix + field.Name, field.Old, field.New})
			}
		}
		for _, object := range objects {
			walk(prefix+object.Name+".", object.Fields, object.Objects)
		}
	}
	diff = cmp.Or(diff, new(nomad.JobDiff))
	walk("", diff.Fields, diff.Objects)
	for _, group := range diff.TaskGroups {
		walk(group.Name+" ", group.Fields, group.Objects)
		for _, task := range group.Tasks {
			walk(group.Name+"/"+task.Name+" ", task.Fields, task.Objects)
		}
	}
	return changes
}
