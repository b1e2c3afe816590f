package artifact

import (
	"io/fs"
	"os"
	"path/filepath"
)

// undoUmask gives the files of a download or a clone the modes that the umask 022 would have.
// They have none of their own, and a task's user, as in a container, may not be their owner.
func undoUmask(staged string) error {
	return filepath.WalkDir(staged, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		owner := info.Mode() & 0o700
		return os.Chmod(path, owner|owner&0o500>>3|owner&0o500>>6)
	})
}
