package credential

import (
	"maps"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/internal/text/lazy"
)

// Blank empties the credentials in a job that has its defaults, and returns them.
func Blank(job *api.Job) (found []string) {
	h := redactor(func(credential string) string {
		found = append(found, credential)
		return ""
	})
	services := func(list []*api.Service) {
		for _, service := range list {
			each(service.Meta, h.metaValue)
			each(service.CanaryMeta, h.metaValue)
			for i := range service.Checks {
				check := &service.Checks[i]
				check.Command = h.text(check.Command)
				h.check(&check.Path, &check.Body, check.Args, check.Header)
			}
			if connect := service.Connect; connect != nil && connect.SidecarTask != nil {
				h.config("", connect.SidecarTask.Config)
				each(connect.SidecarTask.Env, h.userNamed)
				each(connect.SidecarTask.Meta, h.metaValue)
			}
		}
	}
	each(job.Meta, h.metaValue)
	for _, group := range job.TaskGroups {
		each(group.Meta, h.metaValue)
		services(group.Services)
		for _, task := range group.Tasks {
			services(task.Services)
			h.config("", task.Config)
			each(task.Env, h.userNamed)
			each(task.Meta, h.metaValue)
			for _, artifact := range task.Artifacts {
				h.artifact(artifact.GetterSource, artifact.GetterOptions, artifact.GetterHeaders)
			}
			for _, action := range task.Actions {
				h.arguments(action.Args)
			}
			for _, t := range task.Templates {
				t.EmbeddedTmpl = new(h.template(*t.EmbeddedTmpl, *t.LeftDelim, *t.RightDelim))
				if t.ChangeScript != nil {
					h.arguments(t.ChangeScript.Args)
				}
			}
		}
	}
	return found
}

// Remove takes a credential out of a job's text. A short one goes only where it is not part of a longer word.
func Remove(text, credential string) string {
	if len(credential) >= minLength {
		return strings.ReplaceAll(text, credential, "")
	}
	inWord := func(r rune, _ int) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }
	parts := strings.Split(text, credential)
	var out strings.Builder
	for i, part := range parts {
		// The letter of an escape, as in \n, is no part of the word that follows.
		if i > 0 && (inWord(utf8.DecodeRuneInString(part)) || inWord(utf8.DecodeLastRuneInString(parts[i-1])) && !endsWith(parts[i-1], `\n`, `\t`)) {
			out.WriteString(credential)
		}
		out.WriteString(part)
	}
	return out.String()
}

var handle = lazy.Regexp(`\$\{secret\.[0-9a-f]+\}`)

// BlankMeta returns the meta of a compiled job as it is shown.
func BlankMeta(meta map[string]string) map[string]string {
	h, shown := redactor(func(string) string { return "" }), maps.Clone(meta)
	each(shown, func(name, value string) string {
		return handle().ReplaceAllString(h.metaValue(name, interp.Unquote(value)), "")
	})
	return shown
}
