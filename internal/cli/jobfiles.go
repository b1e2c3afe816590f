package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/hashicorp/nomad/api"
	"github.com/spf13/cobra"

	"github.com/troupe/troupe/internal/cli/console"
	"github.com/troupe/troupe/internal/job/parse"
	"github.com/troupe/troupe/internal/text"
	"github.com/troupe/troupe/jobspec"
)

const (
	stdinArg  = "-"
	stdinName = "<stdin>"
)

// withJob is a job as the API takes it.
type withJob struct{ Job *api.Job }

// jobReader reads job files with the variables that a command's flags give.
type jobReader struct {
	app            *app
	command        *cobra.Command
	vars, varFiles []string
}

func (a *app) jobReader(command *cobra.Command) *jobReader {
	r := &jobReader{app: a, command: command}
	command.Flags().StringArrayVar(&r.vars, "var", nil, "set a job's variable, as `NAME=VALUE`; may be repeated")
	command.Flags().StringArrayVar(&r.varFiles, "var-file", nil, "read variables from this HCL or JSON `FILE`; may be repeated")
	return r
}

// readAll returns every file, or the problems of all.
func (r *jobReader) readAll(paths []string) (files []*jobspec.File, err error) {
	var all jobspec.Problems
	err = r.each(paths, func(_ string, file *jobspec.File, problems jobspec.Problems) {
		files, all = append(files, file), append(all, problems...)
	})
	if err == nil {
		err = all.Err()
	}
	return files, err
}

// readValid is readAll for jobs that must be valid too.
func (r *jobReader) readValid(paths []string) ([]*jobspec.File, error) {
	files, err := r.readAll(paths)
	if err != nil {
		return nil, err
	}
	var all jobspec.Problems
	for _, file := range files {
		all = append(all, file.Validate()...)
	}
	return files, all.Err()
}

// each calls visit with each file's name, and with either the file or why it cannot be parsed.
func (r *jobReader) each(paths []string, visit func(name string, file *jobspec.File, problems jobspec.Problems)) error {
	inputs := slices.Concat(paths, r.varFiles)
	if config := r.command.Flags().Lookup("config"); config != nil {
		inputs = append(inputs, config.Value.String())
	}
	if first := slices.Index(inputs, stdinArg); first >= 0 && slices.Contains(inputs[first+1:], stdinArg) {
		return usageError("standard input can be read once, and - is given twice")
	}
	options := jobspec.Options{Vars: r.vars, Environ: r.app.env, ValidateRest: r.command.Name() != "parse"}
	for _, path := range r.varFiles {
		if path != stdinArg {
			options.VarFiles = append(options.VarFiles, path)
		} else if text, err := r.app.readStdin(); err != nil {
			return err
		} else {
			options.VarText = string(text)
		}
	}
	for _, path := range paths {
		name, file, err := r.parse(path, options)
		problems, ok := errors.AsType[jobspec.Problems](err)
		if err != nil && !ok {
			return err
		}
		visit(name, file, problems)
	}
	return nil
}

func (r *jobReader) parse(path string, options jobspec.Options) (name string, file *jobspec.File, err error) {
	if path != stdinArg {
		file, err = jobspec.ParseFile(path, options)
		return path, file, err
	}
	text, err := r.app.readStdin()
	if err == nil {
		file, err = jobspec.Parse(stdinName, text, options)
	}
	return stdinName, file, err
}

func (a *app) readStdin() ([]byte, error) {
	data, err := text.Read(a.stdin, parse.MaxFileSize)
	if bad, ok := errors.AsType[*text.Error](err); ok {
		return nil, jobspec.Problems{{File: stdinName, Line: bad.Line, Message: bad.Reason}}
	} else if err != nil {
		return nil, fmt.Errorf("cannot read standard input: %w", err)
	}
	return data, nil
}

func (a *app) parse() *cobra.Command {
	command := &cobra.Command{
		Use:   "parse FILE...",
		Short: "Print a job as Nomad's JSON",
		Long:  `Prints {"Job": ...} for each file, before defaults, as "nomad job run -output" does. It does not validate the job.`,
		Args:  argCount(1, anyNumber),
	}
	reader := a.jobReader(command)
	command.RunE = func(_ *cobra.Command, paths []string) error {
		files, err := reader.readAll(paths)
		for i := 0; err == nil && i < len(files); i++ {
			err = a.printJSON(withJob{files[i].Job})
		}
		return err
	}
	return command
}

func (a *app) validate() *cobra.Command {
	command := &cobra.Command{
		Use:   "validate FILE...",
		Short: "Check that Troupe supports everything in a job",
		Long: `Lists every problem with its file and line, and exits 0 if there are only warnings.
The result does not depend on what this machine has installed. What needs the
operator's consent is a warning.`,
		Args: argCount(1, anyNumber),
	}
	reader := a.jobReader(command)
	a.jsonFlag(command)
	command.RunE = func(_ *cobra.Command, paths []string) error {
		type result struct {
			File     string
			Valid    bool
			Problems jobspec.Problems
		}
		var results []result
		err := reader.each(paths, func(name string, file *jobspec.File, problems jobspec.Problems) {
			if file != nil {
				problems = file.Validate()
			}
			valid := problems.Err() == nil
			if results = append(results, result{name, valid, append(jobspec.Problems{}, problems...)}); a.json {
				return
			}
			if a.printProblems(problems); valid {
				a.out.Linef(console.Green, "%s: valid", name)
			}
		})
		if err == nil && a.json {
			err = a.printJSON(results)
		}
		if err == nil && slices.ContainsFunc(results, func(v result) bool { return !v.Valid }) {
			return exitError{code: exitFailed}
		}
		return err
	}
	return command
}
