package jobspec

import (
	"path"
	"strings"
)

// allocRoot is a placeholder for an allocation's directory. No job can contain it, so no path can leave it and come back.
const allocRoot = "/\x00"

// checkPath checks that a path stays in the task's or the shared directory; a leading slash means the task's. It returns a
// form in which two spellings of one file are equal. The node checks the path again once its references are resolved.
func checkPath(at site, key, task, given string) string {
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
