package proctab

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// ErrGone says that a process has ended.
var ErrGone = errors.New("the process has ended")

// ID identifies a process within one boot.
type ID struct {
	PID   int
	Start uint64 // in clock ticks since the boot
}

// Process is one row of the table.
type Process struct {
	ID
	Parent, Session int
	Ended           bool // a zombie
	Mark            Mark // set by Scan alone
	// UserTime and SystemTime include those of the children that it has waited for.
	UserTime, SystemTime time.Duration
}

// BootID differs after every boot.
func BootID() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return string(bytes.TrimSpace(id)), err
}

// Read returns the process that has a PID now, or ErrGone.
func Read(pid int) (Process, error) {
	var buf [2048]byte
	text, err := readFile(pid, "stat", buf[:])
	if err != nil {
		return Process{}, err
	}
	fields := bytes.Fields(text[bytes.LastIndexByte(text, ')')+1:])
	if len(fields) < 22 {
		return Process{}, fmt.Errorf("/proc/%d/stat is too short", pid)
	}
	field := func(n int) int64 { // as numbered in proc(5)
		value, _ := strconv.ParseInt(string(fields[n-3]), 10, 64)
		return value
	}
	return Process{
		ID:      ID{PID: pid, Start: uint64(field(22))},
		Parent:  int(field(4)),
		Session: int(field(6)),
		Ended:   (fields[0][0] == 'Z' || fields[0][0] == 'X') && field(20) <= 1,

		UserTime: time.Duration(field(14)+field(16)) * Tick, SystemTime: time.Duration(field(15)+field(17)) * Tick,
	}, nil
}

func readFile(pid int, name string, buf []byte) ([]byte, error) {
	fd, err := unix.Open("/proc/"+strconv.Itoa(pid)+"/"+name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	n := 0
	if err == nil {
		n, err = unix.Read(fd, buf)
		unix.Close(fd)
	}
	if isGone(err) || err == nil && n == 0 {
		return nil, ErrGone
	}
	return buf[:max(n, 0)], err
}

func isGone(err error) bool { return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESRCH) }

// UID returns the user as whom the process opens files.
func (id ID) UID() (uid int, err error) {
	var buf [2048]byte
	text, err := readFile(id.PID, "status", buf[:])
	if err != nil {
		return 0, err
	}
	_, text, _ = bytes.Cut(text, []byte("\nUid:"))
	_, err = fmt.Sscan(string(text), new(int), new(int), new(int), &uid)
	return uid, cmp.Or(err, id.Check())
}

// Check returns ErrGone unless the process is running.
func (id ID) Check() error {
	p, err := Read(id.PID)
	if err == nil && (p.ID != id || p.Ended) {
		return ErrGone
	}
	return err
}

// Ending reports whether the process has ended, or has been killed. A large one takes a while to go.
func (id ID) Ending() bool {
	var buf [4096]byte
	var pending uint64
	text, _ := readFile(id.PID, "status", buf[:])
	_, text, _ = bytes.Cut(text, []byte("\nShdPnd:"))
	_, _ = fmt.Sscanf(string(text), "%x", &pending) // Check has the last word.
	return pending&(1<<(syscall.SIGKILL-1)) != 0 || errors.Is(id.Check(), ErrGone)
}

// Signal signals the process, or returns ErrGone.
func (id ID) Signal(sig syscall.Signal) error {
	p, err := os.FindProcess(id.PID) // This pins whichever process has the PID.
	if err != nil {
		return err
	}
	defer func() { _ = p.Release() }()
	if err := id.Check(); err != nil {
		return err
	}
	if err = p.Signal(sig); errors.Is(err, os.ErrProcessDone) {
		return ErrGone
	}
	return err
}

// Await returns once the process, which need not be a child, has ended. Where it has
// no descriptor to spare, or the kernel is older than 5.3, it polls.
func (id ID) Await() {
	for pause := time.Millisecond; !errors.Is(id.Check(), ErrGone); pause = min(2*pause, 250*time.Millisecond) {
		if !id.awaitPidfd() {
			time.Sleep(pause + rand.N(pause)) // so that many do not poll at once
		}
	}
}

// awaitPidfd waits on a pidfd. It returns false at once if it cannot wait.
func (id ID) awaitPidfd() bool {
	fd, err := unix.PidfdOpen(id.PID, 0)
	if err != nil {
		return false
	}
	_ = unix.SetNonblock(fd, true) // Otherwise Read fails below.
	handle := os.NewFile(uintptr(fd), "pidfd")
	defer handle.Close()
	raw, err := handle.SyscallConn()
	if err != nil || fd >= OpenFileLimit().Spare() {
		return false
	}
	return raw.Read(func(uintptr) bool { err = id.Check(); return err != nil }) == nil && errors.Is(err, ErrGone)
}

// Scanner reads the whole table. Concurrent callers share one scan, so a
// thousand tasks that end together do not cost a thousand scans.
type Scanner struct {
	mu    sync.Mutex
	began time.Time
	table Table
	err   error
}

// Scan returns the result of a scan that began after the call. It must not be changed.
func (s *Scanner) Scan() (Table, error) {
	asked := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.began.After(asked) {
		s.began = time.Now()
		s.table, s.err = scan()
	}
	return s.table, s.err
}

func scan() (Table, error) {
	var table Table
	seen := map[int]bool{os.Getpid(): true}
	// A process may fork and exit between the listing and the read of its entry, so list again
	// when one has vanished.
	for round, again := 0, true; again && round < 8; round++ {
		entries, err := os.ReadDir("/proc")
		if err != nil {
			return nil, err
		}
		again = false
		for _, entry := range entries {
			pid, err := strconv.Atoi(entry.Name())
			if err != nil || seen[pid] {
				continue
			}
			seen[pid] = true
			p, err := Read(pid)
			if err == nil {
				p.Mark, err = readMark(pid)
			}
			switch {
			case errors.Is(err, ErrGone) || p.Ended:
				again = true
			case err == nil:
				table = append(table, p)
			case !errors.Is(err, fs.ErrPermission):
				return nil, err
			}
		}
	}
	return table, nil
}

// Table lists the running processes, apart from this one.
type Table []Process

// WithDescendants returns the processes that match, and all their descendants.
func (t Table) WithDescendants(match func(Process) bool) []Process {
	var family []Process
	in := map[int]bool{}
	for size := -1; size < len(family); {
		size = len(family)
		for _, p := range t {
			if !in[p.PID] && (in[p.Parent] || match(p)) {
				in[p.PID], family = true, append(family, p)
			}
		}
	}
	return family
}
