package effect

import "fmt"

// Fault is why something failed. The zero value means that it did not.
type Fault struct {
	Kind FaultKind `json:",omitempty"`
	Text string    `json:",omitempty"` // for people, with secrets removed
}

// Faultf returns a fault with a formatted text.
func Faultf(kind FaultKind, format string, args ...any) Fault {
	return Fault{kind, fmt.Sprintf(format, args...)}
}

// FaultKind sorts faults by what an actor can do about them.
type FaultKind string

// The kinds of fault.
const (
	// Unreachable: no answer, a broken connection, a 5xx, or another temporary problem.
	Unreachable FaultKind = "unreachable"
	// NodeTrouble: the node lacks something that any task would need, such as
	// descriptors, memory, a disk that takes writes, or a keeper or container engine that
	// answers. It says nothing about the task, and never counts against one.
	NodeTrouble FaultKind = "node trouble"
	// Busy: a 429, or a resource that someone else holds.
	Busy FaultKind = "busy"
	// Denied: a 401 or 403.
	Denied FaultKind = "denied"
	// NotFound: the thing is not there.
	NotFound FaultKind = "not found"
	// Failed: it went wrong, and may go right another time.
	Failed FaultKind = "failed"
	// Fatal: it will go wrong every time.
	Fatal FaultKind = "fatal"
)

// OK reports whether there is no fault.
func (f Fault) OK() bool { return f.Kind == "" }

// Temporary reports whether the fault is one that ends by itself.
func (f Fault) Temporary() bool {
	return f.Kind == Unreachable || f.Kind == NodeTrouble || f.Kind == Busy
}

// Failure lets a struct that embeds a Fault be a Result.
func (f Fault) Failure() Fault { return f }

func (f *Fault) fault() *Fault    { return f }
func (f *Fault) texts() []*string { return []*string{&f.Text} }
