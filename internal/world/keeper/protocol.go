// Package keeper runs the one helper process of a node that is the parent of its
// tasks. The keeper collects their exit statuses and rotates their logs, and it
// outlives the agent. Its state is on disk too, so when it is killed the
// tasks keep running and the next keeper adopts them.
//
// The agent talks to it through a [Client].
package keeper

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/errtext"
	"github.com/troupe/troupe/internal/world/keeper/sandbox"
	"github.com/troupe/troupe/messages"
)

const (
	// version rises only for a change that the other side cannot ignore, because an
	// upgraded agent meets the old keeper. It covers the records on disk too.
	version = 1
	// revision rises when a keeper restricts or allows more in the processes that it starts. See Process.revision.
	revision = 2
	maxFrame = 16 << 20

	helperName = "troupe-keeper"
	socketName = "keeper.sock"
	recordsDir = "held" // the directory of records and pipes
)

// DirName is the keeper's directory in a node's data directory.
const DirName = "keeper"

// DefaultPath is the PATH of a task that is given none.
const DefaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Process says how to start a run's main process.
type Process struct {
	Driver   string
	Command  string
	Args     []string `json:",omitempty"`
	Env      Env
	Dir      string
	Search   []string // where to look for Command ahead of the PATH in Env
	User     *User    `json:",omitempty"` // nil: the keeper's
	Caps     []int    `json:",omitempty"` // the capabilities that User gets, outside a sandbox
	OOMScore int      `json:",omitempty"` // 0 keeps the keeper's
	CPUSet   string   `json:",omitempty"` // as in driver.Resources

	Stdout, Stderr string

	Netns      string        `json:",omitempty"`
	ResolvConf string        `json:",omitempty"` // the text of /etc/resolv.conf
	Sandbox    *sandbox.Spec `json:",omitempty"` // Dir and Search are inside it
}

// User is who a process runs as.
type User struct {
	UID, GID uint32
	Groups   []uint32
}

// Env is a list of NAME=value. Its encoding keeps bytes that are not UTF-8.
type Env []string

// MarshalText implements encoding.TextMarshaler.
func (e Env) MarshalText() ([]byte, error) {
	return base64.StdEncoding.AppendEncode(nil, []byte(strings.Join(e, "\x00"))), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (e *Env) UnmarshalText(text []byte) error {
	joined, err := base64.StdEncoding.AppendDecode(nil, text)
	*e = strings.FieldsFunc(string(joined), func(r rune) bool { return r == 0 })
	return err
}

// Task is the keeper's record of a task of any driver. It lasts over all of the task's runs.
type Task struct {
	Ref      messages.TaskRef
	AllocDir string
	Logs     messages.Logs
	Driver   string
	Run      int             `json:",omitempty"` // the latest, for the index of its logs
	Note     json.RawMessage `json:",omitempty"` // kept for the caller, and not read
}

// HeldTask is what the records say of a task whose allocation has not been released.
type HeldTask struct {
	Task
	UIDs []int // of its running processes, if the keeper has started it
}

// Pipes are the paths that lead to a task's logs. A writer that opens them for
// reading too gets no error while there is no keeper.
type Pipes struct {
	Stdout, Stderr string
}

// hello is the handshake: the first frame in each direction.
type hello struct {
	Version  int
	Revision int    `json:",omitempty"` // the keeper's
	Exec     bool   `json:",omitempty"` // the connection is for one command; otherwise it replaces the agent's last
	PID      int    `json:",omitempty"` // the keeper's
	Error    string `json:",omitempty"` // why the keeper cannot start
}

type op string

// Every operation is idempotent.
const (
	opStart   op = "start"
	opCheck   op = "check" // a dry run of a start; with no process, of the steps that all starts share
	opRoom    op = "room"  // whether there are descriptors for the logs of more tasks
	opInspect op = "inspect"
	opWait    op = "wait"
	opSignal  op = "signal"
	opKill    op = "kill"
	opRemove  op = "remove"
	opExec    op = "exec"
	opRuns    op = "runs"    // list a driver's runs; only one allocation's, if the request names it
	opOpen    op = "open"    // start copying a task's logs
	opFlush   op = "flush"   // copy what is left in a task's pipes
	opTasks   op = "tasks"   // list an allocation's tasks
	opAllocs  op = "allocs"  // list the allocations that have a run or a task
	opRelease op = "release" // remove an allocation's runs and tasks
)

// The requests for one allocation take effect in the order of their arrival.
type request struct {
	Seq     uint64
	Op      op
	ID      driver.ID      `json:",omitzero"`
	Driver  string         `json:",omitempty"`
	Signal  syscall.Signal `json:",omitempty"`
	Process *Process       `json:",omitempty"`
	Task    *Task          `json:",omitempty"`
	More    int            `json:",omitempty"` // the number of tasks, for opRoom
	Args    []string       `json:",omitempty"`
	TTY     bool           `json:",omitempty"`
}

type response struct {
	Seq    uint64
	Error  *wireError         `json:",omitempty"`
	PID    int                `json:",omitempty"`
	Init   int                `json:",omitempty"` // the process that holds the run's sandbox
	Exit   driver.Exit        `json:",omitzero"`
	Pipes  Pipes              `json:",omitzero"`
	Runs   []driver.ID        `json:",omitempty"`
	Tasks  []Task             `json:",omitempty"`
	Allocs []messages.AllocID `json:",omitempty"`
}

// wireError is an error in a response. Kind says which of package driver's errors it matches.
type wireError struct {
	Kind, Text string
}

var errorKinds = map[string]error{
	"not found": driver.ErrNotFound, "fatal": driver.ErrFatal, "temporary": driver.ErrTemporary,
	"node trouble": driver.NodeTrouble(driver.ErrNodeTrouble),
}

func toWireError(err error) *wireError {
	switch {
	case err == nil:
		return nil
	case driver.IsNodeTrouble(err):
		return &wireError{"node trouble", err.Error()}
	case errors.Is(err, driver.ErrFatal):
		return &wireError{"fatal", err.Error()}
	case errors.Is(err, driver.ErrNotFound):
		return &wireError{"not found", err.Error()}
	case errors.Is(err, driver.ErrTemporary):
		return &wireError{"temporary", err.Error()}
	}
	return &wireError{Text: err.Error()}
}

func (f *wireError) Error() string { return f.Text }
func (f *wireError) Unwrap() error { return errorKinds[f.Kind] }

// Is matches an errno by its text, which is all that is left of one that a sandbox's
// init process has reported to the keeper.
func (f *wireError) Is(target error) bool { return errtext.Error(f.Text).Is(target) }

// A frame is a length of four bytes and that much JSON.
type frame interface{ hello | request | response }

func encode[F frame](value F) ([]byte, error) {
	body, err := json.Marshal(value)
	if len(body) > maxFrame {
		return nil, fmt.Errorf("a message of %d bytes exceeds the keeper's limit of %d", len(body), maxFrame)
	}
	return append(binary.BigEndian.AppendUint32(make([]byte, 0, 4+len(body)), uint32(len(body))), body...), err
}

func send[F frame](w io.Writer, value F) error {
	data, err := encode(value)
	if err == nil {
		_, err = w.Write(data)
	}
	return err
}

func receive[F frame](r io.Reader) (value F, err error) {
	var header [4]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return value, err
	}
	size := binary.BigEndian.Uint32(header[:])
	if size > maxFrame {
		return value, fmt.Errorf("a message of %d bytes exceeds the limit of %d", size, maxFrame)
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(r, body); err != nil {
		return value, err
	}
	err = json.Unmarshal(body, &value)
	return value, err
}
