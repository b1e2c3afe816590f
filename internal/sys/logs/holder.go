package logs

import (
	"os"
	"slices"
	"sync"
)

// These bound the descriptors and the disk that a stalled reader keeps from being freed.
const (
	maxHeldFiles = 256
	maxHeldBytes = 256 << 20
)

// holder opens a log's files as they appear. An open file can be read after
// rotation has deleted it. The zero value holds nothing.
type holder struct {
	log        Log
	watcher    *Watcher
	sub        *subscription
	stop, done chan struct{}

	mu     sync.Mutex
	files  []heldFile // oldest first
	newest int        // the highest index that has been held or read
}

type heldFile struct {
	index int
	file  *os.File
}

// newHolder holds the files that come after an index.
func newHolder(log Log, after int, watcher *Watcher) *holder {
	h := &holder{log: log, watcher: watcher, sub: newSubscription(log), newest: after, stop: make(chan struct{}), done: make(chan struct{})}
	h.openNew()
	go func() {
		defer close(h.done)
		defer watcher.unsubscribe(h.sub)
		for {
			select {
			case <-h.sub.changed:
			case <-h.sub.poll():
			case <-h.stop:
				return
			}
			h.openNew()
		}
	}()
	return h
}

// openNew opens the new files. It skips any that it cannot open, for which the reader reports the error.
func (h *holder) openNew() {
	defer readerFDs.Acquire()()
	dir, err := h.log.Alloc.OpenLogs()
	if h.watcher.subscribe(h.sub, dir); err != nil {
		return
	}
	defer dir.Close()
	indexes, _ := h.log.indexes(dir)
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, index := range indexes {
		if index <= h.newest {
			continue
		}
		if h.full() {
			return
		}
		file, err := h.log.Alloc.OpenPublic(dir, h.log.name(index))
		if err != nil {
			continue
		}
		if !canKeepOpen(file) {
			file.Close()
			return
		}
		h.files, h.newest = append(h.files, heldFile{index, file}), index
	}
}

func (h *holder) full() bool {
	var size int64
	for _, held := range h.files {
		if info, err := held.file.Stat(); err == nil {
			size += info.Size()
		}
	}
	return len(h.files) >= maxHeldFiles || size >= maxHeldBytes
}

// with adds the oldest held file to a sorted list of indexes.
func (h *holder) with(indexes []int) []int {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.files) == 0 {
		return indexes
	}
	at, _ := slices.BinarySearch(indexes, h.files[0].index)
	return slices.Insert(indexes, at, h.files[0].index)
}

// take hands over the file with this index, or returns nil. It closes the older ones.
func (h *holder) take(index int) (file *os.File) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.newest = max(h.newest, index)
	for ; len(h.files) > 0 && h.files[0].index <= index; h.files = h.files[1:] {
		if held := h.files[0]; held.index == index {
			file = held.file
		} else {
			held.file.Close()
		}
	}
	return file
}

func (h *holder) close() {
	if h.stop == nil {
		return
	}
	close(h.stop)
	<-h.done
	for _, held := range h.files {
		held.file.Close()
	}
}
