// Package parse reads Nomad's HCL2 and JSON job files into api.Job, as the nomad command does before it
// applies defaults, and remembers the line of every block and key.
package parse

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/text"
)

// Options are the inputs of a job file apart from its own text. Package jobspec documents them.
type Options struct {
	Vars     []string
	VarFiles []string
	VarText  string
	Environ  []string
	NoFiles  bool

	ValidateRest bool // for package jobspec alone
}

// Problem is an error or a warning about a job file or its variables.
type Problem struct {
	File    string
	Line    int
	Where   string
	Message string
	Warning bool
}

// Result is a parsed file.
type Result struct {
	// Job is what could be read, even if there are errors. It is nil if the syntax is wrong or a limit was passed.
	Job      *api.Job
	Location *Location
	Problems []Problem
	// Unread holds the lines of the values that Job lacks, and of the blocks that contain them.
	Unread map[int]bool
}

type parser struct {
	homes    map[string][]string // see homesOf
	name     string
	options  Options
	sources  map[string][]byte // decoded text by file name
	where    []string          // the labelled blocks around what is being decoded
	problems []Problem
	failed   bool
	unread   map[int]bool
	prepared map[hclsyntax.Expression]bool
	root     *hcl.EvalContext
	budget   budget
}

// ParseFile is Parse on the file at path.
func ParseFile(path string, options Options) Result {
	src, err := text.ReadFile(path, MaxFileSize)
	if err != nil {
		return Result{Problems: []Problem{unreadable(path, err)}}
	}
	return Parse(path, src, options)
}

// Parse reads a job. The text, not the name, decides between HCL and JSON.
func Parse(name string, src []byte, options Options) Result {
	src, err := text.Decode(src, MaxFileSize)
	if err != nil {
		return Result{Problems: []Problem{unreadable(name, err)}}
	}
	p := &parser{name: name, options: options, sources: map[string][]byte{}, unread: map[int]bool{}, prepared: map[hclsyntax.Expression]bool{}}
	job, loc := p.parse(src)
	return Result{Job: job, Location: loc, Problems: p.problems, Unread: p.unread}
}

func (p *parser) parse(src []byte) (job *api.Job, loc *Location) {
	defer func() {
		// An exceeded limit panics to end the parse. So does cty on some ill-typed values, which must not crash the agent.
		cause := recover()
		if limit := p.budget.exceeded; limit != nil {
			p.problems = append(p.problems, *limit)
			job = nil
		} else if cause != nil {
			p.problems = append(p.problems, Problem{File: p.name, Message: fmt.Sprintf("the job cannot be evaluated: %v", cause)})
		}
	}()
	if isJSON(src) {
		return p.parseJSON(src)
	}
	body := p.parseHCL(p.name, src)
	if body == nil {
		return nil, nil
	}
	return p.decodeFile(body)
}

func isJSON(src []byte) bool { return bytes.HasPrefix(bytes.TrimSpace(src), []byte("{")) }

// parseHCL returns nil if the syntax is wrong.
func (p *parser) parseHCL(name string, src []byte) *hclsyntax.Body {
	p.addSource(name, src)
	file, diags := hclsyntax.ParseConfig(src, name, hcl.InitialPos)
	if hint, ok := findHint(name, src, diags); ok {
		p.add(hint)
		return nil
	}
	if !p.addDiagnostics(diags) {
		return nil
	}
	body, _ := file.Body.(*hclsyntax.Body)
	return body
}

func unreadable(name string, err error) Problem {
	if bad, ok := errors.AsType[*text.Error](err); ok {
		return Problem{File: name, Line: bad.Line, Message: bad.Reason}
	}
	return Problem{File: name, Message: err.Error()}
}

// add records a problem once, however often a dynamic block repeats its source.
func (p *parser) add(problem Problem) {
	p.failed = p.failed || !problem.Warning
	if slices.ContainsFunc(p.problems, func(q Problem) bool {
		return q.File == problem.File && q.Line == problem.Line && q.Message == problem.Message
	}) {
		return
	}
	if len(p.problems) < MaxProblems {
		p.problems = append(p.problems, problem)
	} else if p.failed {
		p.abort(hcl.Range{Filename: problem.File, Start: hcl.Pos{Line: problem.Line}},
			"stopped after %d problems; fix those and try again", MaxProblems)
	}
}

// markUnread records that a part of b could not be evaluated, so that it is not also reported as missing.
func (p *parser) markUnread(b block, at hcl.Range) {
	p.unread[b.at.Start.Line], p.unread[at.Start.Line] = true, true
}

func (p *parser) problemAt(at hcl.Range, message string) Problem {
	return Problem{File: cmp.Or(at.Filename, p.name), Line: at.Start.Line, Where: strings.Join(p.where, ", "), Message: message}
}

func (p *parser) errorf(at hcl.Range, format string, args ...any) {
	p.add(p.problemAt(at, fmt.Sprintf(format, args...)))
}

// addDiagnostics records the library's diagnostics, and reports whether they were free of errors.
func (p *parser) addDiagnostics(diags hcl.Diagnostics) bool {
	p.budget.check()
	for _, d := range diags {
		var at hcl.Range
		if d.Subject != nil {
			at = *d.Subject
		}
		message := d.Summary
		if d.Detail != "" {
			message += ": " + strings.Join(strings.Fields(d.Detail), " ")
		}
		problem := p.problemAt(at, message)
		problem.Warning = d.Severity == hcl.DiagWarning
		p.add(problem)
	}
	return !diags.HasErrors()
}

// attributes returns a body's attributes in the order of the file.
func attributes(body *hclsyntax.Body) []*hclsyntax.Attribute {
	return slices.SortedFunc(maps.Values(body.Attributes), func(a, b *hclsyntax.Attribute) int {
		return a.SrcRange.Start.Byte - b.SrcRange.Start.Byte
	})
}
