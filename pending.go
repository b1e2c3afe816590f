package troupe

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"sync"
	"time"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/live"
	"github.com/troupe/troupe/internal/secret"
	"github.com/troupe/troupe/internal/specs"
	"github.com/troupe/troupe/internal/view"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
)

// The signatures in this file are final. Their bodies wait for the parts of the world.
var errUnwired = errors.New("this part of the node is not wired yet")

// RunHelper must come first in main or TestMain.
func RunHelper() {}

// Node runs jobs on this machine.
type Node struct {
	config  Config
	info    Info
	secrets *secret.Keeper
	specs   *specs.Shelf
	view    *view.View
	loop    *live.Dispatcher
	mu      sync.Mutex
	claims  map[AllocID]idClaim
}

// Open starts a node, and returns once its stored jobs can be read. A data directory in use gives ErrConflict.
func Open(ctx context.Context, config Config) (*Node, error) { return nil, errUnwired }

// CloseMode says what becomes of a node's tasks when it closes.
type CloseMode int

// The ways to close.
const (
	// LeaveTasks leaves tasks running, for the next node on the data directory to adopt.
	LeaveTasks CloseMode = iota
	// StopTasks stops every job in order, and by force once the context ends.
	StopTasks
)

// Close ends the node. Events flow until it returns.
func (n *Node) Close(ctx context.Context, mode CloseMode) error { return errUnwired }

// Done is closed once the node has stopped working: by Close, or by a bug, which Close then returns.
func (n *Node) Done() <-chan struct{} { return n.loop.Done() }

func (n *Node) usable(ctx context.Context) error { return errUnwired }
func (n *Node) journalTrouble() string           { return "" }
func (n *Node) do(ctx context.Context, c messages.Command) error {
	return errUnwired
}
func (n *Node) call(ctx context.Context, c messages.Command, settled func(messages.Fault)) (messages.Reply, error) {
	return messages.Reply{}, errUnwired
}
func (c *Config) judge(job *messages.Job, p jobspec.Problems) jobspec.Problems { return p }

// Plan is what submitting a job would do.
type Plan struct {
	Job JobKey
	// Version is the job's current version, or -1 if it does not exist.
	Version int
	// Unchanged says that the node runs this very job already.
	Unchanged bool
	// Groups has the job's groups in order, and then those that it would lose.
	Groups   []GroupPlan
	Warnings jobspec.Problems
}

// GroupPlan counts what would become of a group's allocations.
type GroupPlan struct {
	Group                                string
	Create, InPlace, Replace, Stop, Keep int
	// Canaries is how many would start beside the old ones before a promotion.
	Canaries int
	// Unplaced says which constraint this node does not meet; empty if it meets all.
	Unplaced string
}

// Plan is a dry run of Submit.
func (n *Node) Plan(ctx context.Context, file *jobspec.File) (Plan, error) { return Plan{}, errUnwired }

// Preview is what one template renders to.
type Preview struct {
	Group, Task, Destination string
	// Text is the output, if nothing is Missing and there is no Error.
	Text string
	// Missing names the data that the template waits for, such as "key app/config".
	Missing []string
	Error   string
}

// Preview renders a job's templates against the live Consul, Vault and variables. It runs nothing.
func (n *Node) Preview(ctx context.Context, file *jobspec.File) ([]Preview, error) {
	return nil, errUnwired
}

// Exec runs a command inside a running task, and returns its exit code.
func (n *Node) Exec(ctx context.Context, task TaskRef, command driver.Command) (int, error) {
	return 0, errUnwired
}

// LogOptions choose a part of a task's output. The zero value is all of stdout so far.
type LogOptions struct {
	Stderr bool
	// Offset counts bytes from the start of what rotation has kept or, with FromEnd, back from the end.
	Offset  int64
	FromEnd bool
	// Follow waits for more output, across restarts, until the allocation has finished or the context ends.
	Follow bool
}

// Logs returns a task's output. The caller closes it.
func (n *Node) Logs(ctx context.Context, task TaskRef, options LogOptions) (io.ReadCloser, error) {
	return nil, errUnwired
}

// Files returns an allocation's directory, without any secrets/ and with no way out. Its regular files
// are io.Seeker and io.ReaderAt. What it refuses gives fs.ErrPermission. It needs no closing.
func (n *Node) Files(ctx context.Context, id AllocID) (fs.FS, error) { return nil, errUnwired }

// Check is the latest outcome of a check.
type Check struct {
	ID, Name, Service string
	Task              string // empty for a check of a group's service
	// Status is empty until it is known.
	Status messages.CheckStatus
	// Output is set for the checks that the node runs itself: scripts, and those of built-in services.
	Output string
}

// Checks lists the checks of an allocation's running services.
func (n *Node) Checks(ctx context.Context, id AllocID) ([]Check, error) { return nil, errUnwired }

// Variable is a set of secret items under a path. An empty Namespace means "default".
type Variable struct {
	Namespace, Path          string
	Items                    map[string]string
	CreateIndex, ModifyIndex uint64
	CreateTime, ModifyTime   time.Time
}

// PutVariable saves the Items of a variable. If ifIndex is not nil, it must be the present ModifyIndex, or
// 0 for a variable that does not exist; else the result is the present variable and ErrConflict.
func (n *Node) PutVariable(ctx context.Context, v Variable, ifIndex *uint64) (Variable, error) {
	return Variable{}, errUnwired
}

// DeleteVariable deletes a variable, with ifIndex as in PutVariable. One that does not exist is no error.
func (n *Node) DeleteVariable(ctx context.Context, namespace, path string, ifIndex *uint64) error {
	return errUnwired
}

// Variable returns a variable.
func (n *Node) Variable(ctx context.Context, namespace, path string) (Variable, error) {
	return Variable{}, errUnwired
}

// Variables lists the variables whose paths have a prefix, without their Items. The namespace "*" is all.
func (n *Node) Variables(ctx context.Context, namespace, prefix string) ([]Variable, error) {
	return nil, errUnwired
}
