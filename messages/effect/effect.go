// Package effect defines what actors ask of the world, and the results that come back.
//
// An effect is one attempt. The world never retries: the actor that gets the
// result decides whether and when. docs/contributing.md lists the steps to add an effect.
package effect

import (
	"slices"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/internal/mark"
)

// Output is anything that leaves the loop: an Effect or a Notice.
type Output = mark.Output

// Notice tells the world something, and gets no answer.
type Notice = mark.Notice

// Effect asks the world for one attempt at something, and gets exactly one
// Result unless it is cancelled. Every effect may be repeated without harm.
//
// An effect's struct embeds returns[R], which names its result and supplies all but Route.
type Effect interface {
	Output
	// Route says how the world schedules the effect.
	Route() Route
	// Fail returns the effect's type of result, with only a fault in it.
	Fail(Fault) Result
	// Redact returns one of the effect's results with each of its texts for people passed through redact.
	Redact(result Result, redact func(string) string) Result
}

// Result answers an Effect. Its struct embeds a Fault.
type Result interface {
	mark.Message
	// Failure is the zero Fault if the effect succeeded.
	Failure() Fault
}

// Route is how the world schedules an effect. Effects give every field, in order,
// so that a new field makes the compiler ask each of them.
type Route struct {
	// Lane names the resource that the effect works on. The world runs the
	// effects of a lane one at a time, in order.
	Lane string
	// Pool limits how many effects of its sort run at once.
	Pool Pool
	// SecretsOf is the task whose environment the result's texts may quote, as drivers and
	// Consul do in their errors. The world removes that task's secrets from them.
	SecretsOf messages.TaskRef
}

// unordered is the Lane of an effect that waits for no other.
const unordered = ""

// noTask is the SecretsOf of an effect that sees no task's environment.
var noTask messages.TaskRef

// Pool is a set of effects that share a limit. The pools are separate so that
// stalled work of one sort holds up no other.
type Pool int

// The pools.
const (
	// Unlimited is for signals and kills, and for all that waits on a server or for a task's end.
	Unlimited Pool = iota
	PreparePool
	DryRunPool
	StartPool
	DownloadPool
	CleanUpPool
	ScriptPool
	ProbePool
)

// All returns one value of every effect, for codecs and for the tests that cover them all.
func All() []Effect {
	return slices.Concat([]Effect{Commit{}}, hostEffects, taskEffects, consulEffects, templateEffects, vaultEffects, identityEffects, clusterEffects)
}

type (
	message = mark.IsMessage
	notice  = mark.IsNotice
)

// returns makes an Effect whose result is an R.
type returns[R Result] struct{ mark.IsOutput }

func (returns[R]) Fail(f Fault) Result {
	var result R
	*edit(&result).fault() = f
	return result
}

func (returns[R]) Redact(result Result, redact func(string) string) Result {
	r := result.(R)
	for _, text := range edit(&r).texts() {
		if *text != "" {
			*text = redact(*text)
		}
	}
	return r
}

// editable is a pointer to a result. The embedded Fault supplies both methods, and
// a result with more texts for people than the fault's overrides the second.
type editable interface {
	fault() *Fault
	texts() []*string
}

func edit[R Result](result *R) editable { return any(result).(editable) }

// Done is the result of an effect that has nothing to report but a fault.
type Done struct {
	message
	Fault
}

// Progress is news of an effect that is still running. Any number may come
// before its result.
type Progress struct {
	mark.IsMessage
	Text string `json:",omitempty"`
	OOM  OOM    `json:",omitzero"` // of a WaitTask
}

// OOM counts the processes of a run that the kernel has killed for lack of memory.
type OOM struct {
	Kills   int
	LimitMB int `json:",omitempty"` // 0 if the run has no limit of its own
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
	returns[Done]
	Records []Record
}

func (Commit) Route() Route { return Route{unordered, Unlimited, noTask} }
