package logs

import (
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

// pollEvery is for a reader that the kernel cannot notify, as when the machine's
// limit on watches is reached.
const pollEvery = 250 * time.Millisecond

// Watcher wakes any number of following readers, with one inotify instance.
type Watcher struct {
	closed chan struct{}

	mu       sync.Mutex
	notifier *notifier // nil until it is needed
	watches  map[int][]*subscription
}

type subscription struct {
	watch   int // negative if there is none
	prefix  string
	changed chan struct{}
}

// NewWatcher returns a watcher that holds nothing until a reader follows.
func NewWatcher() *Watcher {
	return &Watcher{closed: make(chan struct{}), watches: map[int][]*subscription{}}
}

// Close makes its readers return what is there, and then io.EOF.
func (w *Watcher) Close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.watches == nil {
		return
	}
	w.watches = nil
	close(w.closed)
	if w.notifier != nil {
		w.notifier.close()
	}
}

func (w *Watcher) subscribe(dir *os.Root, prefix string) *subscription {
	sub := &subscription{watch: -1, prefix: prefix, changed: make(chan struct{}, 1)}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.watches == nil {
		return sub
	}
	if w.notifier == nil {
		w.notifier = newNotifier(w.wake)
	}
	if w.notifier != nil {
		if sub.watch = w.notifier.add(dir); sub.watch >= 0 {
			w.watches[sub.watch] = append(w.watches[sub.watch], sub)
		}
	}
	return sub
}

func (w *Watcher) unsubscribe(sub *subscription) {
	w.mu.Lock()
	defer w.mu.Unlock()
	subs, ok := w.watches[sub.watch]
	if !ok {
		return
	}
	if w.watches[sub.watch] = slices.DeleteFunc(subs, func(s *subscription) bool { return s == sub }); len(w.watches[sub.watch]) == 0 {
		delete(w.watches, sub.watch)
		w.notifier.remove(sub.watch)
	}
}

// wake is told of a change to a file. A negative watch means that changes were missed.
func (w *Watcher) wake(watch int, name string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	subs := w.watches[watch]
	if watch < 0 {
		for _, more := range w.watches {
			subs = append(subs, more...)
		}
	}
	for _, sub := range subs {
		if name == "" || strings.HasPrefix(name, sub.prefix) {
			select {
			case sub.changed <- struct{}{}:
			default:
			}
		}
	}
}

func (s *subscription) poll() <-chan time.Time {
	if s.watch >= 0 {
		return nil
	}
	return time.After(pollEvery)
}
