package cgroup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/proctab"
	"github.com/troupe/troupe/internal/sys/wait"
)

const (
	// oomTick is the time between two looks at the counters. A kill is reported at the look after
	// the one that found it, so that a main process which ends with its child has done so.
	oomTick = 200 * time.Millisecond
	// oomLooks is how many looks follow a notification. With v1, that comes before the kill.
	oomLooks = 25
)

// oomFile returns the file that counts the group's OOM kills, or "".
func (a Accounts) oomFile() string {
	switch {
	case a.memory != "":
		return filepath.Join(a.memory, "memory.oom_control")
	case a.unified != "":
		return filepath.Join(a.unified, "memory.events")
	default:
		return ""
	}
}

// oomKills fails for a group that has no memory controller.
func (a Accounts) oomKills() (int, error) {
	counters, err := proctab.ReadCounters(a.oomFile())
	return int(counters["oom_kill"]), err
}

// memoryLimitMB returns 0 if there is no limit.
func (a Accounts) memoryLimitMB() int {
	dir, file := a.unified, "memory.max"
	if a.memory != "" {
		dir, file = a.memory, "memory.limit_in_bytes"
	}
	const unlimited = 1 << 60 // v1 writes nearly 1<<63
	if limit := new(meter).number(dir, file, 0); limit < unlimited {
		return int(limit >> 20)
	}
	return 0
}

// OOMWatcher reports the OOM kills in any number of groups, with one descriptor for each version
// of cgroups. It holds nothing while it watches none. The zero value is ready.
type OOMWatcher struct {
	mu      sync.Mutex
	watches map[*oomWatch]bool // true if the kernel notifies of its kills
	*notifier
}

type oomWatch struct {
	accounts Accounts
	main     proctab.ID
	report   func(driver.OOM)
	inotify  int // the descriptor of its watch, with v2

	// After Watch, only the watcher's goroutine uses these.
	counted, reported int
}

// Watch is [driver.OOMWatcher] for the run that has this group and this main process.
func (w *OOMWatcher) Watch(accounts Accounts, main proctab.ID, report func(driver.OOM)) (stop func()) {
	if _, err := accounts.oomKills(); errors.Is(err, os.ErrNotExist) {
		return func() {}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.notifier == nil {
		w.watches, w.notifier = map[*oomWatch]bool{}, newNotifier()
		go w.run(w.notifier)
	}
	watch := &oomWatch{accounts: accounts, main: main, report: report}
	w.watches[watch] = w.subscribe(watch) == nil
	if watch.counted, _ = accounts.oomKills(); watch.counted > 0 || !w.watches[watch] {
		wait.Offer(w.woken, struct{}{})
	}
	return sync.OnceFunc(func() { w.remove(watch) })
}

func (w *OOMWatcher) remove(watch *oomWatch) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if delete(w.watches, watch); len(w.watches) == 0 {
		w.close()
		w.watches, w.notifier = nil, nil
		return
	}
	for other := range w.watches {
		if other.inotify == watch.inotify { // Two watches of one group share it.
			return
		}
	}
	w.unsubscribe(watch)
}

// run sleeps until a notification. That does not say which group it is for, and most are not for
// a kill, so the groups' counters are read only when the machine's own count has changed.
func (w *OOMWatcher) run(n *notifier) {
	var last, settled uint64 // The machine's count rises just before a group's, so each change gets two looks.
	for wait.For(n.ctx, n.woken) == nil {
		for looks := oomLooks; looks > 0 && wait.Sleep(n.ctx, oomTick) == nil; looks-- {
			watches, notified := w.watchesOf(n)
			select {
			case <-n.woken:
				looks = oomLooks
			default:
			}
			machine, _ := proctab.ReadCounters("/proc/vmstat")
			kills, known := machine["oom_kill"]
			for _, watch := range watches {
				watch.reportNew()
				if kills != settled || !known {
					watch.counted, _ = watch.accounts.oomKills()
				}
				if watch.counted > watch.reported || !notified {
					looks = max(looks, 2)
				}
			}
			settled, last = last, kills
		}
	}
}

// watchesOf also reports whether the kernel notifies of them all. If not, they are polled.
func (w *OOMWatcher) watchesOf(n *notifier) (watches []*oomWatch, notified bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.notifier != n {
		return nil, true
	}
	return slices.Collect(maps.Keys(w.watches)), !slices.Contains(slices.Collect(maps.Values(w.watches)), false)
}

func (w *oomWatch) reportNew() {
	if w.counted <= w.reported {
		return
	}
	if w.reported = w.counted; !w.main.Ending() {
		w.report(driver.OOM{Kills: w.counted, LimitMB: w.accounts.memoryLimitMB()})
	}
}

// notifier holds the descriptors on which the kernel says that some group is short of memory.
type notifier struct {
	ctx   context.Context
	close context.CancelFunc
	woken chan struct{}
	// These are 0 until they are needed.
	inotify, eventfd int
}

func newNotifier() *notifier {
	ctx, cancel := context.WithCancel(context.Background())
	return &notifier{ctx: ctx, close: cancel, woken: make(chan struct{}, 1)}
}

// open makes a descriptor on first use, and passes on what it says until the notifier is closed.
func (n *notifier) open(fd *int, create func() (int, error)) error {
	if *fd != 0 {
		return nil
	}
	made, err := create()
	if err != nil {
		return err
	}
	*fd = made
	file := os.NewFile(uintptr(made), "oom")
	context.AfterFunc(n.ctx, func() { file.Close() })
	go func() {
		// A group whose cache is at its limit has events all the time, so they are taken only as fast as they are looked into.
		for events := make([]byte, 4096); wait.Sleep(n.ctx, oomTick) == nil; wait.Offer(n.woken, struct{}{}) {
			if _, err := file.Read(events); err != nil {
				return
			}
		}
	}()
	return nil
}

func (n *notifier) subscribe(watch *oomWatch) (err error) {
	path := watch.accounts.oomFile()
	if watch.accounts.memory == "" {
		if err = n.open(&n.inotify, func() (int, error) { return unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK) }); err == nil {
			watch.inotify, err = unix.InotifyAddWatch(n.inotify, path, unix.IN_MODIFY)
		}
		return err
	}
	if err := n.open(&n.eventfd, func() (int, error) { return unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK) }); err != nil {
		return err
	}
	control, err := os.Open(path)
	if err != nil {
		return err
	}
	defer control.Close()
	return write(watch.accounts.memory, "cgroup.event_control", fmt.Sprint(n.eventfd, " ", control.Fd()))
}

// unsubscribe has nothing to do for v1, which ends a subscription with its group.
func (n *notifier) unsubscribe(watch *oomWatch) {
	if watch.inotify > 0 {
		_, _ = unix.InotifyRmWatch(n.inotify, uint32(watch.inotify)) // It may have gone with its group.
	}
}
