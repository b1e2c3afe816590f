package jobspec

import (
	"encoding/json"
	"strings"

	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/internal/text/lazy"
	"github.com/troupe/troupe/messages"
)

// builtinSize is the assumed size of a value that the job does not define.
const builtinSize = 256

// checkExpansion refuses a job whose references would multiply its text when it runs.
// It adds up sizes, and builds no text.
func checkExpansion(at site, job *messages.Job) {
	for _, group := range job.Groups {
		shared, _ := json.Marshal(group.Services) // a spec holds only plain values
		for _, task := range group.Tasks {
			sizes, nested := referenceSizes(task.Env, job.Meta, group.Meta, task.Meta)
			task.Templates, task.Env, task.Meta = nil, nil, nil // The first is not resolved, and the others are counted.
			own, _ := json.Marshal(task)
			if nested+sizes.in(string(shared))+sizes.in(string(own)) > interp.MaxExpansion {
				at.errorf("the ${...} references of task %q in group %q stand for more than the limit of %d MiB", task.Name, group.Name, interp.MaxExpansion>>20)
				return
			}
		}
	}
}

// sizes holds an upper bound on the size of each value, by its sizeKey.
type sizes map[string]int

var notInName = lazy.Regexp(`[^A-Z0-9.]`)

// sizeKey is the same for all the spellings of a meta key.
func sizeKey(name string) string {
	if strings.HasPrefix(name, "NOMAD_META_") {
		return notInName().ReplaceAllString(strings.ToUpper(name), "_")
	}
	return name
}

// referenceSizes follows the order of resolution. Its total is what the references in the values themselves stand for.
func referenceSizes(env map[string]string, metas ...map[string]string) (all sizes, total int) {
	meta := map[string]string{}
	for _, block := range metas {
		for _, key := range sortedKeys(block) {
			meta[sizeKey("NOMAD_META_"+key)] = block[key]
		}
	}
	all = sizes{}
	for _, values := range []map[string]string{meta, env} {
		ordered, cyclic := interp.Order(values, func(name string) (string, bool) {
			_, ok := values[sizeKey(name)]
			return sizeKey(name), ok
		})
		for _, key := range append(ordered, cyclic...) {
			size := all.in(values[key])
			if total += size; total > interp.MaxExpansion {
				return all, total
			}
			all[sizeKey(key)] = max(all[sizeKey(key)], len(values[key])+size)
		}
	}
	return all, total
}

func (s sizes) in(text string) (total int) {
	for _, name := range interp.Names(strings.ReplaceAll(text, `\"`, `"`)) {
		total += max(builtinSize, s[sizeKey(name)])
	}
	return total
}
