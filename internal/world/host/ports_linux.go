package host

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// reserve tells other nodes that a port is claimed. An abstract socket's name is
// scoped to the network namespace, as ports are, and it ends with its process.
func reserve(port int) (*os.File, error) {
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
