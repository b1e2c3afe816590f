package logs

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/world/keeper/proctab"
	"github.com/troupe/troupe/messages"
)

const (
	chunk = 64 << 10
	// linger is how long a file stays open. So one that is moved away is soon left.
	linger = 2 * time.Second
	// patience is how long a task that fills its pipe may have to wait for a descriptor.
	patience = time.Second
)

var buffers = sync.Pool{New: func() any { return new([chunk]byte) }}

// moving is shared by all drains, as the descriptors are.
var moving = make(proctab.FileSemaphore, 2)

// Drain moves what arrives in a pipe to a log. Each has a goroutine of its own, so
// a flood delays no other. A quiet one holds no buffer, thread, timer or file.
// Output that cannot be written is dropped, so that the task never blocks, and
// the log says so once it can.
type Drain struct {
	pipe *os.File
	raw  syscall.RawConn

	mu      sync.Mutex
	starved time.Time // since when there has been no descriptor for the file, if so
	rotor   rotor
	closed  bool
	lost    int
	cause   error
}

// NewDrain takes over pipe, which must be open for writing too.
func NewDrain(pipe *os.File, log Log, limits messages.Logs) *Drain {
	d := &Drain{pipe: pipe, rotor: rotor{log: log}}
	d.raw, _ = pipe.SyscallConn() // It fails only for a nil file.
	d.SetLimits(limits)
	_, _ = d.rotor.room() // An empty log exists too. A failure shows with the first output.
	d.rotor.close()
	go d.run()
	return d
}

// SetLimits applies from now on.
func (d *Drain) SetLimits(limits messages.Logs) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.rotor.maxFiles, d.rotor.maxSize = max(limits.MaxFiles, 1), int64(max(limits.MaxFileSizeMB, 1))<<20
}

func (d *Drain) run() {
	for {
		var stuck bool
		err := d.raw.Read(func(fd uintptr) bool {
			var n int
			n, stuck = d.move(int(fd))
			return n > 0 || stuck
		})
		switch {
		case stuck:
			time.Sleep(patience / 20)
		case errors.Is(err, os.ErrDeadlineExceeded):
			d.mu.Lock()
			_ = d.pipe.SetReadDeadline(time.Time{})
			d.rotor.close()
			d.mu.Unlock()
		case err != nil:
			return
		}
	}
}

func pending(pipe int) int {
	n, _ := unix.IoctlGetInt(pipe, unix.TIOCINQ)
	return n
}

// move takes one chunk from the pipe, and returns its size. Stuck says that it has
// left the chunk there for now, for want of a descriptor.
func (d *Drain) move(pipe int) (size int, stuck bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed || pending(pipe) == 0 {
		return 0, false
	}
	defer moving.Take()()
	if d.rotor.file == nil {
		_ = d.pipe.SetReadDeadline(time.Now().Add(linger))
	}
	if _, err := d.rotor.room(); !errors.Is(err, unix.EMFILE) && !errors.Is(err, unix.ENFILE) {
		d.starved = time.Time{}
	} else if d.mayWait(pipe) {
		return 0, true
	}
	size = d.copy(pipe)
	if d.rotor.file != nil && !mayKeep(d.rotor.file) {
		d.rotor.close()
	}
	return size, false
}

// mayWait reports whether output can stay in the pipe without holding up its task for long.
func (d *Drain) mayWait(pipe int) bool {
	if d.starved.IsZero() {
		d.starved = time.Now()
	}
	capacity, _ := unix.FcntlInt(uintptr(pipe), unix.F_GETPIPE_SZ, 0)
	return pending(pipe) < capacity/4 || time.Since(d.starved) < patience
}

func (d *Drain) copy(pipe int) int {
	if d.lost > 0 {
		if _, err := d.rotor.write(fmt.Appendf(nil, "\n[troupe: %d bytes of output were lost: %v]\n", d.lost, d.cause)); err == nil {
			d.lost = 0
		}
	}
	// Spliced bytes are either in the pipe or in the file, whenever this process is
	// killed. Only the end of a file has to be read, to find a line's end.
	if room, err := d.rotor.room(); err == nil && room > lineRoom {
		n, _ := unix.Splice(pipe, nil, int(d.rotor.file.Fd()), nil, int(min(room-lineRoom, chunk)), unix.SPLICE_F_NONBLOCK)
		if n > 0 {
			return int(n)
		}
	}
	buf := buffers.Get().(*[chunk]byte)
	defer buffers.Put(buf)
	n, _ := unix.Read(pipe, buf[:])
	if n <= 0 {
		return 0
	}
	if written, err := d.rotor.write(buf[:n]); err != nil {
		d.lost, d.cause = d.lost+n-written, err
		d.rotor.close()
	}
	return n
}

// Flush returns once what was in the pipe at the call is in the log, or with false if
// that has to wait for a descriptor.
func (d *Drain) Flush() (complete bool) {
	complete = true
	_ = d.raw.Control(func(fd uintptr) {
		left := pending(int(fd))
		for { // at least once, to wait for a chunk that is on its way
			n, stuck := d.move(int(fd))
			if left -= n; n == 0 || left <= 0 {
				complete = !stuck
				return
			}
		}
	})
	return complete
}

// Close flushes, and closes the pipe.
func (d *Drain) Close() {
	d.Flush()
	d.mu.Lock()
	d.closed = true
	d.rotor.close()
	d.mu.Unlock()
	d.pipe.Close()
}
