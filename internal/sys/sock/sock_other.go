//go:build !linux

package sock

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// aliasPath returns a short path to the same file, valid until release is called.
// Without /proc, that is a symbolic link in a private directory.
func aliasPath(path string) (alias string, release func(), err error) {
	if path, err = filepath.Abs(path); err != nil {
		return "", nil, err
	}
	dir, err := os.MkdirTemp("/tmp", "troupe")
	if err != nil {
		return "", nil, err
	}
	alias, release = filepath.Join(dir, "s"), func() { _ = os.RemoveAll(dir) }
	if err := os.Symlink(path, alias); err != nil {
		release()
		return "", nil, err
	}
	return alias, release, nil
}

// aliasDir is aliasPath for an open directory. If the directory's path now leads
// elsewhere, chmodSocket finds no socket and the listen fails.
func aliasDir(dir *os.File) (alias string, release func(), err error) {
	return aliasPath(dir.Name())
}

// keepPrivate can do nothing here: a socket has no mode before it is bound.
func keepPrivate(_, _ string, _ syscall.RawConn) error { return nil }

func chmodSocket(dirFD int, name string, mode fs.FileMode) (inode uint64, err error) {
	var stat unix.Stat_t
	if err := unix.Fstatat(dirFD, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return 0, err
	}
	return stat.Ino, unix.Fchmodat(dirFD, name, uint32(mode.Perm()), unix.AT_SYMLINK_NOFOLLOW)
}
