package jobspec

import (
	"cmp"
	"fmt"
	"path"
	"strconv"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/world/template/renderer"
	"github.com/troupe/troupe/messages"
)

func compileTemplates(parent site, task *api.Task) []messages.Template {
	var list []messages.Template
	written := map[string]bool{}
	for i, template := range task.Templates {
		at := parent.item("template", i).named("template", *template.DestPath)
		spec := compileTemplate(at, template)
		if file := checkPath(at, "destination", task.Name, spec.Destination); written[file] {
			at.key("destination").errorf("another template of the task has this destination; give each its own")
		} else if spec.Destination != "" {
			written[file] = true
		}
		if path.IsAbs(spec.Source) {
			at.key("source").needsConsent("template.allow_host_source",
				"reading "+spec.Source+" from the host needs the operator's consent: template.allow_host_source in the agent's config")
		} else {
			checkPath(at, "source", task.Name, spec.Source)
		}
		list = append(list, spec)
	}
	return list
}

func compileTemplate(at site, t *api.Template) messages.Template {
	spec := messages.Template{
		Data:              *t.EmbeddedTmpl,
		Source:            *t.SourcePath,
		Destination:       required(at, "destination", *t.DestPath),
		Perms:             compilePerms(at, *t.Perms),
		UID:               compileOwner(at, "uid", t.Uid),
		GID:               compileOwner(at, "gid", t.Gid),
		Env:               *t.Envvars,
		ErrorOnMissingKey: *t.ErrMissingKey,
		Once:              *t.Once,
		Splay:             atLeast(at, "splay", *t.Splay, 0),
	}
	if *t.LeftDelim != "{{" {
		spec.LeftDelim = *t.LeftDelim
	}
	if *t.RightDelim != "}}" {
		spec.RightDelim = *t.RightDelim
	}
	if (spec.Data == "") == (spec.Source == "") {
		at.errorf("a template needs either data or source")
	}
	if line, err := renderer.Check(spec.Data, spec.LeftDelim, spec.RightDelim); err != nil {
		message := "data: " + err.Error()
		if line > 0 {
			message = fmt.Sprintf("line %d of %s", line, message)
		}
		at.report(at.key("data").loc.TextLine(line), false, message)
	}
	if t.Wait != nil {
		wait := at.key("wait")
		spec.WaitMin = atLeast(wait, "min", value(t.Wait.Min), 0)
		spec.WaitMax = atLeast(wait, "max", cmp.Or(value(t.Wait.Max), 4*spec.WaitMin), spec.WaitMin)
	}
	compileChange(at, t, &spec)
	return spec
}

// compileChange fills in what happens when the template's output changes.
func compileChange(at site, t *api.Template, spec *messages.Template) {
	spec.ChangeMode = oneOf(at, "change_mode", *t.ChangeMode, messages.ChangeNoop, messages.ChangeRestart, messages.ChangeSignal, messages.ChangeScript)
	signal := compileSignal(at, "change_signal", *t.ChangeSignal)
	switch {
	case spec.ChangeMode == messages.ChangeSignal && spec.Env:
		at.key("change_mode").errorf(`a signal cannot change the environment of a running task; with env = true, use change_mode "restart"`)
	case spec.ChangeMode == messages.ChangeSignal:
		spec.Signal = messages.Signal(required(at, "change_signal", string(signal)))
	case signal != "":
		at.key("change_signal").warnf(`change_signal is ignored, as change_mode is not "signal"`)
	}
	switch script, scriptAt := t.ChangeScript, at.key("change_script"); {
	case spec.ChangeMode == messages.ChangeScript && script == nil:
		at.key("change_mode").errorf(`change_mode "script" needs a change_script block`)
	case spec.ChangeMode == messages.ChangeScript:
		spec.Script = &messages.Script{
			Command:     required(scriptAt, "command", *script.Command),
			Args:        listOrNil(script.Args),
			Timeout:     atLeast(scriptAt, "timeout", *script.Timeout, 1),
			FailOnError: *script.FailOnError,
			AtStart:     value(script.RunOnFirstRender),
		}
	case script != nil:
		scriptAt.warnf(`change_script is ignored, as change_mode is not "script"`)
	}
}

func compilePerms(at site, perms string) uint32 {
	mode, err := strconv.ParseUint(cmp.Or(perms, "644"), 8, 12)
	if err != nil {
		at.key("perms").errorf(`perms is %q, but must be an octal mode such as "644"`, perms)
	} else if mode > 0o777 {
		at.key("perms").errorf("perms %q has a setuid, setgid or sticky bit, which a template cannot have", perms)
	}
	return uint32(mode)
}

// compileOwner takes -1 for the default, as Nomad does.
func compileOwner(at site, key string, id *int) *int {
	if id == nil || *id == -1 {
		return nil
	}
	return new(between(at, key, *id, 0, 1<<31-1))
}
