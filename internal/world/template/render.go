package template

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/world/template/renderer"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

var cancelled = effect.Faultf(effect.Unreachable, "the render was cancelled")

type sourceKey struct {
	task messages.TaskRef
	path string
}

func (w *World) render(ctx context.Context, e effect.Render) (result effect.Rendered) {
	result.Templates = make([]effect.RenderedTemplate, len(e.Templates))
	slot := &renderSlot{slots: w.slots}
	defer slot.release()
	if slot.acquire(ctx) != nil {
		result.Fault = cancelled
		return result
	}
	env, err := w.envOf(e, w.config.Tokens.SecretsOf(e.Task))
	if err != nil {
		result.Fault = effect.Faultf(effect.NodeTrouble, "%s", err)
		return result
	}
	taken := map[string]string{}
	for i, t := range e.Templates {
		if t.Secret != nil {
			result.Templates[i] = w.fetchSecret(&e, *t.Secret)
			continue
		}
		err := w.checkDestination(e.Task, t.Template, taken)
		if err == nil {
			result.Templates[i], err = w.renderOne(ctx, slot, &e, env, t)
		}
		if err != nil {
			result.Templates[i].Fault = w.templateFault(t.Template, err)
		}
	}
	if ctx.Err() != nil {
		result.Fault = cancelled
	}
	return result
}

// envOf returns a job with only what the env function sees: the node's names and the task's environment.
// The task's tokens reach the renderer only for a template that may name them.
func (w *World) envOf(e effect.Render, secrets interp.Lookup) (renderer.Job, error) {
	mayName := func(word string) bool {
		return slices.ContainsFunc(e.Templates, func(t effect.RenderTemplate) bool {
			return t.Template.Source != "" || strings.Contains(t.Template.Data, word)
		})
	}
	env, readsEnv := renderer.Job{Env: make(map[string]string, len(e.Env))}, mayName("env") || mayName("mustEnv")
	if readsEnv {
		env.Env = taskenv.NodeVars(*taskenv.NodeOfRun(w.config.Host.Node(), e.Flat))
	}
	for name, value := range e.Env {
		env.Env[name] = w.config.Secrets.Reveal(value)
	}
	if readsEnv { // It looks up the task's user.
		e.Env = interp.Lookup(func(name string) (string, bool) {
			value, ok := secrets(name)
			return interp.Quote(value), ok
		}).KeepQuoted().Values(e.Env)
		vars, err := w.config.Host.TemplateEnv(e)
		if driver.IsNodeTrouble(err) { // A render without these variables would look like a change.
			return env, err
		}
		for name, value := range vars {
			if env.Env[name] != value {
				env.Private = append(env.Private, name)
			}
			env.Env[name] = value
		}
	}
	if mayName("VAULT_") {
		maps.Copy(env.Env, w.config.Tokens.VaultEnv(e.Task))
	}
	if mayName("NOMAD_TOKEN") {
		maps.Copy(env.Env, w.config.Tokens.IdentityEnv(e.Task, e.Identities))
	}
	return env, nil
}

func (w *World) templateFault(t messages.Template, err error) effect.Fault {
	kind := effect.Failed
	if _, own := errors.AsType[*renderer.Failure](err); own || permanent(err) {
		kind = effect.Fatal
	}
	return effect.Faultf(kind, "template %s: %s", t.Destination, w.config.Secrets.Redact(err.Error()))
}

// checkDestination refuses a template that can never be written, before it waits for data.
func (w *World) checkDestination(task messages.TaskRef, t messages.Template, taken map[string]string) error {
	path, err := w.config.Dir.Task(task).Resolve(t.Destination)
	if err != nil {
		return err
	}
	if other, ok := taken[path]; ok {
		return driver.Fatal(fmt.Errorf("template %s has the same destination; give each its own", other))
	}
	taken[path] = t.Destination
	return checkPerms(t.Perms)
}

func (w *World) renderOne(ctx context.Context, slot *renderSlot, e *effect.Render, env renderer.Job, t effect.RenderTemplate) (result effect.RenderedTemplate, err error) {
	text, err := w.templateText(e.Task, t)
	if err != nil {
		return result, err
	}
	s := w.newScope(e, env, t.Template, text)
	s.useCache()
	task := fmt.Sprintf("%q", []string{e.Job.Namespace, e.Job.ID, e.Group, e.Task.Name})
	outcome, err := w.pool.Execute(ctx, s.job, renderer.Caller{Answer: s.answer, Task: task, Delayed: slot.release})
	if err = cmp.Or(err, slot.acquire(ctx)); err != nil {
		return result, err
	}
	result.Reads = s.registerReads(outcome, t.Write)
	// Read the old file only if it may be kept. An ordinary change just replaces it.
	if t.Have.Rev != "" && (outcome.Failure != nil || !outcome.Complete || t.Write != effect.WriteAlways) {
		old, err := w.config.Dir.Task(e.Task).ReadFile(t.Template.Destination, renderer.MaxOutput)
		result.Intact = err == nil && s.revOf(old) == t.Have.Rev
	}
	if outcome.Failure != nil {
		return result, outcome.Failure
	} else if !outcome.Complete {
		return result, nil
	}
	inputs := s.inputs(t.Template, outcome, result.Reads)
	differs := inputs != t.Have.Inputs && s.revOf(outcome.Output) != t.Have.Rev
	if t.Write == effect.WriteNever || t.Write == effect.WriteIfLost && result.Intact && differs {
		result.Withheld = inputs
		return result, nil
	}
	result.Intact = false
	result.File, err = s.write(t, outcome, inputs)
	return result, err
}

// useCache makes the scope read what the node has fetched for its task.
func (s *scope) useCache() {
	if s.render.Vault {
		token, _ := s.config.Tokens.Vault.Get(s.render.Task)
		s.tokenRev = token.Rev
	}
	s.lookup = s.cached
}

func (w *World) cached(d *dep) renderer.Answer {
	if d.Source == effect.FromVault {
		return w.config.Vault.Answer(d.ID)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if known := w.deps[d.ID]; known != nil {
		return known.answer
	}
	return renderer.Answer{}
}

func (s *scope) registerReads(outcome renderer.Outcome, rule effect.WriteRule) (reads []effect.Read) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, read := range outcome.Reads {
		// A task that has ended has no token, and nobody would ever forget its secrets.
		if r := s.seen[read.Request]; r.dep != nil && (rule != effect.WriteNever || r.dep.Source != effect.FromVault) {
			s.register(r.dep)
			s.remember(r.dep, r.answer)
			reads = append(reads, effect.Read{Dep: r.dep.Dep, Rev: effect.Rev(r.answer.Rev), Absent: read.Absent})
		}
	}
	slices.SortFunc(reads, func(a, b effect.Read) int { return cmp.Compare(a.ID, b.ID) })
	return reads
}

func (s *scope) inputs(t messages.Template, outcome renderer.Outcome, reads []effect.Read) effect.Rev {
	parts := []string{"inputs", s.job.Template.Text, t.LeftDelim, t.RightDelim}
	for _, name := range outcome.Env {
		value, ok := s.job.Env[name]
		parts = append(parts, name, value, strconv.FormatBool(ok))
	}
	for _, read := range reads {
		parts = append(parts, string(read.ID), string(read.Rev))
	}
	return effect.Rev(s.hash(parts...))
}

// templateText returns a template's text. A source file is read for the first render and then
// cached, so it does not matter if the task changes it, or if it is also the destination.
func (w *World) templateText(task messages.TaskRef, t effect.RenderTemplate) (text string, err error) {
	if t.Template.Source == "" {
		return w.config.Secrets.Reveal(t.Template.Data), nil
	}
	key := sourceKey{task, t.Template.Source}
	w.mu.Lock()
	text, ok := w.sources[key]
	w.mu.Unlock()
	if ok && t.Have.Inputs != "" {
		return text, nil
	}
	if text, err = w.readSource(task, key.path); errors.Is(err, fs.ErrNotExist) {
		return "", driver.Fatal(fmt.Errorf("its source %s does not exist; fetch it with an artifact block, or use data", key.path))
	} else if err != nil {
		return "", err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sources[key] = text
	return text, nil
}

// readSource prefers the task's own directories, even for an absolute path.
func (w *World) readSource(task messages.TaskRef, path string) (string, error) {
	text, err := w.config.Dir.Task(task).ReadFile(path, renderer.MaxText)
	outside := errors.Is(err, fs.ErrNotExist) || errors.Is(err, allocdir.ErrEscapes)
	// Nothing below the allocations is a host source: tasks can put links there.
	inAllocs, _ := filepath.Rel(string(w.config.Dir), path)
	if !outside || !filepath.IsAbs(path) || filepath.IsLocal(inAllocs) {
		return string(text), err
	}
	if !w.config.AllowHostSource {
		return "", driver.Fatal(fmt.Errorf("its source %s is not in the task's directory; "+
			"a file of the host needs the config option template.allow_host_source", path))
	}
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return "", driver.Fatal(fmt.Errorf("its source %s is not a regular file", path))
	}
	text, err = io.ReadAll(io.LimitReader(f, renderer.MaxText+1)) // The renderer refuses one that long.
	return string(text), err
}
