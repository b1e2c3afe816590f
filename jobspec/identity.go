package jobspec

import (
	"cmp"
	"slices"
	"strings"
	"unicode"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/messages"
)

const maxIdentityName = 128

// compileIdentities returns the identities that a task gets to see, on a node that has an issuer.
func compileIdentities(parent site, task *api.Task) (list []messages.Identity) {
	if !parent.c.identities {
		return nil
	}
	for i, block := range append(slices.Clip(task.Identities), task.Identity) {
		if block == nil {
			continue
		}
		name := cmp.Or(block.Name, messages.DefaultIdentity)
		at := parent.named("identity", name)
		if task.Identity == nil || len(task.Identities) == 0 { // Otherwise the parser has changed their order.
			at = at.item("identity", i)
		}
		spec := compileIdentity(at, task.Name, name, block)
		switch {
		case !spec.Env && spec.File == "":
		case slices.ContainsFunc(list, func(other messages.Identity) bool { return other.Name == name }):
			at.warnf("the task has an identity of this name already, so this one is ignored")
		default:
			list = append(list, spec)
		}
	}
	return list
}

func compileIdentity(at site, task, name string, block *api.WorkloadIdentity) messages.Identity {
	spec := messages.Identity{
		Name: name, Audiences: listOrNil(block.Audience), TTL: atLeast(at, "ttl", block.TTL, 0), Env: block.Env,
		ChangeMode: oneOf(at, "change_mode", cmp.Or(block.ChangeMode, "noop"), messages.ChangeNoop, messages.ChangeRestart, messages.ChangeSignal),
	}
	unfit := func(r rune) bool {
		return r != '-' && r != '_' && (r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r))
	}
	// Servers make up names for the identities of services, which no task sees.
	if (block.Env || block.File) && (len(name) > maxIdentityName || strings.ContainsFunc(name, unfit)) {
		at.key("name").errorf("name must have at most %d letters, digits, dashes and underscores", maxIdentityName)
	}
	if slices.Contains(spec.Audiences, "") {
		at.key("aud").errorf("aud holds an empty text")
	}
	if signal := compileSignal(at, "change_signal", block.ChangeSignal); spec.ChangeMode == messages.ChangeSignal {
		spec.Signal = messages.Signal(required(at, "change_signal", string(signal)))
	}
	if name == messages.DefaultIdentity && spec.Audiences == nil {
		spec.Audiences = []string{messages.DefaultAudience}
	}
	switch {
	case block.Filepath != "" && !block.File:
		at.key("filepath").errorf("filepath needs file = true")
	case block.Filepath != "":
		spec.File = block.Filepath
		checkPath(at, "filepath", task, spec.File)
	case block.File && name == messages.DefaultIdentity:
		spec.File = "secrets/nomad_token"
	case block.File:
		spec.File = "secrets/nomad_" + name + ".jwt"
	}
	return spec
}
