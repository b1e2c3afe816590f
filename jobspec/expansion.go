package jobspec

import (
	"encoding/json"
	"strings"

	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/messages"
)

const (
	// maxExpansion is how much text one task's ${...} references may expand to.
	maxExpansion = 8 << 20
	// builtinSize is the assumed size of a value that the job does not define.
	builtinSize = 256
)

// checkExpansion refuses a job whose references would multiply its text when it runs.
// It adds up sizes, and builds no text.
func checkExpansion(at site, job *messages.Job) {
	for _, group := range job.Groups {
		shared, _ := json.Marshal(group.Services) // a spec holds only plain values
		for _, task := range group.Tasks {
			task.Templates = nil // their text is not resolved
			own, _ := json.Marshal(task)
			sizes := referenceSizes(task.Env, job.Meta, group.Meta, task.Meta)
			if sizes.in(string(shared))+sizes.in(string(own)) > maxExpansion {
				at.errorf("the ${...} references of task %q in group %q stand for more than the limit of %d MiB", task.Name, group.Name, maxExpansion>>20)
				return
			}
		}
	}
}

// sizes holds an upper bound on the size of each name's value.
type sizes struct {
	meta int // the largest value
	env  map[string]int
}

// referenceSizes follows the order of resolution: meta sees the built-in names, and env sees meta.
func referenceSizes(env map[string]string, metas ...map[string]string) sizes {
	var withMeta sizes
	for _, meta := range metas {
		for _, value := range meta {
			withMeta.meta = max(withMeta.meta, len(value)+sizes{}.in(value))
		}
	}
	all := sizes{meta: withMeta.meta, env: map[string]int{}}
	for name, value := range env {
		all.env[name] = len(value) + withMeta.in(value)
	}
	return all
}

func (s sizes) in(text string) (total int) {
	interp.Lookup(func(name string) (string, bool) {
		if total += max(builtinSize, s.env[name]); strings.HasPrefix(name, "NOMAD_META_") {
			total += s.meta
		}
		return "", true
	}).Text(strings.ReplaceAll(text, `\"`, `"`))
	return total
}
