package agent

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// TempDir makes a data directory for one run. remove is for after the node has closed.
func TempDir() (dir string, remove func() error, err error) {
	if dir, err = os.MkdirTemp("", "troupe-"); err == nil {
		// Tasks of other users must be able to reach their own directories.
		err = os.Chmod(dir, 0o711)
	}
	if err != nil {
		return "", nil, fmt.Errorf("cannot make a temporary data directory: %w; name one with --data-dir", err)
	}
	return dir, func() error { return removeTree(dir) }, nil
}

// removeTree also removes the folders that a task has made read-only.
func removeTree(dir string) error {
	if os.RemoveAll(dir) == nil {
		return nil
	}
	if root, err := os.OpenRoot(dir); err == nil {
		defer root.Close()
		_ = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, _ error) error {
			if entry != nil && entry.IsDir() {
				_ = root.Chmod(filepath.FromSlash(name), 0o700)
			}
			return nil
		})
	}
	if err := os.RemoveAll(dir); err != nil {
		return fmt.Errorf("cannot remove the temporary data directory: %w", err)
	}
	return nil
}
