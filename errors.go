package troupe

import (
	"errors"
	"fmt"

	"github.com/troupe/troupe/internal/engine/backend"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
)

// The kinds of error, for errors.Is. After a command fails in any other way, as
// when its context ends or the disk is full, it may still take effect.
var (
	// ErrNotFound says that there is no such job, allocation, task, version or variable.
	ErrNotFound = errors.New("not found")
	// ErrConflict says that the current state does not allow the call.
	ErrConflict = backend.ErrConflict
	// ErrNotInPlace is the ErrConflict of a [Node.Place] that needs a new allocation,
	// because of the kind of change or because the old one has been stopped.
	ErrNotInPlace = fmt.Errorf("%w: it needs a new allocation", ErrConflict)
	// ErrOutdated is the ErrConflict of a placement or a stop whose generation has been overtaken, which
	// has changed nothing, and of a subscription that resumes in another epoch.
	ErrOutdated = fmt.Errorf("%w: it is outdated", ErrConflict)
	// ErrInvalid says that an argument is wrong, or that the node's Config forbids
	// it. For a job, errors.As finds the [jobspec.Problems].
	ErrInvalid = backend.ErrInvalid
	// ErrStateLost says that [Open] found the state file damaged, or missing or older than
	// the allocations, and has changed nothing. See [Config.StartAfresh].
	ErrStateLost = backend.ErrStateLost
	// ErrWrongMode is the ErrConflict of [Open] for a joined node's data directory without
	// [Config.Cluster], or for one with a lone node's jobs with it. It has changed nothing.
	ErrWrongMode = backend.ErrWrongMode
	// ErrClosed says that the node is closed, or is closing and takes no more work.
	ErrClosed = command.ErrClosed
)

// errorf formats an error of a kind. The kind's own text is not part of the message.
func errorf(kind error, format string, args ...any) error {
	return backend.WithKind(kind, fmt.Errorf(format, args...))
}

// replyError returns the error for a command that the actors refused, or nil.
func replyError(reply command.Reply) error {
	switch cause := errors.New(reply.Fault.Text); {
	case reply.Fault.OK():
		return nil
	case reply.ShuttingDown:
		return ErrClosed
	case reply.Outdated:
		return backend.WithKind(ErrOutdated, cause)
	case reply.NotInPlace:
		return backend.WithKind(ErrNotInPlace, cause)
	case reply.Fault.Kind == effect.Denied:
		return denied("%v", cause)
	case reply.Fault.Kind == effect.NotFound:
		return backend.WithKind(ErrNotFound, cause)
	case reply.Fault.Kind == effect.Busy:
		return backend.WithKind(ErrConflict, cause)
	case reply.Fault.Kind == effect.Fatal:
		return backend.WithKind(ErrInvalid, cause)
	default:
		return cause
	}
}
