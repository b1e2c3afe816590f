package template

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/world/template/renderer"
	"github.com/troupe/troupe/internal/world/tokens"
	"github.com/troupe/troupe/internal/world/vault"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// This file reads secret blocks. They make their requests as templates do, with the same rights, but execute nothing.

// secretRead is a secret block as one scope finds it.
type secretRead struct {
	reply
	request renderer.Request
	label   string            // names what it reads
	values  map[string]string // nil unless it has all its keys
	missing string            // what the answer lacks, as a label
}

func (w *World) secretScope(e *effect.Render) *scope {
	s := w.newScope(e, renderer.Job{}, messages.Template{}, "")
	s.forSecret = true
	return s
}

// readSecret returns an error only if the task can never use the block. With no values and nothing missing, there is no answer yet.
func (s *scope) readSecret(block messages.SecretBlock) (r secretRead, err error) {
	r.request = renderer.Request{Server: renderer.Nomad, Method: http.MethodGet, Path: "var/" + strings.Trim(block.Path, "/"),
		Query: url.Values{"namespace": {cmp.Or(block.Namespace, s.render.Job.Namespace)}}.Encode()}
	if block.Provider == messages.VaultProvider {
		if r.request, err = renderer.VaultRead(block.Path); err != nil {
			return r, fmt.Errorf("secret %q: %w", block.Name, err)
		}
	}
	s.answer(renderer.Question{Request: r.request})
	if r.reply = s.seen[r.request]; r.dep == nil {
		return r, fmt.Errorf("secret %q %s", block.Name, r.answer.Refusal)
	}
	if r.label = r.dep.Label; block.Provider == messages.VaultProvider { // Messages call the block a secret already.
		r.label = "Vault path " + strings.TrimPrefix(r.label, "secret ")
	}
	switch {
	case r.answer.Status == 0:
		return r, nil
	case r.answer.Status != http.StatusOK:
		r.missing = r.label
		return r, nil
	}
	values, isV2 := decodeSecret(block, r.answer.Body)
	for _, key := range block.Keys {
		if value, ok := values[key]; strings.ContainsRune(value, 0) {
			return r, fmt.Errorf("secret %q has a NUL character in the key %q of %s, which no task can be given", block.Name, key, r.label)
		} else if ok {
			continue
		}
		if r.missing = fmt.Sprintf("the key %q of %s", key, r.label); isV2 && !block.KVv2 {
			r.missing += ` (its config needs engine = "kv_v2")`
		} else if block.KVv2 && !isV2 {
			r.missing += ` (its engine is not kv_v2)`
		}
		return r, nil
	}
	r.values = values
	return r, nil
}

// decodeSecret returns the values in an answer, and whether that looks like one of version 2 of Vault's KV engine.
// A value that is no string is given as JSON, and null counts as none.
func decodeSecret(block messages.SecretBlock, body []byte) (values map[string]string, isV2 bool) {
	var answer struct{ Data, Items map[string]json.RawMessage }
	_ = json.Unmarshal(body, &answer) // What is neither has no values.
	fields := answer.Items
	if isV2 = answer.Data["data"] != nil && answer.Data["metadata"] != nil; block.KVv2 {
		_ = json.Unmarshal(answer.Data["data"], &fields)
	} else if block.Provider == messages.VaultProvider {
		fields = answer.Data
	}
	values = map[string]string{}
	for key, raw := range fields {
		if text := string(raw); text != "null" {
			_ = json.Unmarshal(raw, &text)
			values[key] = text
		}
	}
	return values, isV2
}

// fetchSecret is a render of a secret block: it stores the values that the node has fetched, if they are complete.
func (w *World) fetchSecret(e *effect.Render, block messages.SecretBlock) (result effect.RenderedTemplate) {
	s := w.secretScope(e)
	s.useCache()
	old, had := w.config.Tokens.Blocks.Get(tokens.BlockKey(e.Task, block.Name))
	r, err := s.readSecret(block)
	result.Reads = s.registerReads(renderer.Outcome{Reads: []renderer.Read{{Request: r.request, Absent: r.missing != ""}}}, effect.WriteAlways)
	for i := range result.Reads {
		result.Reads[i].Label = cmp.Or(r.missing, r.label)
	}
	switch {
	case err != nil:
		result.Fault = effect.Faultf(effect.Fatal, "%s", err)
	case r.values == nil:
	default:
		if !had || !maps.Equal(old.Values, r.values) {
			err = w.config.Tokens.Blocks.Put(tokens.Block{Task: e.Task, Name: block.Name, Values: r.values})
		}
		if err == nil {
			result.File = effect.File{Rev: effect.Rev(r.answer.Rev), Inputs: effect.Rev(r.answer.Rev)}
			return result
		}
		result.Fault = effect.Faultf(effect.Failed, "its values cannot be stored: %s", err)
	}
	result.Intact = had
	return result
}

// CheckSecret returns why a task that is yet to be placed could not get its secrets.
func (w *World) CheckSecret(ctx context.Context, check effect.SecretCheck) error {
	var trial vault.Trial
	var fault effect.Fault
	if slices.ContainsFunc(check.Secrets, func(b messages.SecretBlock) bool { return b.Provider == messages.VaultProvider }) {
		if trial, fault = w.config.Vault.BeginTrial(ctx, check); !fault.OK() {
			return fmt.Errorf("task %q would get no Vault token for its secrets: %s", check.Task.Name, fault.Text)
		}
		defer trial.End(ctx)
	}
	s := w.secretScope(&effect.Render{Task: check.Task, Job: check.Job, Group: check.Group, Vault: true})
	s.lookup = func(d *dep) (answer renderer.Answer) {
		if d.Source == effect.FromVault {
			answer, fault = trial.Read(ctx, d.vaultQuery())
		}
		return answer
	}
	for _, block := range check.Secrets {
		switch r, err := s.readSecret(block); {
		case err != nil:
			return err
		case r.missing != "":
			return fmt.Errorf("secret %q is missing %s", block.Name, r.missing)
		case !fault.OK():
			return fmt.Errorf("secret %q cannot read %s: %s", block.Name, r.label, fault.Text)
		}
	}
	return nil
}

// secret previews a secret block. Its text names the keys that the task uses, and has none of their values.
func (p *preview) secret(ctx context.Context, block messages.SecretBlock) (result Previewed, values map[string]string) {
	s := p.secretScope(p.render)
	s.lookup = func(d *dep) renderer.Answer {
		p.fetch(ctx, d)
		return p.answers[d.ID]
	}
	result.Destination = fmt.Sprintf("secret %q", block.Name)
	r, err := s.readSecret(block)
	switch {
	case err != nil:
		result.Fault = effect.Faultf(effect.Fatal, "%s", err)
	case r.missing != "":
		result.Missing = []string{r.missing + ": does not exist"}
	case r.values == nil:
		result.Missing = []string{r.label + ": " + cmp.Or(p.failures[r.dep.ID], "cannot be read")}
	default:
		result.Text = fmt.Sprintf("%s exists, and has the keys that the task uses: %s\n", r.label, cmp.Or(strings.Join(block.Keys, ", "), "none"))
	}
	return result, r.values
}
