package jobspec

import (
	"cmp"
	"slices"
	"strings"
	"unicode"

	"github.com/troupe/troupe/internal/text/suggest"
	"github.com/troupe/troupe/messages"
)

// Troupe's own settings are meta keys, so that a file with them stays valid for Nomad.
const (
	metaPrefix  = "troupe_"
	waitForMeta = metaPrefix + "wait_for"
	preStopMeta = metaPrefix + "pre_stop"

	maxWaitFor = 64
)

var metaKeys = []string{waitForMeta, preStopMeta}

// metaSetting returns a key in the spelling of Troupe's settings, and whether it is meant as one.
func metaSetting(key string) (setting string, meant bool) {
	lower := strings.ToLower(key)
	setting = strings.NewReplacer("-", "_", ".", "_").Replace(lower)
	return setting, strings.HasPrefix(lower, metaPrefix) || slices.Contains(metaKeys, setting)
}

// compileMeta checks the meta of a job, a group or a task.
func compileMeta(at site, meta map[string]string) map[string]string {
	for _, key := range sortedKeys(meta) {
		if setting, meant := metaSetting(key); meant && !slices.Contains(metaKeys, key) {
			hint := cmp.Or(suggest.Hint(setting, metaKeys), "; there are "+strings.Join(metaKeys, " and "))
			at.key("meta").key(key).errorf("meta has the key %.80q, which is not one of Troupe's settings%s", key, hint)
		}
	}
	services := serviceList(meta[waitForMeta])
	if len(services) > maxWaitFor {
		at.key("meta").key(waitForMeta).errorf("%s names more than %d services", waitForMeta, maxWaitFor)
	}
	unfit := func(r rune) bool { return r != '_' && r != '.' && notInHostName(r) }
	if i := slices.IndexFunc(services, func(name string) bool { return len(name) > maxNameSize || strings.ContainsFunc(name, unfit) }); i >= 0 {
		at.key("meta").key(waitForMeta).errorf("%s has %.80q, which is not a service's name; write the names out, with commas between them", waitForMeta, services[i])
	}
	return variableNames(at, "meta", meta)
}

// refuseSettings is for meta that cannot hold Troupe's settings, where they would be without effect.
func refuseSettings(at site, keys []string) {
	for _, key := range keys {
		if setting, _ := metaSetting(key); slices.Contains(metaKeys, setting) {
			at.errorf("%s has an effect only in the meta of a job, a group or a task", key)
		}
	}
}

func serviceList(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

// waitFor adds up the lists of the job, the group and the task. An empty one drops those from further out,
// which a poststop task does not get either: it must run although they are down.
func (g *groupCompiler) waitFor(task *messages.Task) (services []string) {
	levels := []map[string]string{g.job.Meta, g.group.Meta, task.Meta}
	if task.Hook == messages.Poststop {
		levels = levels[2:]
	}
	for _, meta := range levels {
		if text, set := meta[waitForMeta]; set {
			list := serviceList(text)
			if services = append(services, list[:min(len(list), maxWaitFor)]...); len(list) == 0 {
				services = nil
			}
		}
	}
	slices.Sort(services)
	return slices.Compact(services)
}

// preStop returns the action that the task names or, if it has that, the one that its group or job does.
func (g *groupCompiler) preStop(at site, task *messages.Task) string {
	var name string
	for _, meta := range []map[string]string{g.job.Meta, g.group.Meta, task.Meta} {
		if text, set := meta[preStopMeta]; set {
			name = strings.TrimSpace(text)
		}
	}
	if task.Action(name) == nil {
		checkPreStop(at, "the task has no", task.Meta, task.Actions)
		return ""
	}
	if task.KillTimeout == 0 {
		at.key("kill_timeout").errorf("the action of %s runs within kill_timeout, so that cannot be 0", preStopMeta)
	}
	return name
}

// checkPreStop refuses a troupe_pre_stop that names none of the actions.
func checkPreStop(at site, lacks string, meta map[string]string, actions []messages.Action) {
	name := strings.TrimSpace(meta[preStopMeta])
	if name != "" && !slices.ContainsFunc(actions, func(a messages.Action) bool { return a.Name == name }) {
		at.key("meta").key(preStopMeta).errorf("%s: %s action %.80q%s", preStopMeta, lacks, name, hint(name, actions, func(a messages.Action) string { return a.Name }))
	}
}

func actionsOf(groups ...messages.Group) (actions []messages.Action) {
	for _, group := range groups {
		for _, task := range group.Tasks {
			actions = append(actions, task.Actions...)
		}
	}
	return actions
}
