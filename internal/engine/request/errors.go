// Package request turns a caller's arguments into commands and answers, or refuses
// them. A live node and a simulated one both use it, and so refuse the same calls
// in the same words.
package request

import (
	"errors"
	"fmt"

	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
)

// The kinds of error, which the root package exports and describes.
var (
	ErrNotFound   = errors.New("not found")
	ErrConflict   = errors.New("conflict")
	ErrNotInPlace = fmt.Errorf("%w: it needs a new allocation", ErrConflict)
	ErrInvalid    = errors.New("invalid")
	ErrClosed     = errors.New("the node is closed")
)

type sorted struct{ kind, cause error }

func (s sorted) Error() string   { return s.cause.Error() }
func (s sorted) Unwrap() []error { return []error{s.kind, s.cause} }

// Sorted is an error of a kind, with the text of its cause.
func Sorted(kind, cause error) error { return sorted{kind, cause} }

// NotFound makes an [ErrNotFound].
func NotFound(format string, args ...any) error {
	return sorted{ErrNotFound, fmt.Errorf(format, args...)}
}

// Conflict makes an [ErrConflict].
func Conflict(format string, args ...any) error {
	return sorted{ErrConflict, fmt.Errorf(format, args...)}
}

// Invalid makes an [ErrInvalid].
func Invalid(format string, args ...any) error {
	return sorted{ErrInvalid, fmt.Errorf(format, args...)}
}

// Refusal is the error of a reply, or nil.
func Refusal(reply command.Reply) error {
	if reply.Fault.OK() {
		return nil
	}
	switch cause := errors.New(reply.Fault.Text); {
	case reply.ShuttingDown:
		return ErrClosed
	case reply.NotInPlace:
		return sorted{ErrNotInPlace, cause}
	case reply.Fault.Kind == effect.NotFound:
		return sorted{ErrNotFound, cause}
	case reply.Fault.Kind == effect.Busy:
		return sorted{ErrConflict, cause}
	case reply.Fault.Kind == effect.Fatal:
		return sorted{ErrInvalid, cause}
	default:
		return cause
	}
}
