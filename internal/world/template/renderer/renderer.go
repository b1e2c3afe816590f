// Package renderer executes templates with consul-template's library, in a helper
// process that has no environment, no token and no state. A template gets all its
// data by sending Requests to the agent.
package renderer

import (
	"fmt"
	"time"
)

// The limits of one execution.
const (
	MaxText   = 4 << 20  // of a template
	MaxAnswer = 16 << 20 // of one piece of data
	MaxOutput = 16 << 20 // of the output and the writeToFile calls together

	maxRequests = 10_000
	maxStack    = 32 << 20
	maxMemory   = 256 << 20
	// maxCPU is processor time, not wall time, so that a busy machine does not fail templates.
	maxCPU = 2 * time.Second
)

// Job is one template to execute.
type Job struct {
	Template Template
	Env      map[string]string
	// Private names the variables whose values, like fetched data, must not appear in an error or a label.
	Private []string
}

// Caller supplies an execution's data, and is told of delays.
type Caller struct {
	// Answer is called, from the caller's goroutine, for every Read of the outcome
	// and perhaps for more. Equal requests must get equal answers.
	Answer func(Question) Answer
	// Task is the same for all replicas of a task. If the template exceeds a limit for one
	// of them, the others that are waiting fail as soon as they become slow.
	Task string
	// Delayed, if set, is called when the execution becomes slow or is about to wait
	// behind a slow one. It may be called more than once, and from another goroutine.
	Delayed func()
}

// Template is everything that determines an Outcome, apart from the data that it reads.
type Template struct {
	Text                  string
	LeftDelim, RightDelim string
	ErrorOnMissingKey     bool
	Namespace             string // the default for variables
	AllowPlugin           bool
	PluginPath            string // where to look for a plugin with a bare name, as in PATH
	AllowWriteToFile      bool
}

// Server is the source that a Request reads from.
type Server uint8

// The servers.
const (
	Consul Server = iota + 1
	Vault
	Nomad // variables and built-in services
	Files
)

// MethodList is the method of a listing in Vault.
const MethodList = "LIST"

// Request is an HTTP request without its token. The same call in a template
// always makes the same Request. A Vault path is as the template wrote it, not
// yet adapted to version 2 of the KV engine.
type Request struct {
	Server Server
	Method string
	Path   string // after /v1/, not escaped; or a file's path
	Query  string // encoded and sorted
	Body   string
}

// Question is a Request as a template makes it.
type Question struct {
	Request Request
	// Derived is set if the template had already read data, so that the request may
	// contain a secret.
	Derived bool
}

// Answer is the agent's reply to a Question. The zero value means not yet known.
type Answer struct {
	Status  int
	Body    []byte
	Rev     string // equal for equal Status and Body
	Refusal string // why the task may not ask this
}

// Outcome is the result of an execution. It is shared, and must not be changed.
type Outcome struct {
	// Failure is set if the template is at fault.
	Failure *Failure
	// Complete is set if the template had all its data. Output and Writes are valid only then.
	Complete bool
	Output   []byte
	Writes   []Write
	Reads    []Read
	Env      []string // the names that the template looked up
	// Varies says that another execution may give another output.
	Varies bool
}

// Read is a Request that the template's last pass depended on.
type Read struct {
	Request Request
	Absent  bool // the data is needed, and does not exist
}

// Write is one call of writeToFile, for the agent to carry out.
type Write struct {
	Path        string
	User, Group string
	Perms       uint32
	Append      bool
	Content     string
}

// Failure is an error in the template itself. It quotes no fetched data.
type Failure struct {
	Line  int // 0 if not known
	Cause string
	// Runaway is set if the template exceeded the limit on time, memory or stack.
	Runaway bool
}

func (f *Failure) Error() string {
	if f.Line == 0 {
		return f.Cause
	}
	return fmt.Sprintf("line %d: %s", f.Line, f.Cause)
}

func limitExceeded(format string, args ...any) Outcome {
	outcome := failed(format, args...)
	outcome.Failure.Runaway = true
	return outcome
}

func failed(format string, args ...any) Outcome {
	return Outcome{Failure: &Failure{Cause: fmt.Sprintf(format, args...)}}
}
