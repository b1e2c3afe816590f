package docker

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// selfExe is this process's program, even when no path leads to it any more.
const selfExe = "/proc/self/exe"

// programPath returns a file of this program for the engine to mount: its own path, while that
// still leads to it. An upgrade may delete or replace the file, and a deleted one cannot be
// mounted, so then it returns a copy.
func (d *Driver) programPath() (string, error) {
	d.helperMu.Lock()
	defer d.helperMu.Unlock()
	copyPath := filepath.Join(d.config.StateDir, "holder")
	if d.programCopied {
		return copyPath, nil
	}
	_ = os.Remove(copyPath) // an earlier agent's; if it stays and is in the way, the copy fails
	if own, err := os.Executable(); err == nil && sameFile(own, selfExe) {
		return own, nil
	}
	if err := copyProgram(copyPath); err != nil {
		return "", fmt.Errorf("the agent's program has been deleted or replaced, and cannot be copied: %w; restart the agent", err)
	}
	d.programCopied = true
	return copyPath, nil
}

func sameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

func copyProgram(path string) error {
	from, err := os.Open(selfExe)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o700)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	return errors.Join(err, to.Close())
}
