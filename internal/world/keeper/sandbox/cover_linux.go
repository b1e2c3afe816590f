package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// makeCoveredMountPoint makes a mount point whose nearest parent is read-only, and so
// the host's. It covers that parent with a tmpfs that shows the same entries.
func makeCoveredMountPoint(m detached) error {
	parent := filepath.Dir(m.destination)
	for ; parent != "/"; parent = filepath.Dir(parent) {
		if _, err := os.Stat(parent); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	if parent == "/" { // the task's directory, on a disk that is read-only
		return unix.EROFS
	}
	dir, err := os.OpenFile(parent, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	entries, err := dir.ReadDir(0)
	if err != nil {
		return err
	}
	original := int(dir.Fd()) // It still refers to the directory under the tmpfs.
	var stat unix.Stat_t
	if err := unix.Fstat(original, &stat); err != nil {
		return err
	}
	var p mountPlan
	p.newFS("tmpfs", parent, defaultAttrs, "mode", strconv.FormatUint(uint64(stat.Mode&^unix.S_IFMT), 8), "uid", fmt.Sprint(stat.Uid), "gid", fmt.Sprint(stat.Gid))
	if p.err != nil {
		return p.err
	}
	cover := p.pending[0].fd
	defer unix.Close(cover)
	if err := unix.MoveMount(cover, "", original, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH); err != nil {
		return fmt.Errorf("cover %s: %w", parent, err)
	}
	for _, entry := range entries {
		// The host may have deleted it meanwhile.
		if err := copyEntry(original, cover, entry); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("keep %s in view: %w", filepath.Join(parent, entry.Name()), err)
		}
	}
	if err := makeMountPoint(m); err != nil {
		return err
	}
	return unix.MountSetattr(cover, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: readOnly})
}

// copyEntry puts an entry of the original directory in the tmpfs that covers it. A clone keeps the
// flags of each mount in it, so the host's files stay read-only and volumes as they were.
func copyEntry(original, cover int, entry fs.DirEntry) error {
	name := entry.Name()
	if entry.Type() == fs.ModeSymlink {
		target := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(original, name, target)
		if err != nil {
			return err
		}
		return unix.Symlinkat(string(target[:n]), cover, name)
	}
	clone, err := unix.OpenTree(original, name, unix.OPEN_TREE_CLONE|unix.AT_RECURSIVE|unix.AT_SYMLINK_NOFOLLOW)
	if err != nil {
		return err
	}
	defer unix.Close(clone)
	if entry.IsDir() {
		err = unix.Mkdirat(cover, name, 0o755)
	} else {
		err = unix.Mknodat(cover, name, unix.S_IFREG|0o644, 0)
	}
	if err != nil {
		return err
	}
	return unix.MoveMount(clone, "", cover, name, unix.MOVE_MOUNT_F_EMPTY_PATH)
}
