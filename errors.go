package troupe

import (
	"errors"

	"github.com/troupe/troupe/internal/engine/request"
	"github.com/troupe/troupe/internal/engine/view"
	"github.com/troupe/troupe/internal/world"
)

// The kinds of error, for errors.Is. After a command fails in any other way, as
// when its context ends or the disk is full, it may still take effect.
var (
	// ErrNotFound says that there is no such job, allocation, task, version or variable.
	ErrNotFound = request.ErrNotFound
	// ErrConflict says that the present state does not allow the call.
	ErrConflict = request.ErrConflict
	// ErrNotInPlace is the ErrConflict of a [Node.Place] that needs a new allocation,
	// because of the kind of change or because the old one has been stopped.
	ErrNotInPlace = request.ErrNotInPlace
	// ErrInvalid says that an argument is wrong, or that the node's Config forbids
	// it. For a job, errors.As finds the [jobspec.Problems].
	ErrInvalid = request.ErrInvalid
	// ErrStateLost says that [Open] found the state file damaged, or missing or older than
	// the allocations, and has changed nothing. See [Config.StartAfresh].
	ErrStateLost = errors.New("the node's state is lost")
	// ErrClosed says that the node is closed, or is closing and takes no more work.
	ErrClosed = request.ErrClosed
)

// closedError gives the parts' ways of being closed one name.
func closedError(err error) error {
	if errors.Is(err, world.ErrStopped) || errors.Is(err, view.ErrClosed) {
		return ErrClosed
	}
	return err
}
