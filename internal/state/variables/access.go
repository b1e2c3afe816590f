package variables

import (
	"cmp"
	"slices"

	"github.com/ryanuber/go-glob"

	"github.com/troupe/troupe/messages"
)

// Grant lets jobs read more variables of their namespace than their own. In each
// pattern, * matches any text, slashes included.
type Grant struct {
	Namespace string // empty means "default"
	Job       string
	Paths     []string
}

// Reader is a task that reads variables.
type Reader struct {
	Job         messages.JobKey // the parent, for a periodic or dispatched job
	Group, Task string
	Grants      []Grant
}

// CanRead reports whether the task may read a variable.
func (r Reader) CanRead(namespace, path string) bool {
	if namespace != r.Job.Namespace {
		return false
	}
	job := "nomad/jobs/" + r.Job.ID
	if slices.Contains([]string{"nomad/jobs", job, job + "/" + r.Group, job + "/" + r.Group + "/" + r.Task}, path) {
		return true
	}
	return slices.ContainsFunc(r.Grants, func(g Grant) bool {
		return glob.Glob(cmp.Or(g.Namespace, "default"), namespace) && glob.Glob(g.Job, r.Job.ID) &&
			slices.ContainsFunc(g.Paths, func(pattern string) bool { return glob.Glob(pattern, path) })
	})
}
