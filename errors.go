package troupe

import (
	"errors"
	"fmt"

	"github.com/troupe/troupe/internal/live"
	"github.com/troupe/troupe/internal/view"
	"github.com/troupe/troupe/messages"
)

// The kinds of error, for errors.Is. After a command fails in any other way, as
// when its context ends or the disk is full, it may still take effect.
var (
	// ErrNotFound says that there is no such job, allocation, task, version or variable.
	ErrNotFound = errors.New("not found")
	// ErrConflict says that the present state does not allow the call.
	ErrConflict = errors.New("conflict")
	// ErrNotInPlace is the ErrConflict of a [Node.Place] that needs a new allocation,
	// because of the kind of change or because the old one has been stopped.
	ErrNotInPlace = fmt.Errorf("%w: it needs a new allocation", ErrConflict)
	// ErrInvalid says that an argument is wrong, or that the node's Config forbids
	// it. For a job, errors.As finds the [jobspec.Problems].
	ErrInvalid = errors.New("invalid")
	// ErrClosed says that the node is closed, or is closing and takes no more work.
	ErrClosed = errors.New("the node is closed")
)

// sorted is an error of one of the kinds, with a text of its own.
type sorted struct{ kind, cause error }

func (s sorted) Error() string   { return s.cause.Error() }
func (s sorted) Unwrap() []error { return []error{s.kind, s.cause} }

func notFound(format string, args ...any) error {
	return sorted{ErrNotFound, fmt.Errorf(format, args...)}
}

func conflict(format string, args ...any) error {
	return sorted{ErrConflict, fmt.Errorf(format, args...)}
}

func invalid(format string, args ...any) error {
	return sorted{ErrInvalid, fmt.Errorf(format, args...)}
}

func replyError(reply messages.Reply) error {
	if reply.NotInPlace {
		return sorted{ErrNotInPlace, errors.New(reply.Fault.Text)}
	}
	return faultError(reply.Fault)
}

func faultError(fault messages.Fault) error {
	switch fault.Kind {
	case "":
		return nil
	case messages.NotFound:
		return notFound("%s", fault.Text)
	case messages.Busy:
		return conflict("%s", fault.Text)
	case messages.Fatal:
		return invalid("%s", fault.Text)
	default:
		return errors.New(fault.Text)
	}
}

// closedError gives the parts' ways of being closed one name.
func closedError(err error) error {
	if errors.Is(err, live.ErrStopped) || errors.Is(err, view.ErrClosed) {
		return ErrClosed
	}
	return err
}
