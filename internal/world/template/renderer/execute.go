package renderer

import (
	"errors"
	"maps"
	"slices"
	"text/template/parse"

	"github.com/hashicorp/consul-template/config"
	dep "github.com/hashicorp/consul-template/dependency"
	ct "github.com/hashicorp/consul-template/template"
)

// execution runs a template in passes. Consul-template's functions record the data that they
// lack, which is fetched between passes; the functions in functions.go fetch theirs at once.
type execution struct {
	job    Job
	helper *helper

	answers map[Request]Answer
	envRead map[string]bool
	derived bool // the template has read fetched or private data

	library     map[string]*fetched // by consul-template's name for a dependency
	pass        pass
	strict      bool   // a refused request fails the call
	refusal     string // why a call was refused; safe to show
	safeMessage string // the last error of safeError
	overflow    bool
}

// pass is the state of one run through the template.
type pass struct {
	reads   map[Request]bool // true for an absent one
	secrets map[Request]*dep.Secret
	writes  []Write
}

// fetched is a consul-template dependency, and the requests that fetching it made.
type fetched struct {
	dep      dep.Dependency
	requests []Request
	ready    bool
}

// varying are the functions whose result does not depend only on their arguments, or
// which have a side effect.
var varying = []string{
	"timestamp", "plugin", "sockaddr", "sprig_ago", "sprig_durationRound", "sprig_randInt", "sprig_shuffle",
	"sprig_bcrypt", "sprig_htpasswd", "sprig_encryptAES", "sprig_genPrivateKey", "sprig_genCA", "sprig_genCAWithKey",
	"sprig_genSelfSignedCert", "sprig_genSelfSignedCertWithKey", "sprig_genSignedCert", "sprig_genSignedCertWithKey",
}

func (h *helper) execute(job Job) Outcome {
	t := job.Template
	if t.Text == "" {
		return Outcome{Complete: true}
	}
	calls, line, err := inspect(t.Text, t.LeftDelim, t.RightDelim)
	if err != nil {
		return Outcome{Failure: &Failure{Line: line, Cause: err.Error()}}
	}
	x := &execution{job: job, helper: h, answers: map[Request]Answer{}, envRead: map[string]bool{}, library: map[string]*fetched{}}
	outcome := x.run()
	if outcome.Failure != nil { // Looking each function up costs as much as an execution, which fails on an unknown one.
		if line, err := Check(t.Text, t.LeftDelim, t.RightDelim); err != nil {
			return Outcome{Failure: &Failure{Line: line, Cause: err.Error()}}
		}
	}
	outcome.Env = slices.Sorted(maps.Keys(x.envRead))
	outcome.Varies = slices.ContainsFunc(calls, func(call *parse.IdentifierNode) bool { return slices.Contains(varying, call.Ident) })
	return outcome
}

func (x *execution) run() Outcome {
	for {
		result, err := x.runPass()
		progress := false
		if err == nil {
			progress, err = x.fetchMissing(result)
		}
		switch {
		case x.overflow:
			return failed("it reads more than %d pieces of data", maxRequests)
		case err != nil:
			return x.afterError(err)
		case !progress:
			return x.outcome(result)
		}
	}
}

func (x *execution) runPass() (*ct.ExecuteResult, error) {
	t := x.job.Template
	x.pass = pass{reads: map[Request]bool{}, secrets: map[Request]*dep.Secret{}}
	// Each pass decodes its data anew, because some functions change their arguments.
	brain := ct.NewBrain()
	for _, f := range x.library {
		if f.ready {
			value, _, _ := x.fetch(f.dep) // It was decoded once already.
			brain.Remember(f.dep, value)
			x.derived = true
		}
	}
	tmpl, err := ct.NewTemplate(&ct.NewTemplateInput{Contents: t.Text, LeftDelim: t.LeftDelim, RightDelim: t.RightDelim,
		ErrMissingKey: t.ErrorOnMissingKey, ExtFuncMap: x.functions()})
	if err != nil {
		return nil, err
	}
	return tmpl.Execute(&ct.ExecuteInput{Brain: brain, Config: &config.Config{Nomad: &config.NomadConfig{Namespace: &t.Namespace}}})
}

// fetchMissing fetches the data that a pass lacked, and reports whether any of it was available.
func (x *execution) fetchMissing(result *ct.ExecuteResult) (progress bool, err error) {
	for _, d := range result.Missing.List() {
		if x.library[d.String()] != nil {
			continue
		}
		_, requests, err := x.fetch(d)
		if err != nil && !errors.Is(err, errNoAnswer) {
			return false, err
		}
		x.library[d.String()] = &fetched{dep: d, requests: requests, ready: err == nil}
		progress = progress || err == nil
	}
	return progress, nil
}

// fetch lets consul-template make and decode the requests of a dependency. The
// dependency is used once and never stopped, so it never sleeps or blocks.
func (x *execution) fetch(d dep.Dependency) (value any, requests []Request, err error) {
	answered := true
	x.helper.clients.ask = func(r Request) (Answer, bool) {
		answer := x.ask(r)
		requests = append(requests, r)
		answered = answered && answer.Status != 0
		return answer, answer.Status != 0
	}
	value, _, err = d.Fetch(x.helper.clients.set, &dep.QueryOptions{})
	if !answered {
		return nil, requests, errNoAnswer
	}
	return value, requests, err
}

func (x *execution) ask(r Request) Answer {
	answer, ok := x.answers[r]
	if !ok {
		if x.overflow = len(x.answers) >= maxRequests; !x.overflow {
			answer = x.helper.ask(Question{Request: r, Derived: x.derived})
			x.answers[r] = answer
		}
	}
	return answer
}

// outcome builds the outcome from the last pass. Earlier passes ran on placeholders,
// so data that only they asked for does not count as read.
func (x *execution) outcome(result *ct.ExecuteResult) Outcome {
	for _, d := range result.Used.List() {
		f := x.library[d.String()]
		absent := f.ready && result.Missing.Get(d.String()) != nil
		for _, r := range f.requests {
			x.pass.reads[r] = x.pass.reads[r] || absent
		}
	}
	if outcome, lacking := x.withoutData(); lacking {
		return outcome
	}
	size := len(result.Output)
	for _, w := range x.pass.writes {
		size += len(w.Content)
	}
	if size > MaxOutput {
		return failed("its output has %d bytes, and the limit is %d MiB", size, MaxOutput>>20)
	}
	return Outcome{Complete: true, Output: result.Output, Writes: x.pass.writes, Reads: x.reads()}
}

// afterError reports a failure only if the error cannot have come from a placeholder.
func (x *execution) afterError(err error) Outcome {
	for _, f := range x.library {
		for _, r := range f.requests {
			if _, ok := x.pass.reads[r]; !ok {
				x.pass.reads[r] = false
			}
		}
	}
	if x.refusal == "" { // A denied function is denied whatever the data.
		if outcome, lacking := x.withoutData(); lacking {
			return outcome
		}
	}
	return Outcome{Failure: x.explain(err), Reads: x.reads()}
}

// withoutData returns the outcome of a pass that waits for data, or was refused some.
func (x *execution) withoutData() (outcome Outcome, lacking bool) {
	refusal := ""
	for r, absent := range x.pass.reads {
		answer := x.answers[r]
		if absent || answer.Status == 0 && answer.Refusal == "" {
			return Outcome{Reads: x.reads()}, true
		}
		refusal = max(refusal, answer.Refusal)
	}
	if refusal == "" {
		return Outcome{}, false
	}
	// One more pass gives the line of the refused call.
	x.strict = true
	if _, err := x.runPass(); err != nil && x.refusal != "" {
		return Outcome{Failure: x.explain(err)}, true
	}
	return failed("%s", refusal), true
}

func (x *execution) reads() []Read {
	var reads []Read
	for r, absent := range x.pass.reads {
		if x.answers[r].Refusal == "" {
			reads = append(reads, Read{Request: r, Absent: absent})
		}
	}
	return reads
}
