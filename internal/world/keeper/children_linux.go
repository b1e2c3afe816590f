package keeper

import (
	"errors"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/sys/proctab"
)

// children starts and reaps all of the keeper's children, with no thread or
// descriptor for each.
type children struct {
	mu      sync.RWMutex // held from before a fork until its child is listed
	waiting map[int]child
}

type child struct {
	proctab.ID
	exited chan syscall.WaitStatus
}

// startReaper starts reaping, and makes this process the parent of its tasks' orphans too.
func startReaper() (*children, error) {
	c := &children{waiting: map[int]child{}}
	deaths := make(chan os.Signal, 1)
	signal.Notify(deaths, unix.SIGCHLD)
	go func() {
		for range deaths {
			for c.reap() {
			}
		}
	}()
	return c, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
}

func (c *children) reap() (more bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var status syscall.WaitStatus
	pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
	if ended, ok := c.waiting[pid]; ok {
		delete(c.waiting, pid)
		ended.exited <- status
	}
	return pid > 0 || errors.Is(err, syscall.EINTR)
}

// signal signals any process. A child keeps its PID until it is reaped, which spares a look at /proc.
func (c *children) signal(id proctab.ID, sig syscall.Signal) error {
	if c.mu.TryRLock() {
		defer c.mu.RUnlock()
		if own, ok := c.waiting[id.PID]; ok && own.ID == id {
			return unix.Kill(id.PID, sig)
		}
	}
	return id.Signal(sig)
}

// fork starts a child that carries mark. If prepare is set, it runs first, on a disposable
// thread whose namespaces and cgroup it may change. The child inherits them.
func (c *children) fork(mark proctab.Mark, prepare func() error, start func() (int, error)) (child, error) {
	var pid int
	locked := false
	err := onThread(prepare != nil, func() (err error) {
		if prepare != nil {
			if err := prepare(); err != nil {
				return err
			}
		}
		if err := unix.PthreadSigmask(unix.SIG_SETMASK, &unix.Sigset_t{}, nil); err != nil {
			return err
		}
		c.mu.Lock()
		locked = true
		remove, err := mark.Apply()
		if err != nil {
			return err
		}
		defer remove()
		pid, err = start()
		return err
	})
	if locked {
		defer c.mu.Unlock()
	}
	if err != nil {
		return child{}, err
	}
	p, err := proctab.Read(pid) // It cannot have been reaped yet.
	// The program is running by now, so wait for a free descriptor rather than kill it.
	for pause := time.Millisecond; err != nil && pause < 4*time.Second; pause *= 2 {
		time.Sleep(pause)
		p, err = proctab.Read(pid)
	}
	if err != nil {
		_ = unix.Kill(pid, unix.SIGKILL)
		return child{}, err
	}
	c.waiting[pid] = child{p.ID, make(chan syscall.WaitStatus, 1)}
	return c.waiting[pid], nil
}

// onThread runs work on one thread. A disposable thread ends with it.
func onThread(disposable bool, work func() error) error {
	if !disposable {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		return work()
	}
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() { // The main thread cannot end, and /proc/self shows its state.
			defer runtime.UnlockOSThread()
			result <- onThread(true, work)
			return
		}
		result <- work()
	}()
	return <-result
}
