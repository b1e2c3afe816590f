package keeper

import (
	"errors"
	"os"
	"path/filepath"
)

// DirName is the keeper's directory in a node's data directory.
const DirName = "keeper"

// Idle reports whether the keeper that owns dir is known to hold no task, of any
// driver. It asks no process.
func Idle(dir string) bool {
	held, err := os.ReadDir(filepath.Join(dir, heldName))
	return len(held) == 0 && (err == nil || errors.Is(err, os.ErrNotExist))
}
