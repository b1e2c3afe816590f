// Package sock listens on and dials unix sockets whose paths may be longer than
// the hundred or so bytes that fit in a socket address.
package sock

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Listener is a listening socket and its file.
type Listener struct {
	*net.UnixListener

	addr   *net.UnixAddr
	dir    *os.File
	name   string
	inode  uint64
	remove sync.Once
}

// Listen makes a socket at path that only its owner can use. It replaces a socket that
// nobody listens on. It refuses a live one, with [syscall.EADDRINUSE], and any
// other kind of file. Callers that may race for one path need a lock of their own.
func Listen(path string) (*Listener, error) {
	if err := checkUnused(path); err != nil {
		return nil, opError("listen", path, err)
	}
	root, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return nil, opError("listen", path, err)
	}
	defer root.Close()
	return ListenIn(root, filepath.Base(path), 0o600)
}

// ListenIn makes a socket with the given mode at name, in a tree that others
// can write to. It never leaves root. Whatever file has that name is replaced,
// and a symbolic link there is not followed.
func ListenIn(root *os.Root, name string, mode fs.FileMode) (*Listener, error) {
	path := filepath.Join(root.Name(), name)
	if !filepath.IsLocal(name) || filepath.Clean(name) == "." {
		return nil, opError("listen", path, errors.New("the name is not inside "+root.Name()))
	}
	dir, err := root.OpenFile(filepath.Dir(name), os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, opError("listen", path, err)
	}
	l := &Listener{addr: &net.UnixAddr{Net: "unix", Name: path}, dir: dir, name: filepath.Base(path)}
	if err := l.bind(mode); err != nil {
		dir.Close()
		return nil, opError("listen", path, err)
	}
	return l, nil
}

// Dial connects to the socket at path.
func Dial(ctx context.Context, path string) (net.Conn, error) {
	short := path
	if len(path) > maxPath || filepath.IsLocal(path) { // A relative path that starts with @ would name an abstract socket.
		alias, release, err := aliasPath(path)
		if err != nil {
			return nil, opError("dial", path, err)
		}
		defer release()
		short = alias
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", short)
	if err != nil {
		return nil, opError("dial", path, err)
	}
	return conn, nil
}

// maxPath is what fits in a socket address on both Linux and macOS.
const maxPath = 103

// Addr returns the socket's whole path.
func (l *Listener) Addr() net.Addr { return l.addr }

// Close stops listening and removes the file, unless another socket has replaced it.
func (l *Listener) Close() error {
	l.remove.Do(func() {
		defer l.dir.Close()
		var now unix.Stat_t
		if unix.Fstatat(int(l.dir.Fd()), l.name, &now, unix.AT_SYMLINK_NOFOLLOW) == nil && now.Ino == l.inode {
			_ = unix.Unlinkat(int(l.dir.Fd()), l.name, 0) // A file that stays is merely stale.
		}
	})
	return l.UnixListener.Close()
}

func checkUnused(path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return errors.New("a file that is not a socket is in the way")
	}
	conn, err := Dial(context.Background(), path)
	switch {
	case err == nil:
		conn.Close()
		return syscall.EADDRINUSE
	case errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, fs.ErrNotExist):
		return nil
	default:
		return err
	}
}

// bind uses a short name and then renames it. So the real name may have any
// length, and the socket appears there already listening and with its mode.
func (l *Listener) bind(mode fs.FileMode) error {
	alias, release, err := aliasDir(l.dir)
	if err != nil {
		return err
	}
	defer release()
	dirFD, temp := int(l.dir.Fd()), "."+rand.Text()
	config := net.ListenConfig{Control: keepPrivate}
	listener, err := config.Listen(context.Background(), "unix", alias+"/"+temp)
	if err != nil {
		return err
	}
	l.UnixListener = listener.(*net.UnixListener)
	l.SetUnlinkOnClose(false)

	if l.inode, err = chmodSocket(dirFD, temp, mode); err == nil {
		err = unix.Renameat(dirFD, temp, dirFD, l.name)
	}
	if err != nil {
		_ = unix.Unlinkat(dirFD, temp, 0)
		listener.Close()
	}
	return err
}

// opError wraps err so that it names the real path, not an alias.
func opError(op, path string, err error) error {
	if inner, ok := errors.AsType[*net.OpError](err); ok {
		err = inner.Err
	}
	return &net.OpError{Op: op, Net: "unix", Addr: &net.UnixAddr{Net: "unix", Name: path}, Err: err}
}
