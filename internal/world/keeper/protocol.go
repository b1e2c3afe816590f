// Package keeper runs the one helper process of a node that is the parent of its
// tasks. The keeper collects their exit statuses and rotates their logs, and it
// outlives the agent. All that it holds is on disk too, so when it is killed the
// tasks go on and the next keeper takes them over.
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
	version  = 1
	maxFrame = 16 << 20

	helperName = "troupe-keeper"
	socketName = "keeper.sock"
	heldName   = "held" // the directory of records and pipes
)

// DefaultPath is the PATH of a task that is given none.
const DefaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Process says how to start a run's main process.
type Process struct {
	Driver  string
	Command string
	Args    []string `json:",omitempty"`
	Env     Env
	Dir     string
	Search  []string // where to look for Command ahead of the PATH in Env
	User    *User    `json:",omitempty"` // nil: the keeper's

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

// Task is what the keeper holds for a task of any driver, over all its runs.
type Task struct {
	Ref      messages.TaskRef
	AllocDir string
	Logs     messages.Logs
	Driver   string
	Note     json.RawMessage `json:",omitempty"` // the caller's own
}

// Pipes are the paths that lead to a task's logs. A writer that opens them for
// reading too gets no error while there is no keeper.
type Pipes struct {
	Stdout, Stderr string
}

// hello is the first frame in each direction.
type hello struct {
	Version int
	Exec    bool   `json:",omitempty"` // the connection is for one command; otherwise it replaces the agent's last
	PID     int    `json:",omitempty"` // the keeper's
	Error   string `json:",omitempty"` // why the keeper cannot start
}

type op string

// Every operation may be repeated.
const (
	opStart   op = "start"
	opCheck   op = "check" // whether a start would work; with no process, any start
	opRoom    op = "room"  // whether more tasks could be opened
	opInspect op = "inspect"
	opWait    op = "wait"
	opSignal  op = "signal"
	opKill    op = "kill"
	opRemove  op = "remove"
	opExec    op = "exec"
	opRuns    op = "runs"    // of a driver, and of one allocation if the request names it
	opOpen    op = "open"    // a task's logs
	opFlush   op = "flush"   // a task's logs
	opTasks   op = "tasks"   // of an allocation
	opAllocs  op = "allocs"  // that have a run or a task
	opRelease op = "release" // all of an allocation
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
	More    int            `json:",omitempty"` // tasks
	Args    []string       `json:",omitempty"`
	TTY     bool           `json:",omitempty"`
}

type response struct {
	Seq    uint64
	Error  *failure    `json:",omitempty"`
	PID    int         `json:",omitempty"`
	Exit   driver.Exit `json:",omitzero"`
	Pipes  Pipes       `json:",omitzero"`
	Runs   []driver.ID `json:",omitempty"`
	Tasks  []Task      `json:",omitempty"`
	Allocs []string    `json:",omitempty"`
}

// failure carries an error, and which of the driver's errors it is.
type failure struct {
	Kind, Text string
}

var failureKinds = map[string]error{
	"not found": driver.ErrNotFound, "fatal": driver.ErrFatal, "temporary": driver.ErrTemporary,
	"node trouble": driver.NodeTrouble(driver.ErrNodeTrouble),
}

func failureOf(err error) *failure {
	switch {
	case err == nil:
		return nil
	case driver.IsNodeTrouble(err):
		return &failure{"node trouble", err.Error()}
	case errors.Is(err, driver.ErrFatal):
		return &failure{"fatal", err.Error()}
	case errors.Is(err, driver.ErrNotFound):
		return &failure{"not found", err.Error()}
	case errors.Is(err, driver.ErrTemporary):
		return &failure{"temporary", err.Error()}
	}
	return &failure{Text: err.Error()}
}

func (f *failure) Error() string { return f.Text }
func (f *failure) Unwrap() error { return failureKinds[f.Kind] }

// Is finds an errno by its words, which is all that is left of one that has come
// from a sandbox's init process by way of the keeper.
func (f *failure) Is(target error) bool { return errtext.Error(f.Text).Is(target) }

// A frame is a length of four bytes and that much JSON.
type frame interface{ hello | request | response }

func encode[F frame](value F) ([]byte, error) {
	body, err := json.Marshal(value)
	if len(body) > maxFrame {
		return nil, fmt.Errorf("a message of %d bytes is past the keeper's limit of %d", len(body), maxFrame)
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
		return value, fmt.Errorf("a message of %d bytes is past the limit of %d", size, maxFrame)
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(r, body); err != nil {
		return value, err
	}
	err = json.Unmarshal(body, &value)
	return value, err
}
