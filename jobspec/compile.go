package jobspec

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/job/credential"
	"github.com/troupe/troupe/internal/job/parse"
	"github.com/troupe/troupe/internal/text/suggest"
	"github.com/troupe/troupe/messages"
)

// Limits on a job, beside those on its file.
const (
	maxCount     = 10_000   // allocations of one group
	maxInstances = 50_000   // tasks of one job, with each counted once for each allocation
	maxJobSize   = 16 << 20 // bytes of text in one job
	maxNameSize  = 200      // bytes in a name; a task's is part of file names, which hold 255
)

// CompileOptions are what a node adds to a job. The zero value knows the built-in drivers and keeps no credential.
type CompileOptions struct {
	// Seal returns the handle that stands for a credential in the spec. It is called only for a job without errors.
	// If it is nil, the handle is an unkeyed hash that cannot be resolved, so the spec can be compared but not run.
	Seal func(secret string) messages.Secret
	// Drivers holds the config validators of more drivers, by name. They replace built-in ones of the same name.
	Drivers map[string]func(config json.RawMessage) error
	// ServiceLogins and TaskLogins say that the node's services, and its tasks, log in to Consul with workload identities.
	ServiceLogins, TaskLogins bool
}

// Validate lists every reason why Troupe could not run the job, and every warning.
func (f *File) Validate() Problems {
	_, problems := f.Compile(CompileOptions{})
	return problems
}

// Compile applies Nomad's defaults, adds the tasks and ports that Connect needs, and validates the result.
// The spec is nil if any problem is not a warning. It shares no memory with f.Job, which is never changed.
func (f *File) Compile(options CompileOptions) (*messages.Job, Problems) {
	c := &compiler{file: f.name, decided: f.decided, dispatchedMeta: f.dispatchedMeta, options: options, problems: slices.Clone(f.warnings)}
	spec := c.compile(f.Job, site{c: c, loc: cmp.Or(f.loc, &parse.Location{})})
	slices.SortStableFunc(c.problems, func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) })
	if c.errors > parse.MaxProblems {
		c.problems = append(c.problems, Problem{File: f.name, Message: fmt.Sprintf("and %d more problems", c.errors-parse.MaxProblems)})
	}
	if c.errors > 0 {
		return nil, c.problems
	}
	if options.Seal == nil {
		options.Seal = func(secret string) messages.Secret {
			return messages.Secret("${secret." + digest([]byte(secret)) + "}")
		}
	}
	if credential.Seal(spec, options.Seal); f.decided {
		f.addDispatch(spec, options.Seal)
	}
	spec.Spec = specID(spec)
	return spec, c.problems
}

// Effective returns a copy of the job with Nomad's defaults and the tasks and ports that Connect needs, and with
// its credentials blanked. It is for display, and does not validate.
func (f *File) Effective() *api.Job {
	if f.Job == nil {
		return nil
	}
	job := withDefaults(f.Job)
	credential.Blank(job)
	return job
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:12])
}

type compiler struct {
	file             string
	decided          bool
	dispatchedMeta   []string
	options          CompileOptions
	problems         Problems
	errors, warnings int
}

func (c *compiler) compile(written *api.Job, at site) *messages.Job {
	if written == nil {
		at.errorf("there is no job")
		return nil
	}
	at = at.named("job", cmp.Or(value(written.ID), value(written.Name)))
	if !checkSupport(at, written) {
		return nil
	}
	job := compileJob(at, withDefaults(written), written)
	if c.errors == 0 {
		checkExpansion(at, job)
	}
	if c.errors == 0 {
		linkSecrets(at, job)
	}
	return job
}

// site is the part of a job that a problem is reported at: its location in the file, and its name in the message.
type site struct {
	c     *compiler
	loc   *parse.Location
	where string

	// lenient turns errors into warnings. It is for mistakes that Nomad accepts on submission, so that such files pass here too.
	lenient bool
}

func (s site) leniently() site {
	s.lenient = true
	return s
}

func (s site) key(name string) site { return s.item(name, 0) }

func (s site) item(name string, index int) site {
	s.loc = s.loc.Item(name, index)
	return s
}

func (s site) named(kind, name string) site {
	if s.where != "" {
		s.where += ", "
	}
	s.where += fmt.Sprintf("%s %.*q", kind, maxNameSize, name)
	return s
}

func (s site) errorf(format string, args ...any) {
	s.report(s.loc.Line(), false, fmt.Sprintf(format, args...))
}

func (s site) warnf(format string, args ...any) {
	s.report(s.loc.Line(), true, fmt.Sprintf(format, args...))
}

func (s site) report(line int, warning bool, message string) {
	s.add(Problem{Line: line, Message: message, Warning: warning})
}

// needsConsent warns of something that the given key of a node's config must allow.
func (s site) needsConsent(consent, message string) {
	s.add(Problem{Line: s.loc.Line(), Message: message, Warning: true, Consent: consent})
}

// add records a problem once, however often an inherited or generated block repeats it.
func (s site) add(problem Problem) {
	problem.File, problem.Where, problem.Warning = s.c.file, s.where, problem.Warning || s.lenient
	if slices.ContainsFunc(s.c.problems, func(p Problem) bool {
		return p.Line == problem.Line && p.Message == problem.Message && (p.Line > 0 || p.Where == s.where)
	}) {
		return
	}
	count := &s.c.errors
	if problem.Warning {
		count = &s.c.warnings
	}
	if *count++; *count <= parse.MaxProblems {
		s.c.problems = append(s.c.problems, problem)
	}
}

// oneOf checks a key that takes one of a few values, and returns it. Allowing "" makes the key optional.
func oneOf[T ~string](at site, key, given string, allowed ...T) T {
	if !slices.Contains(allowed, T(given)) {
		var words []string
		for _, word := range allowed {
			if word != "" {
				words = append(words, string(word))
			}
		}
		at.key(key).errorf("%s is %q, but must be one of: %s%s", key, given, strings.Join(words, ", "), suggest.Hint(given, words))
	}
	return T(given)
}

func atLeast[T int | time.Duration](at site, key string, given, least T) T {
	if given < least {
		at.key(key).errorf("%s is %v, but must be at least %v", key, given, least)
	}
	return given
}

func between[T int | time.Duration](at site, key string, given, least, most T) T {
	if given < least || given > most {
		at.key(key).errorf("%s is %v, but must be from %v to %v", key, given, least, most)
	}
	return given
}

func required(at site, key, given string) string {
	if given == "" {
		at.key(key).errorf("%s is required", key)
	}
	return given
}

// value returns what p points to, or the zero value.
func value[T any](p *T) (v T) {
	if p != nil {
		v = *p
	}
	return v
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// unresolved reports whether text holds a reference that only an allocation can resolve.
func unresolved(text string) bool { return strings.Contains(text, "${") }

// freeForm encodes the config block inside at as JSON.
func freeForm(at site, config map[string]any) messages.JSON {
	text, err := marshalConfig(config)
	if err != nil {
		at.key("config").errorf("config cannot be written as JSON: %v", err)
	}
	return text
}

func marshalConfig(config map[string]any) (messages.JSON, error) {
	if len(config) == 0 {
		return "", nil
	}
	text, err := json.Marshal(config)
	return messages.JSON(text), err
}
