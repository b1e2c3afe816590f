package backend

import (
	"errors"
	"fmt"
)

// The kinds of error that a backend returns. The root package exports and documents them.
var (
	ErrConflict  = errors.New("conflict")
	ErrInvalid   = errors.New("invalid")
	ErrWrongMode = fmt.Errorf("%w: the data directory is of the other mode", ErrConflict)
	ErrStateLost = errors.New("the node's state is lost")
)

// WithKind returns an error with the text of cause, in which errors.Is also finds kind.
func WithKind(kind, cause error) error { return kindError{kind, cause} }

type kindError struct{ kind, cause error }

func (e kindError) Error() string   { return e.cause.Error() }
func (e kindError) Unwrap() []error { return []error{e.kind, e.cause} }
