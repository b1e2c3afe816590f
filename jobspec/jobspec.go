// Package jobspec reads Nomad job files, and compiles them to the specs that Troupe runs.
//
// [ParseFile] and [Parse] give the job as it was written. [File.Compile] applies Nomad's defaults and validation, and
// [File.Validate] lists the problems alone. Nothing here reads the process's environment or asks what this machine has installed.
package jobspec

import (
	"cmp"
	"slices"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/job/parse"
)

// Options are the inputs of a job file apart from its own text.
// A variable takes its value from Vars, else VarText, else VarFiles, else Environ, else its default.
type Options struct {
	// Vars holds NAME=VALUE assignments. The last for a name wins.
	Vars []string
	// VarFiles holds the paths of variable files, in HCL or JSON. The last for a name wins.
	VarFiles []string
	// VarText is the content of one more variable file.
	VarText string
	// Environ is an environment as os.Environ returns it. NOMAD_VAR_NAME sets a variable, and HOME expands ~ in paths.
	Environ []string
	// NoFiles disables the functions that read this machine's files. Set it for source that came over the network.
	NoFiles bool
	// ValidateRest makes a failed parse also report what [File.Validate] finds in the parts that could be read, if the syntax is valid.
	ValidateRest bool
}

// File is a job, with the lines that its parts came from. For a job that has no file, set Job
// alone; its problems then name the job, group and task, but no line.
type File struct {
	// Job is the job as written, before defaults: what `nomad job run -output` prints. It may be changed before Compile.
	Job *api.Job

	name     string
	loc      *parse.Location
	warnings Problems // from parsing

	// These are set by Decided.
	decided        bool
	payload        []byte
	dispatchedMeta []string // the keys that a dispatcher may have set
}

// ParseFile is [Parse] on the file at path.
func ParseFile(path string, options Options) (*File, error) {
	return newFile(path, parse.ParseFile(path, parse.Options(options)), options.ValidateRest)
}

// Parse reads a job in Nomad's HCL2, or in its JSON with or without the Job wrapper, as UTF-8, or as UTF-16 with a
// byte-order mark, with any line endings.
// The name appears in problems, and file functions start at its folder. The error is of type [Problems].
func Parse(name string, src []byte, options Options) (*File, error) {
	return newFile(name, parse.Parse(name, src, parse.Options(options)), options.ValidateRest)
}

func newFile(name string, result parse.Result, validateRest bool) (*File, error) {
	var problems Problems
	for _, problem := range result.Problems {
		problems = append(problems, Problem{File: problem.File, Line: problem.Line, Where: problem.Where, Message: problem.Message, Warning: problem.Warning})
	}
	file, failed := &File{Job: result.Job, name: name, loc: result.Location}, problems.Err() != nil
	if failed && validateRest && file.Job != nil {
		problems = append(problems, slices.DeleteFunc(file.Validate(), func(p Problem) bool { return result.Unread[p.Line] })...)
	}
	slices.SortStableFunc(problems, func(a, b Problem) int { return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line)) })
	if failed {
		return nil, problems
	}
	file.warnings = problems
	return file, nil
}
