package logs

import (
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/sys/wait"
)

// pollEvery is for a reader that the kernel cannot notify, as when the machine's
// limit on watches is reached or the log's directory is missing.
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

func newSubscription(log Log) *subscription {
	return &subscription{watch: -1, prefix: log.prefix(), changed: make(chan struct{}, 1)}
}

// subscribe makes changes in dir wake sub, and ends its previous subscription. A nil
// dir only ends it.
func (w *Watcher) subscribe(sub *subscription, dir *os.Root) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.watches == nil {
		return
	}
	if w.notifier == nil && dir != nil {
		w.notifier = newNotifier(w.wake)
	}
	watch := -1
	if w.notifier != nil && dir != nil {
		watch = w.notifier.add(dir)
	}
	if watch == sub.watch {
		return
	}
	if old := sub.watch; old >= 0 {
		if w.watches[old] = slices.DeleteFunc(w.watches[old], func(s *subscription) bool { return s == sub }); len(w.watches[old]) == 0 {
			delete(w.watches, old)
			w.notifier.remove(old)
		}
	}
	if sub.watch = watch; watch >= 0 {
		w.watches[watch] = append(w.watches[watch], sub)
	}
}

func (w *Watcher) unsubscribe(sub *subscription) { w.subscribe(sub, nil) }

// wake notifies the subscribers of a changed file. A negative watch means that events were lost.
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
			wait.Offer(sub.changed, struct{}{})
		}
	}
}

func (s *subscription) poll() <-chan time.Time {
	if s.watch >= 0 {
		return nil
	}
	return time.After(pollEvery)
}
