package messages

// Message is anything that an actor receives: a Command, a Result, or a message
// from another actor or from the loop.
type Message interface{ isMessage() }

// Command is a request from outside. Each gets exactly one Reply.
type Command interface {
	Message
	// Target is the job that the command is for.
	Target() JobKey
}

// Result answers an Effect.
type Result interface {
	Message
	// Failure is the zero Fault if the effect succeeded.
	Failure() Fault
}

// Output is anything that leaves the loop: an Effect or a Notice.
type Output interface{ isOutput() }

// Effect asks the world for one attempt at something, and gets exactly one
// Result unless it is cancelled. Every effect may be repeated without harm.
type Effect interface {
	Output
	// Lane names the resource that the effect works on. The world runs the
	// effects of a lane one at a time, in order. Empty means no order.
	Lane() string
}

// Notice tells the world something, and gets no answer.
type Notice interface {
	Output
	isNotice()
}

type message struct{}

func (message) isMessage() {}

// effect makes an Effect with no lane.
type effect struct{}

func (effect) isOutput()    {}
func (effect) Lane() string { return "" }

type notice struct{}

func (notice) isOutput() {}
func (notice) isNotice() {}

// Fault is why something failed. The zero value means that it did not.
type Fault struct {
	Kind FaultKind `json:",omitempty"`
	Text string    `json:",omitempty"` // for people, with secrets removed
}

// FaultKind sorts faults by what an actor can do about them.
type FaultKind string

// The kinds of fault.
const (
	// Unreachable: no answer, a broken connection, a 5xx, or another passing trouble.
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

// Passing reports whether the fault is one that ends by itself.
func (f Fault) Passing() bool {
	return f.Kind == Unreachable || f.Kind == NodeTrouble || f.Kind == Busy
}

// Failure lets a struct that embeds a Fault be a Result.
func (f Fault) Failure() Fault { return f }

// Done is the result of every effect whose documentation names no other.
type Done struct {
	message
	Fault
}

// Progress is news of an effect that is still running. Any number may come
// before its result.
type Progress struct {
	message
	Text string
}

// Cancel says that nobody waits for an effect's result any more. The world
// aborts the effect if it can, and may leave the result out. Its lane moves on
// only once it has really ended.
type Cancel struct {
	notice
	Request uint64
}

// Record is one entry of the durable store. A nil Value deletes it.
type Record struct {
	Key   string
	Value []byte
}

// Commit writes records to the durable store, all or none.
type Commit struct {
	effect
	Records []Record
}

// Boot is the first input of every agent process.
type Boot struct {
	message
	Node    Node
	Seed    uint64   // of the actors' random source
	Records []Record // all that the store holds, sorted by key
}
