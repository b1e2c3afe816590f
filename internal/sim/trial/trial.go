// Package trial executes a job's templates with the real engine, on data that is given or
// made up, to find those that cannot execute.
package trial

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/go-envparse"

	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/internal/text/lazy"
	"github.com/troupe/troupe/internal/world/template/renderer"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// maxExecutions bounds the search for values that work, for one template.
const maxExecutions = 500

var (
	// outward finds the functions whose result comes from the machine.
	outward = lazy.Regexp(`\b(plugin|sockaddr)\b`)
	// shaping finds the functions that take a value apart, and so need it to have a form that nobody can guess.
	shaping = lazy.Regexp(`\b(parseJSON|parseYAML|split\w*|regex\w+|base64\w*Decode|index|slice|explode\w*|divide|modulo|sprig_\w+)\b`)
	// listed finds the functions whose answers nobody can give, and lacking the errors that a fuller answer might mend.
	listed  = lazy.Regexp(`\b(services?|connect|nodes?|datacenters|secrets|nomadServices?|nomadVarList\w*)\b`)
	lacking = lazy.Regexp(`out of range|no entry for key|nil pointer`)
	// provided finds the variables that come from the agent, the task's user or its tokens.
	provided = lazy.Regexp(`^(PATH|HOME|PWD|USER|LOGNAME|TMPDIR|TZ\w*|LANG\w*|(LC|SSL_CERT|CONSUL)_\w+|NOMAD_(ADDR|TOKEN\w*)|VAULT_ADDR|(?i:\w+_proxy))$`)
	// regardless finds the errors that no other value would mend.
	regardless = lazy.Regexp(`in type \*?(dependency|api)\.|wrong number of args|required environment variable|^cannot read `)
)

// Engine tries templates. It is safe for concurrent use, and starts no process until it needs one.
type Engine struct {
	data        map[model.Datum]string
	reveal      func(string) string
	allowWrites bool
	pool        *renderer.Pool
}

// New returns an engine for templates that read data. A secret or a variable in it is a JSON
// object. reveal replaces the handles of a job's credentials.
func New(data map[model.Datum]string, reveal func(string) string, allowWriteToFile bool) *Engine {
	return &Engine{data: data, reveal: reveal, allowWrites: allowWriteToFile, pool: renderer.NewPool()}
}

// Close ends the engine's processes.
func (e *Engine) Close() { e.pool.Close() }

// Result says how a template fared. Both texts are empty if it works.
type Result struct {
	Failure string // why it cannot execute
	Doubt   string // why that cannot be told
}

// attempt is one execution.
type attempt struct {
	choices map[renderer.Request]int // the number of each made-up value, if it is not the first
	madeUp  []renderer.Request       // the values that it read and nobody gave, in order
	failure *renderer.Failure
}

// Try executes one of a render's templates. If that fails, it tries other values for
// what nobody has given, for as long as one leads to an error that is new.
func (e *Engine) Try(node *messages.Node, render *effect.Render, t messages.Template) Result {
	if t.Source != "" {
		return Result{Doubt: "its text is in a file, which a simulation does not have"}
	}
	text := e.reveal(t.Data)
	s := &search{Engine: e, render: render, template: t, values: valuesFor(text), job: renderer.Job{Env: e.env(node, render, text), Template: renderer.Template{
		Text: text, LeftDelim: t.LeftDelim, RightDelim: t.RightDelim, ErrorOnMissingKey: t.ErrorOnMissingKey,
		Namespace: render.Job.Namespace, AllowWriteToFile: e.allowWrites,
	}}}
	last, err := s.run()
	switch {
	case err != nil:
		return Result{Doubt: err.Error()}
	case last.failure == nil:
		return Result{}
	case strings.Contains(last.failure.Cause, "required environment variable") && slices.ContainsFunc(render.Templates, func(other effect.RenderTemplate) bool {
		return other.Template.Env && other.Template.Destination != t.Destination
	}):
		return Result{Doubt: fmt.Sprintf("it needs a variable that only another template could give (%v)", last.failure)}
	case last.failure.Runaway || regardless().MatchString(last.failure.Cause):
	case outward().MatchString(last.failure.Cause):
		return Result{Doubt: "it calls plugin or sockaddr, which need the real machine"}
	case len(last.madeUp) > 0 && shaping().MatchString(text):
		return Result{Doubt: fmt.Sprintf("no made-up value suits it, so give it real data (%v)", last.failure)}
	case listed().MatchString(text) && lacking().MatchString(last.failure.Cause):
		return Result{Doubt: fmt.Sprintf("it needs more than one instance without tags or meta, which is all that is made up (%v)", last.failure)}
	}
	return Result{Failure: last.failure.Error()}
}

// env returns what the env function sees. The variables that only a real start would give are made up.
func (e *Engine) env(node *messages.Node, render *effect.Render, text string) map[string]string {
	env := taskenv.NodeVars(*node)
	for _, name := range words(text) {
		if provided().MatchString(name) || strings.HasPrefix(name, "VAULT_") && render.Vault || slices.ContainsFunc(render.Templates, func(other effect.RenderTemplate) bool {
			return other.Template.Env && strings.Contains(other.Template.Data, name+"=")
		}) {
			env[name] = plainValue
		}
	}
	for name, value := range render.Env {
		if env[name] = e.reveal(value); strings.Contains(env[name], "${"+interp.SecretPrefix) {
			env[name] = plainValue
		}
	}
	return env
}

type search struct {
	*Engine
	render   *effect.Render
	template messages.Template
	job      renderer.Job
	values   []string
}

// run returns an attempt that works, or else the one that got furthest.
func (s *search) run() (attempt, error) {
	furthest, err := s.execute(map[renderer.Request]int{})
	if err != nil || furthest.failure == nil || furthest.failure.Runaway {
		return furthest, err
	}
	seen, budget := map[renderer.Failure]bool{*furthest.failure: true}, maxExecutions
	for pending := []attempt{furthest}; len(pending) > 0; {
		from := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		for _, request := range slices.Backward(from.madeUp) {
			for choice := range s.values {
				if budget--; budget < 0 {
					return furthest, errors.New("it reads too much for values to be made up, so give it real data")
				}
				choices := maps.Clone(from.choices)
				choices[request] = choice
				next, err := s.execute(choices)
				if err != nil || next.failure == nil {
					return next, err
				}
				if !seen[*next.failure] {
					seen[*next.failure], pending = true, append(pending, next)
					if next.failure.Line > furthest.failure.Line || regardless().MatchString(next.failure.Cause) {
						furthest = next
					}
				}
			}
		}
		if regardless().MatchString(furthest.failure.Cause) {
			break
		}
	}
	return furthest, nil
}

func (s *search) execute(choices map[renderer.Request]int) (attempt, error) {
	a := attempt{choices: choices}
	var asked []renderer.Request
	outcome, err := s.pool.Execute(context.Background(), s.job, renderer.Caller{Answer: func(q renderer.Question) renderer.Answer {
		answer, madeUp := s.answer(q.Request, s.values[choices[q.Request]])
		if madeUp && !slices.Contains(asked, q.Request) {
			asked = append(asked, q.Request)
		}
		return answer
	}})
	// The pool may ask for more than the template reads, and in any order.
	a.madeUp = slices.DeleteFunc(asked, func(r renderer.Request) bool {
		return !slices.ContainsFunc(outcome.Reads, func(read renderer.Read) bool { return read.Request == r })
	})
	slices.SortFunc(a.madeUp, func(a, b renderer.Request) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
	switch a.failure = outcome.Failure; {
	case err != nil || a.failure != nil:
	case !outcome.Complete:
		err = errors.New("it reads data that cannot be made up")
	case s.template.Env:
		_, envErr := envparse.Parse(bytes.NewReader(outcome.Output))
		if parse, ok := errors.AsType[*envparse.ParseError](envErr); ok {
			a.failure = &renderer.Failure{Cause: fmt.Sprintf("it has env = true, and line %d of its output is not NAME=VALUE", parse.Line)}
		}
	}
	return a, err
}
