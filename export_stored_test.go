package troupe

import (
	"context"
	"encoding/json"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/engine/backend"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
)

// SubmitUnsealed stores a job as a release would have that recognised none of its credentials,
// did not tell a stated memory limit from the default, and ignored scaling and action blocks.
func (n *Node) SubmitUnsealed(ctx context.Context, file *jobspec.File, text string) (Receipt, error) {
	spec, _ := file.Compile(jobspec.CompileOptions{Seal: func(value string) messages.Secret { return messages.Secret(value) }})
	spec.Groups[0].Tasks[0].Resources.StatedDefault, spec.Spec = false, "of-an-earlier-release"
	spec.Groups[0].Scaling, spec.Groups[0].Tasks[0].Actions = nil, nil
	file.Job.Canonicalize()
	source, _ := json.Marshal(Source{file.Job, &api.JobSubmission{Source: text}})
	return n.call(ctx, command.Submit{Job: spec}, &backend.Attachments{Spec: spec.Spec, Source: source})
}

// SubmitWithoutIdentities stores a job of one task as a release would have that ignored its identity blocks.
func (n *Node) SubmitWithoutIdentities(ctx context.Context, file *jobspec.File) (Receipt, error) {
	job, _ := n.compile(ctx, file)
	job.spec.Groups[0].Tasks[0].Identities, job.spec.Groups[0].LoginAudiences, job.spec.Spec = nil, nil, "of-an-earlier-release"
	return n.send(ctx, command.Submit{Job: job.spec}, job, nil)
}
