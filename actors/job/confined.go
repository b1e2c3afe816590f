package job

import (
	"fmt"
	"slices"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
)

// refusal says why a confined sender may not give a command, or is empty. It looks at every version that runs, or that could
// come to run by the command: the latest stable one is what a failed rollout goes back to.
func (j *job) refusal(c *loop.Context, m command.Command) string {
	sender := m.Sender()
	if _, stops := m.(command.StopJob); stops || !sender.Confined {
		return ""
	}
	var specs []*messages.Job
	target := -1
	switch m := m.(type) {
	case command.Submit:
		specs = append(specs, m.Job)
	case command.Place:
		specs = append(specs, m.Job)
	case command.Revert:
		target = m.Version
	}
	for _, a := range j.Allocs {
		if !a.final() {
			specs = append(specs, c.Spec(a.Record.Spec))
		}
	}
	for _, spec := range specs {
		if why := sender.Refusal(c.Node(), spec); why != "" {
			return why
		}
	}
	stable := slices.IndexFunc(j.Record.Versions, func(v messages.Version) bool { return v.Stable })
	for i, version := range j.Record.Versions {
		if why := sender.Refusal(c.Node(), c.Spec(version.Spec)); why != "" && (i == 0 || i == stable || version.Number == target) {
			return fmt.Sprintf("in version %d, %s", version.Number, why)
		}
	}
	return ""
}
