package host

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/world/bridge"
)

// reserve tells other nodes that a port is claimed. An abstract socket's name is
// scoped to the network namespace, as ports are, and it ends with its process.
func reserve(port int) (io.Closer, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.Bind(fd, &unix.SockaddrUnix{Name: "@troupe-port-" + strconv.Itoa(port)}); err != nil {
		unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), "port claim"), nil
}

// makeLoopbackNetns makes path a network namespace with only loopback, unless it is one.
func makeLoopbackNetns(path string) error {
	var stat unix.Statfs_t
	if unix.Statfs(path, &stat) == nil && stat.Type == unix.NSFS_MAGIC {
		return nil
	}
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, nil, 0o600)); err != nil {
		return err
	}
	const current = "/proc/thread-self/ns/net"
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		home, err := os.Open(current)
		if err == nil {
			defer home.Close()
			err = unix.Unshare(unix.CLONE_NEWNET)
		}
		if err != nil {
			runtime.UnlockOSThread()
			result <- fmt.Errorf("make a network namespace: %w", err)
			return
		}
		bridge.AllowLowPortsAndPing()
		if err = raiseLoopback(); err == nil {
			err = unix.Mount(current, path, "", unix.MS_BIND, "")
		}
		if unix.Setns(int(home.Fd()), unix.CLONE_NEWNET) == nil { // Otherwise the thread ends here.
			runtime.UnlockOSThread()
		}
		result <- err
	}()
	return <-result
}

func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request)
}

func removeNetns(path string) error {
	_ = unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) // If it stays, Remove says so.
	return unlessMissing(os.Remove(path))
}
