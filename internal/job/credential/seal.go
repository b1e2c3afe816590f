package credential

import (
	"encoding/json"
	"strings"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/messages"
)

// Seal replaces the credentials in a compiled job by their handles.
func Seal(job *messages.Job, seal func(string) messages.Secret) {
	redactor(func(credential string) string { return string(seal(credential)) }).spec(job, publicNames(job))
}

// spec hides a job's credentials, apart from those in the public variables.
func (h redactor) spec(job *messages.Job, public map[string]bool) {
	meta := func(m map[string]string) {
		each(m, func(name, value string) string {
			if public[fold(metaPrefix+name)] {
				return value
			}
			return h.metaValue(name, value)
		})
	}
	services := func(list []messages.Service) {
		for _, service := range list {
			each(service.Meta, h.metaValue)
			each(service.CanaryMeta, h.metaValue)
			for i := range service.Checks {
				check := &service.Checks[i]
				check.Command = h.text(check.Command)
				h.check(&check.Path, &check.Body, check.Args, check.Header)
			}
		}
	}
	meta(job.Meta)
	for _, group := range job.Groups {
		meta(group.Meta)
		services(group.Services)
		for i := range group.Tasks {
			task := &group.Tasks[i]
			meta(task.Meta)
			services(task.Services)
			task.Config = h.json(task.Config)
			each(task.Env, func(name, value string) string {
				if public[fold(name)] {
					return value
				}
				return h.userNamed(name, value)
			})
			for j := range task.Artifacts {
				artifact := &task.Artifacts[j]
				h.artifact(&artifact.Source, artifact.Options, artifact.Headers)
			}
			for _, action := range task.Actions {
				h.arguments(action.Args)
			}
			for j := range task.Templates {
				t := &task.Templates[j]
				if t.Data = h.template(t.Data, t.LeftDelim, t.RightDelim); t.Script != nil {
					h.arguments(t.Script.Args)
				}
			}
		}
	}
}

// InDispatch names the values of a dispatch's meta that hold a credential.
func InDispatch(parent *messages.Job, meta map[string]string) (names []string) {
	public := publicNames(parent)
	for name, value := range meta {
		found := false
		// A dispatcher's text has no references.
		redactor(func(string) string { found = true; return "" }).metaValue(name, strings.ReplaceAll(value, "${", "_{"))
		if found && !public[fold(metaPrefix+name)] {
			names = append(names, name)
		}
	}
	return names
}

// In reports whether a compiled job has a credential, sealed or not.
func In(job *messages.Job) bool {
	found := handle().Match(codec.Marshal(job))
	redactor(func(string) string { found = true; return "" }).spec(codec.Clone(job), nil)
	return found
}

const metaPrefix = "NOMAD_META_"

// fold makes the spellings of one variable equal.
func fold(name string) string { return separators.Replace(strings.ToLower(name)) }

// publicNames returns the variables that a job puts into names, paths and addresses. Those are shown
// to everyone and are never unsealed, so a handle in place of such a value would be a wrong result.
func publicNames(job *messages.Job) map[string]bool {
	values := map[string][]string{}
	add := func(prefix string, m map[string]string) {
		for name, value := range m {
			values[fold(prefix+name)] = append(values[fold(prefix+name)], value)
		}
	}
	var parts []any
	services := func(list []messages.Service) {
		for _, s := range list {
			parts = append(parts, s.Name, s.Port, s.Address)
			if s.Provider == messages.BuiltinProvider {
				parts = append(parts, s.Tags, s.CanaryTags)
			}
			for _, check := range s.Checks {
				parts = append(parts, check.Name, check.Port, check.Protocol, check.Method, check.TLSServerName)
			}
			if s.Connect != nil && s.Connect.Sidecar != nil {
				for _, upstream := range s.Connect.Sidecar.Upstreams {
					parts = append(parts, upstream.Name, upstream.BindAddress)
				}
			}
		}
	}
	add(metaPrefix, job.Meta)
	for _, group := range job.Groups {
		add(metaPrefix, group.Meta)
		services(group.Services)
		parts = append(parts, group.Network, group.Volumes)
		for _, task := range group.Tasks {
			add(metaPrefix, task.Meta)
			add("", task.Env)
			services(task.Services)
			parts = append(parts, task.Mounts)
			for _, t := range task.Templates {
				parts = append(parts, t.Source, t.Destination)
			}
			for _, artifact := range task.Artifacts {
				parts = append(parts, artifact.Destination)
			}
		}
	}
	text, _ := json.Marshal(parts) // A spec holds only plain values.
	public := map[string]bool{}
	for texts := []string{strings.ReplaceAll(string(text), `\"`, `"`)}; len(texts) > 0; texts = texts[1:] {
		for _, name := range interp.Names(texts[0]) {
			if name = fold(name); !public[name] {
				public[name], texts = true, append(texts, values[name]...)
			}
		}
	}
	return public
}
