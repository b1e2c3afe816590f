package sock

import (
	"errors"
	"io/fs"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

func fdPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// aliasPath returns a short path to the same file, valid until release is called.
func aliasPath(path string) (alias string, release func(), err error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", nil, err
	}
	return fdPath(fd), func() { unix.Close(fd) }, nil
}

// aliasDir is aliasPath for an open directory.
func aliasDir(dir *os.File) (alias string, release func(), err error) {
	return fdPath(int(dir.Fd())), func() {}, nil
}

// keepPrivate makes bind create the file with mode 0600, whatever the umask.
func keepPrivate(_, _ string, conn syscall.RawConn) error {
	var err error
	if controlErr := conn.Control(func(fd uintptr) { err = unix.Fchmod(int(fd), 0o600) }); controlErr != nil {
		return controlErr
	}
	return err
}

// chmodSocket opens the file before checking it, so that a file swapped in since the
// bind cannot get the mode instead.
func chmodSocket(dirFD int, name string, mode fs.FileMode) (inode uint64, err error) {
	fd, err := unix.Openat(dirFD, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return 0, err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFSOCK || stat.Nlink != 1 {
		return 0, errors.New("another file took the place of the new socket")
	}
	return stat.Ino, unix.Chmod(fdPath(fd), uint32(mode.Perm()))
}
