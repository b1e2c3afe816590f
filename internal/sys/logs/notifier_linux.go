package logs

import (
	"encoding/binary"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

type notifier struct {
	fd   int
	file *os.File
}

// newNotifier returns nil if no inotify instance is available.
func newNotifier(wake func(watch int, name string)) *notifier {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil
	}
	n := &notifier{fd, os.NewFile(uintptr(fd), "inotify")}
	go func() {
		buf := make([]byte, 16<<10)
		for {
			size, err := n.file.Read(buf)
			if err != nil {
				return
			}
			for events := buf[:size]; len(events) >= unix.SizeofInotifyEvent; {
				end := unix.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(events[12:]))
				wake(int(int32(binary.NativeEndian.Uint32(events))), unix.ByteSliceToString(events[unix.SizeofInotifyEvent:end]))
				events = events[end:]
			}
		}
	}()
	return n
}

// add returns the directory's watch, or a negative number.
func (n *notifier) add(dir *os.Root) int {
	f, err := dir.Open(".")
	if err != nil {
		return -1
	}
	defer f.Close()
	watch, err := unix.InotifyAddWatch(n.fd, fmt.Sprint("/proc/self/fd/", f.Fd()), unix.IN_MODIFY|unix.IN_CREATE|unix.IN_DELETE|unix.IN_MOVE|unix.IN_MOVE_SELF)
	if err != nil {
		return -1
	}
	return watch
}

func (n *notifier) remove(watch int) { _, _ = unix.InotifyRmWatch(n.fd, uint32(watch)) }

func (n *notifier) close() { n.file.Close() }
