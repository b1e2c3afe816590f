package wait

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"
)

// Locks has a lock for each key, which takes memory only while it is held or waited for.
// Callers get it in the order in which they come. The zero value is ready.
type Locks[K comparable] struct {
	// Holders is how many may hold one key at once. The default is 1.
	Holders int64

	mu    sync.Mutex
	inUse map[K]*lock
}

type lock struct {
	*semaphore.Weighted
	users int
}

// Acquire waits for a key's lock, unless ctx ends first.
func (l *Locks[K]) Acquire(ctx context.Context, key K) (release func(), err error) {
	own := l.count(key, 1)
	if err := own.Acquire(ctx, 1); err != nil {
		l.count(key, -1)
		return nil, err
	}
	return func() { l.count(key, -1).Release(1) }, nil
}

// Lock is Acquire without a limit on the wait.
func (l *Locks[K]) Lock(key K) (unlock func()) {
	unlock, _ = l.Acquire(context.Background(), key)
	return unlock
}

// count changes the number of a key's users, and returns its lock.
func (l *Locks[K]) count(key K, more int) *lock {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.inUse == nil {
		l.inUse = map[K]*lock{}
	}
	own := l.inUse[key]
	if own == nil {
		own = &lock{Weighted: semaphore.NewWeighted(max(l.Holders, 1))}
		l.inUse[key] = own
	}
	if own.users += more; own.users == 0 {
		delete(l.inUse, key)
	}
	return own
}
