package jobspec

import (
	"path"
	"strings"
)

// allocRoot stands for an allocation's directory. No job can spell it, so none can leave it and come back.
const allocRoot = "/\x00"

// confine checks a path that is relative to a task's directory, even if it starts with a slash, and returns a form in
// which two spellings of one file are equal. The node confines it again once all its references are resolved.
func confine(at site, key, task, given string) string {
	home, shared := allocRoot+"/"+task, allocRoot+"/alloc"
	full := home + "/" + given
	for reference, dir := range map[string]string{
		"${NOMAD_TASK_DIR}": home + "/local", "${NOMAD_SECRETS_DIR}": home + "/secrets", "${NOMAD_ALLOC_DIR}": shared,
	} {
		if rest, ok := strings.CutPrefix(given, reference); ok {
			full = dir + rest
		}
	}
	full = path.Clean(full)
	if !strings.HasPrefix(full+"/", path.Clean(home)+"/") && !strings.HasPrefix(full+"/", shared+"/") {
		at.key(key).errorf("%s %q leads out of the task's directory and the shared alloc directory", key, given)
	}
	return full
}
