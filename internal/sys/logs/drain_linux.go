package logs

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/sys/proctab"
	"github.com/troupe/troupe/messages"
)

const (
	chunkSize = 64 << 10
	// reopenAfter is how long a file stays open, so that writes to one that was moved away soon stop.
	reopenAfter = 2 * time.Second
	// maxBlock is how long a task that fills its pipe may be blocked while the process is out of descriptors.
	maxBlock = time.Second
)

var buffers = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// drainFDs limits the descriptors that all drains together have open for a moment.
var drainFDs = make(proctab.FileSemaphore, 2)

// Drain copies what arrives in a pipe to a log. Each has its own goroutine, so a
// noisy task delays no other. An idle one holds no buffer, thread, timer or file.
// Output that cannot be written is dropped, so that the task never blocks, and the
// loss is noted in the log once writing works again.
type Drain struct {
	pipe *os.File
	raw  syscall.RawConn

	mu            sync.Mutex
	outOfFDsSince time.Time // when opening the file began to fail for lack of descriptors; zero if it works
	rotator       rotator
	indexer       indexer
	closed        bool
	lost          int
	cause         error
}

// NewDrain takes ownership of pipe, which must be open for writing too. Its output is that of the run with this number, if that is not 0.
func NewDrain(pipe *os.File, log Log, limits messages.Logs, run int) *Drain {
	d := &Drain{pipe: pipe, rotator: rotator{log: log}, indexer: indexer{run: run}}
	d.raw, _ = pipe.SyscallConn() // It fails only for a nil file.
	d.SetLimits(limits)
	_, _ = d.rotator.room() // Creates the file of an empty log. An error recurs with the first output.
	d.rotator.close()
	go d.run()
	return d
}

// SetLimits changes the rotation limits for later output.
func (d *Drain) SetLimits(limits messages.Logs) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.rotator.maxFiles, d.rotator.maxSize = max(limits.MaxFiles, 1), int64(max(limits.MaxFileSizeMB, 1))<<20
}

// SetRun says which run the output is from that is not in the pipe yet.
func (d *Drain) SetRun(run int) {
	d.Flush()
	d.mu.Lock()
	defer d.mu.Unlock()
	if run != d.indexer.run {
		d.indexer = indexer{run: run}
	}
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
			time.Sleep(maxBlock / 20)
		case errors.Is(err, os.ErrDeadlineExceeded):
			d.mu.Lock()
			_ = d.pipe.SetReadDeadline(time.Time{})
			d.rotator.close()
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

// move copies one chunk from the pipe, and returns its size. Stuck is set if the chunk
// was left in the pipe because the process is out of descriptors.
func (d *Drain) move(pipe int) (size int, stuck bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed || pending(pipe) == 0 {
		return 0, false
	}
	defer drainFDs.Acquire()()
	if d.rotator.file == nil {
		_ = d.pipe.SetReadDeadline(time.Now().Add(reopenAfter))
	}
	room, err := d.rotator.room()
	if err == nil {
		d.indexer.note(&d.rotator, d.rotator.maxSize-room)
	}
	if !errors.Is(err, unix.EMFILE) && !errors.Is(err, unix.ENFILE) {
		d.outOfFDsSince = time.Time{}
	} else if d.mayWait(pipe) {
		return 0, true
	}
	size = d.copy(pipe)
	if d.rotator.file != nil && !canKeepOpen(d.rotator.file) {
		d.rotator.close()
	}
	return size, false
}

// mayWait reports whether output can stay in the pipe without holding up its task for long.
func (d *Drain) mayWait(pipe int) bool {
	if d.outOfFDsSince.IsZero() {
		d.outOfFDsSince = time.Now()
	}
	capacity, _ := unix.FcntlInt(uintptr(pipe), unix.F_GETPIPE_SZ, 0)
	return pending(pipe) < capacity/4 || time.Since(d.outOfFDsSince) < maxBlock
}

func (d *Drain) copy(pipe int) int {
	if d.lost > 0 {
		if _, err := d.rotator.write(fmt.Appendf(nil, "\n[troupe: %d bytes of output were lost: %v]\n", d.lost, d.cause)); err == nil {
			d.lost = 0
		}
	}
	// Spliced bytes are either in the pipe or in the file, whenever this process is
	// killed. Only the end of a file has to be read, to find a line's end.
	if room, err := d.rotator.room(); err == nil && room > lineRoom {
		n, _ := unix.Splice(pipe, nil, int(d.rotator.file.Fd()), nil, int(min(room-lineRoom, chunkSize)), unix.SPLICE_F_NONBLOCK)
		if n > 0 {
			return int(n)
		}
	}
	buf := buffers.Get().(*[chunkSize]byte)
	defer buffers.Put(buf)
	n, _ := unix.Read(pipe, buf[:])
	if n <= 0 {
		return 0
	}
	if written, err := d.rotator.write(buf[:n]); err != nil {
		d.lost, d.cause = d.lost+n-written, err
		d.rotator.close()
	}
	return n
}

// Flush returns once everything that was in the pipe is in the log. It returns false if
// some is left because the process is out of descriptors.
func (d *Drain) Flush() (complete bool) {
	complete = true
	_ = d.raw.Control(func(fd uintptr) {
		left := pending(int(fd))
		for { // at least once, to wait for a chunk that run is copying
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
	d.rotator.close()
	d.mu.Unlock()
	d.pipe.Close()
}
