package sandbox

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// OpenTerminal opens both ends of a new terminal, which only the sandbox of an init process has a name for.
func OpenTerminal(init int) (master, tty *os.File, err error) {
	root, err := os.OpenRoot(fmt.Sprintf("/proc/%d/root", init))
	if err != nil {
		return nil, nil, err
	}
	defer root.Close()
	if master, err = root.OpenFile("dev/pts/ptmx", os.O_RDWR|unix.O_NOCTTY, 0); err != nil {
		return nil, nil, err
	}
	if err = unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0); err == nil {
		fd, _, errno := unix.Syscall(unix.SYS_IOCTL, master.Fd(), unix.TIOCGPTPEER, unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC)
		if errno == 0 {
			return master, os.NewFile(fd, "terminal"), nil
		}
		err = errno
	}
	master.Close()
	return nil, nil, err
}
