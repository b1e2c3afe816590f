package troupe

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"

	"github.com/troupe/troupe/internal/engine/view"

	"github.com/troupe/troupe/internal/engine/backend"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
)

// ScaleOptions are the optional parts of a call to [Node.Scale].
type ScaleOptions struct {
	// IfVersion refuses the call with [ErrConflict] unless this is the job's current version.
	IfVersion *int
	// Message and Meta say why, in the job's ScalingEvents. Together they may have 8 KiB.
	Message string
	Meta    map[string]any
}

const (
	maxScalingNote = 8 << 10
	// scaleAttempts bounds how often a scale starts over because others keep changing the job.
	scaleAttempts = 16
)

// Scale makes a new version of a job, in which only one group's count differs. It restarts no replica that runs.
// A count outside the group's scaling block gives [ErrInvalid]. A job that is stopped, or whose
// current version is still being rolled out or has failed to be, gives [ErrConflict].
func (n *Node) Scale(ctx context.Context, key JobKey, group string, count int, options ScaleOptions) (receipt Receipt, err error) {
	cmd, err := scaleCommand(key, group, options)
	if err = cmp.Or(err, n.requireLone()); err != nil {
		return receipt, err
	}
	cmd.Event.Count = &count
	for range scaleAttempts {
		var found view.Job
		if found, err = n.findJob(ctx, key); err != nil {
			return receipt, err
		}
		job := found.Status
		receipt, err = n.scaleFrom(ctx, job.Job, cmd)
		now, _ := n.view.Job(job.Key)
		if overtaken := now.Status.Job != nil && now.Status.Job.Spec != job.Job.Spec; !overtaken || !errors.Is(err, ErrConflict) && !errors.Is(err, ErrNotFound) {
			break
		}
	}
	return receipt, err
}

// scaleFrom fails unless spec is still the job's current one when the command arrives.
func (n *Node) scaleFrom(ctx context.Context, spec *messages.Job, cmd command.Scale) (Receipt, error) {
	if spec.Parent != "" {
		return Receipt{}, errorf(ErrInvalid, "job %q is one run of job %q; scale that, for its later runs", spec.Key, spec.Parent)
	}
	saved, err := n.savedSource(spec.Key, spec.Spec)
	if err != nil {
		return Receipt{}, err
	}
	id, problems := jobspec.Rescale(saved.Job, spec, cmd.Event.Group, *cmd.Event.Count)
	if err := problems.Err(); err != nil {
		return Receipt{}, backend.WithKind(ErrInvalid, err)
	}
	source, _ := json.Marshal(saved) // cannot fail: it has just been decoded
	cmd.From, cmd.To = spec.Spec, id
	return n.call(ctx, cmd, &backend.Attachments{Spec: id, Source: source})
}

// NoteScaling adds to a job's ScalingEvents and changes no count, as an autoscaler does for a dry run or a failure.
func (n *Node) NoteScaling(ctx context.Context, key JobKey, group string, failed bool, options ScaleOptions) (Receipt, error) {
	cmd, err := scaleCommand(key, group, options)
	if err != nil {
		return Receipt{}, err
	}
	cmd.Event.Error = failed
	return n.call(ctx, cmd, nil)
}

func scaleCommand(key JobKey, group string, options ScaleOptions) (command.Scale, error) {
	cmd := command.Scale{ForJob: forJob(key), Event: messages.ScalingEvent{Group: group, Message: options.Message}}
	if options.IfVersion != nil {
		cmd.IfVersion = new(*options.IfVersion)
	}
	if len(options.Meta) > 0 {
		meta, err := json.Marshal(options.Meta)
		if err != nil {
			return cmd, errorf(ErrInvalid, "job %q: the meta of a scaling event cannot be written as JSON: %v", cmd.Job, err)
		}
		cmd.Event.Meta = messages.JSON(meta)
	}
	if size := len(cmd.Event.Message) + len(cmd.Event.Meta); size > maxScalingNote {
		return cmd, errorf(ErrInvalid, "job %q: the message and meta of a scaling event have %d bytes, and the limit is %d", cmd.Job, size, maxScalingNote)
	}
	return cmd, nil
}
