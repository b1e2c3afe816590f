package jobspec

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/internal/text/lazy"
	"github.com/troupe/troupe/internal/text/suggest"
	"github.com/troupe/troupe/internal/world/template/renderer"
	"github.com/troupe/troupe/messages"
)

var (
	secretName   = lazy.Regexp(`^[a-zA-Z0-9_]{1,128}$`)
	variablePath = lazy.Regexp(`^[a-zA-Z0-9_~/-]{1,128}$`)
	// likeHandle matches what could be taken for the handle of another job's credential.
	likeHandle = lazy.Regexp(`^secret\.[0-9a-f]{16}$`)
)

func compileSecrets(parent site, task *api.Task) (list []messages.SecretBlock) {
	seen := map[string]bool{}
	for i, secret := range task.Secrets {
		at := parent.item("secret", i).named("secret", secret.Name)
		spec := messages.SecretBlock{
			Name:     secret.Name,
			Provider: messages.SecretProvider(required(at, "provider", secret.Provider)),
			Path:     required(at, "path", secret.Path),
		}
		if !secretName().MatchString(spec.Name) {
			at.errorf("a secret's name must have 1 to 128 letters, digits and underscores")
		} else if seen[spec.Name] {
			at.errorf("the task has another secret of this name, perhaps from its group or job; give each its own")
		}
		seen[spec.Name] = true
		switch spec.Provider {
		case "":
		case messages.VaultProvider:
			engine := secretSetting(at, secret, "engine")
			if spec.KVv2 = engine == "kv_v2"; !spec.KVv2 && engine != "kv" && engine != "" {
				meant := suggest.Hint(engine, []string{"kv", "kv_v2"})
				if strings.Contains(engine, "2") { // By its letters, kv2 is nearer to kv.
					meant = `; did you mean "kv_v2"?`
				}
				at.key("config").leniently().key("engine").errorf("engine is %.40q, but must be kv or kv_v2%s", engine, meant)
			}
			if task.Vault == nil {
				at.key("provider").errorf("the task has no access to Vault; add a vault block to it")
			}
			if _, err := renderer.VaultRead(spec.Path); err != nil && spec.Path != "" {
				at.key("path").errorf("%v", err)
			}
		case messages.VariablesProvider:
			spec.Namespace = secretSetting(at, secret, "namespace")
			if !variablePath().MatchString(spec.Path) && spec.Path != "" && !unresolved(spec.Path) {
				at.key("path").errorf("a variable's path has at most 128 letters, digits and the characters -_~/")
			}
		default:
			at.key("provider").errorf("the provider %q is not supported, as Troupe runs no plugins; there are nomad and vault%s",
				spec.Provider, suggest.Hint(secret.Provider, []string{"nomad", "vault"}))
		}
		if unresolved(spec.Path) {
			at.key("path").errorf("references are not resolved in a secret's path; use a variable or a local of the job file")
		}
		list = append(list, spec)
	}
	return list
}

// secretSetting returns the one setting that the secret's provider has.
func secretSetting(parent site, secret *api.Secret, name string) string {
	at := parent.key("config")
	for _, key := range sortedKeys(secret.Config) {
		if key != name {
			at.key(key).warnf("config: %.40q is ignored, as the %s provider has only %s", key, secret.Provider, name)
		}
	}
	text, ok := secret.Config[name].(string)
	if !ok && secret.Config[name] != nil {
		at.key(name).errorf("config: %s must be a string", name)
	}
	return text
}

// linkSecrets notes the keys that each task refers to, and refuses the references that could not be resolved.
func linkSecrets(at site, job *messages.Job) {
	text, _ := json.Marshal(job) // A spec holds only plain values.
	if !slices.ContainsFunc(job.Groups, hasSecrets) && !bytes.Contains(text, []byte(interp.SecretPrefix)) && !bytes.Contains(text, []byte("secret[")) {
		return
	}
	written := *job // A dispatcher's text has no references.
	written.Meta = maps.Clone(job.Meta)
	for _, key := range at.c.dispatchedMeta {
		delete(written.Meta, key)
	}
	for i := range job.Groups {
		group := &job.Groups[i]
		groupAt := at.item("group", i).named("group", group.Name)
		scope := taskenv.Scope{Node: new(messages.Node), Job: &written, Group: group}
		shared := secretLinker{env: scope.Env(), hasBlocks: hasSecrets(*group)}
		for j, service := range group.Services {
			shared.refuse(groupAt.item("service", j), "a group's service; move the service into the task", service)
		}
		shared.refuse(groupAt.key("network"), "a network", group.Network)
		for j := range group.Tasks {
			scope.Task = &group.Tasks[j]
			secretLinker{task: scope.Task, env: scope.Env(), hasBlocks: len(scope.Task.Secrets) > 0}.link(groupAt.item("task", j).named("task", scope.Task.Name))
		}
	}
}

func hasSecrets(group messages.Group) bool {
	return slices.ContainsFunc(group.Tasks, func(t messages.Task) bool { return len(t.Secrets) > 0 })
}

// secretLinker follows the references of one task to its secrets.
type secretLinker struct {
	task      *messages.Task // nil for the group
	env       map[string]string
	hasBlocks bool
}

// link allows a reference only where the world resolves it. What actors resolve is in statuses and in the journal.
func (l secretLinker) link(at site) {
	task := l.task
	for _, name := range sortedKeys(l.env) {
		if key, isMeta := strings.CutPrefix(name, "NOMAD_META_"); isMeta {
			l.use(at.key("meta").key(key), l.env[name])
		} else {
			l.use(at.key("env").key(name), l.env[name])
		}
	}
	for _, name := range namesInJSON(string(task.Config)) {
		l.useName(at.key("config"), name)
	}
	for i, a := range task.Artifacts {
		at := at.item("artifact", i)
		l.use(at.key("source"), a.Source)
		l.useValues(at.key("options"), a.Options)
		l.useValues(at.key("headers"), a.Headers)
		l.refuse(at.key("destination"), "a destination, which is shown to everyone", a.Destination)
	}
	for i, t := range task.Templates {
		at := at.item("template", i)
		if t.Script != nil {
			l.use(at.key("change_script"), append([]string{t.Script.Command}, t.Script.Args...)...)
		}
		l.refuse(at, "a template's source or destination, which is shown to everyone", []string{t.Source, t.Destination})
		if names := interp.Names(t.Data); slices.ContainsFunc(names, likeHandle().MatchString) {
			at.key("data").errorf("${secret.HEX} is the form of a sealed credential, which a job cannot name")
		} else if name := l.firstSecret(names); name != "" {
			at.key("data").warnf("${%s} stays as it is in a template's text; put it in the env block, and read that with the env function", name)
		}
	}
	for i, service := range task.Services {
		l.linkService(at.item("service", i), service)
	}
	l.refuse(at.key("volume_mount"), "a mount", task.Mounts)
	l.refuse(at.key("user"), "user", task.User)
	for i, action := range task.Actions { // Its shell may resolve the names of the environment.
		secretLinker{task: task, hasBlocks: l.hasBlocks}.refuse(at.item("action", i), "an action; put it in the env block, which an action has too", action)
	}
	for i := range task.Secrets {
		slices.Sort(task.Secrets[i].Keys)
		task.Secrets[i].Keys = slices.Compact(task.Secrets[i].Keys)
	}
}

func (l secretLinker) linkService(at site, s messages.Service) {
	if s.Provider != messages.BuiltinProvider {
		l.use(at, slices.Concat(s.Tags, s.CanaryTags)...)
		for _, values := range []map[string]string{s.Meta, s.CanaryMeta, s.TaggedAddresses} {
			l.useValues(at, values)
		}
		s.Tags, s.CanaryTags, s.Meta, s.CanaryMeta, s.TaggedAddresses = nil, nil, nil, nil, nil
	}
	s.Checks = slices.Clone(s.Checks)
	for i := range s.Checks {
		check, at := &s.Checks[i], at.item("check", i)
		l.use(at, append([]string{check.Path, check.Body, check.Command}, check.Args...)...)
		for _, name := range sortedKeys(check.Header) {
			l.use(at, check.Header[name]...)
		}
		check.Path, check.Body, check.Command, check.Args, check.Header = "", "", "", nil, nil
	}
	l.refuse(at, "this part of a service, which is shown to everyone; it can in a Consul service's tags and meta, and in what a check sends or runs", s)
}

func (l secretLinker) useValues(at site, values map[string]string) {
	for _, key := range sortedKeys(values) {
		l.use(at.key(key), values[key])
	}
}

func (l secretLinker) use(at site, texts ...string) {
	for _, text := range texts {
		for _, name := range interp.Names(text) {
			l.useName(at, name)
		}
	}
}

func (l secretLinker) useName(at site, name string) {
	block, key, hasKey := interp.CutSecret(name)
	if !l.isSecret(name) {
		if hasKey {
			at.warnf("${%.200s} stays as it is, since the task has no secret block", name)
		} else if meant := l.nearMiss(name); meant != "" {
			at.warnf("${%.200s} stays as it is; did you mean ${%.200s}?", name, meant)
		}
		return
	}
	secrets := l.task.Secrets
	switch i := slices.IndexFunc(secrets, func(s messages.SecretBlock) bool { return s.Name == block }); {
	case i < 0:
		at.errorf("${%.200s}: the task has no secret block %.128q%s", name, block, hint(block, secrets, func(s messages.SecretBlock) string { return s.Name }))
	case key == "":
		at.errorf("${%s} names no key; write ${secret.%s.KEY}", name, block)
	default:
		secrets[i].Keys = append(secrets[i].Keys, key)
	}
}

// nearMiss returns the reference to a secret that a name with a wrong first word, or without one, may be meant as.
func (l secretLinker) nearMiss(name string) string {
	isBlock := func(word string) bool {
		return slices.ContainsFunc(l.task.Secrets, func(s messages.SecretBlock) bool { return s.Name == word })
	}
	switch words := strings.SplitN(name, ".", 3); {
	case !l.hasBlocks || len(words) < 2 || slices.Contains([]string{"attr", "env", "meta", "node"}, words[0]):
	case isBlock(words[0]):
		return interp.SecretPrefix + name
	case len(words) == 3 && (isBlock(words[1]) || suggest.Hint(words[0], []string{"secret"}) != ""):
		return interp.SecretPrefix + words[1] + "." + words[2]
	}
	return ""
}

// isSecret leaves the names to the task's own program, such as Spring, unless the task has secret blocks.
func (l secretLinker) isSecret(name string) bool {
	return l.hasBlocks && strings.HasPrefix(name, interp.SecretPrefix) || likeHandle().MatchString(name)
}

// refuse reports a reference in a part of the spec, also one that comes through the environment.
func (l secretLinker) refuse(at site, place string, part any) {
	text, _ := json.Marshal(part)                                         // A spec holds only plain values.
	names := namesInJSON(strings.ReplaceAll(string(text), "$${", "$ ${")) // Only a config has that escape.
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if secret := l.firstSecret(append(interp.Names(l.env[name]), name)); secret != "" {
			at.errorf("${%.200s} cannot be used in %s", secret, place)
			return
		}
	}
}

func (l secretLinker) firstSecret(names []string) string {
	if i := slices.IndexFunc(names, l.isSecret); i >= 0 {
		return names[i]
	}
	return ""
}

func namesInJSON(doc string) (names []string) {
	_, _ = interp.Lookup(func(name string) (string, bool) { // It was encoded here.
		names = append(names, name)
		return "", true
	}).JSON(doc)
	return names
}
