package template

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"slices"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/internal/world/template/renderer"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// maxRounds limits how often a preview executes a template and fetches what is missing.
const maxRounds = 100

// Previewed is what one template would render to. It is complete if Missing is
// empty and Fault is zero.
type Previewed struct {
	Destination string
	Text        string
	Missing     []string     // each a label and why, such as "key a: does not exist"
	Fault       effect.Fault // the template's own, as a render would report it
}

// preview holds the answers of one Preview, apart from the node's cache.
type preview struct {
	*World
	render   *effect.Render
	env      renderer.Job
	answers  map[effect.DepID]renderer.Answer
	failures map[effect.DepID]string
	down     map[effect.Source]string
}

// Preview renders templates once, against the live Consul and, with the node's own
// token, Vault. It writes no file, makes no write to Vault, and revokes the leases
// of what it read. The task need not exist, but e.Task must be a valid name.
// The task's secret blocks come first in the result. If one is incomplete, no template follows.
func (w *World) Preview(ctx context.Context, e effect.Render, blocks ...messages.SecretBlock) []Previewed {
	p := &preview{World: w, render: &e,
		answers: map[effect.DepID]renderer.Answer{}, failures: map[effect.DepID]string{}, down: map[effect.Source]string{}}
	secrets, values, complete := make([]Previewed, len(blocks)), map[string]string{}, true
	for i, block := range blocks {
		var found map[string]string
		secrets[i], found = p.secret(ctx, block)
		complete = complete && found != nil
		for key, value := range found {
			values[interp.SecretPrefix+block.Name+"."+key] = value
		}
	}
	if !complete {
		return secrets
	}
	p.env, _ = w.envOf(e, interp.Map(values)) // A preview changes nothing.
	results, taken := make([]Previewed, len(e.Templates)), map[string]string{}
	for i, t := range e.Templates {
		err := w.checkDestination(e.Task, t.Template, taken)
		if err == nil {
			results[i], err = p.template(ctx, t.Template)
		}
		if results[i].Destination = t.Template.Destination; err != nil {
			results[i].Fault = w.templateFault(t.Template, err)
		}
	}
	return append(secrets, results...)
}

func (p *preview) template(ctx context.Context, t messages.Template) (result Previewed, err error) {
	text := p.config.Secrets.Reveal(t.Data)
	if t.Source != "" {
		if text, err = p.readSource(p.render.Task, t.Source); errors.Is(err, fs.ErrNotExist) {
			return Previewed{Missing: []string{"source " + t.Source + ": does not exist before the task starts"}}, nil
		} else if err != nil {
			return result, err
		}
	}
	for range maxRounds {
		s := p.newScope(p.render, p.env, t, text)
		s.job.Template.AllowPlugin = false // A preview runs nothing.
		s.lookup = func(d *dep) renderer.Answer { return p.answers[d.ID] }
		outcome, err := p.pool.Execute(ctx, s.job, renderer.Caller{Answer: s.answer})
		switch {
		case err != nil:
			return result, err
		case outcome.Failure != nil:
			return result, outcome.Failure
		case outcome.Complete:
			return Previewed{Text: string(outcome.Output)}, nil
		}
		progress := false
		result.Missing = nil
		for _, read := range outcome.Reads {
			switch r := s.seen[read.Request]; {
			case read.Absent:
				result.Missing = append(result.Missing, r.dep.Label+": does not exist")
			case r.answer.Status != 0:
			case p.fetch(ctx, r.dep):
				progress = true
			default:
				result.Missing = append(result.Missing, r.dep.Label+": "+p.failures[r.dep.ID])
			}
		}
		if !progress {
			slices.Sort(result.Missing)
			return result, nil
		}
	}
	return Previewed{}, driver.Fatal(errors.New("each answer leads it to ask for more, without end"))
}

// fetch asks for a dep at most once, and reports whether that gave an answer.
func (p *preview) fetch(ctx context.Context, d *dep) bool {
	var answer renderer.Answer
	var f effect.Fault
	switch {
	case p.failures[d.ID] != "":
		return false
	case p.down[d.Source] != "":
		f.Text = p.down[d.Source]
	case d.Source == effect.FromConsul:
		var reply consulReply
		reply, f = p.askConsul(ctx, d, effect.Fetch{})
		answer = reply.answer
	case d.Remote:
		f.Text = "the cluster's variables and services cannot be previewed, since only a running task has the identity to read them"
	case d.Source == effect.FromNode:
		f.Text = "cannot be read"
	case d.request.Method == http.MethodPut:
		f.Text = "needs a write to Vault, which a preview does not make"
	default:
		answer, f = p.config.Vault.Preview(ctx, d.vaultQuery())
	}
	if f.Kind == effect.Unreachable {
		p.down[d.Source] = f.Text
	}
	if p.failures[d.ID] = f.Text; f.Text == "" {
		p.answers[d.ID] = answer
	}
	return f.Text == ""
}
