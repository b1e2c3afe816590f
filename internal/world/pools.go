package world

import (
	"context"
	"sync"

	"github.com/troupe/troupe/internal/sys/proctab"
	"github.com/troupe/troupe/messages/effect"
)

// poolSize is how many effects of one pool run at once, unless descriptors are too
// few for that. Each may hold a thread in a system call.
const poolSize = 16

// semaphore admits effects in the order in which they come. A nil one has no limit.
type semaphore chan struct{}

// pools enforces the limit of each effect.Pool.
type pools struct {
	limits map[effect.Pool]semaphore

	mu      sync.Mutex
	sources map[string]*source
}

// source limits the downloads from one address to a part of the download pool. Replicas that
// wait for a slow server then leave room for other artifacts.
type source struct {
	semaphore
	users int
}

func newPools() *pools {
	// A check holds descriptors for as long as it runs, a script seven at first.
	files := int(proctab.OpenFileLimit())
	size := min(max(files/64, 1), poolSize)
	return &pools{sources: map[string]*source{}, limits: map[effect.Pool]semaphore{
		effect.PreparePool:  make(semaphore, size),
		effect.DryRunPool:   make(semaphore, size),
		effect.StartPool:    make(semaphore, size),
		effect.DownloadPool: make(semaphore, 4*size),
		effect.CleanUpPool:  make(semaphore, size),
		effect.ScriptPool:   make(semaphore, max(files/32, 1)),
		effect.ProbePool:    make(semaphore, max(files/8, 1)),
	}}
}

// run calls do once the effect's pool has room. It returns false, without that, if ctx ends first.
func (p *pools) run(ctx context.Context, eff effect.Effect, pool effect.Pool, do func()) bool {
	limit := p.limits[pool]
	if e, ok := eff.(effect.FetchArtifact); ok {
		source := p.useSource(e.Artifact.Source, 1)
		defer p.useSource(e.Artifact.Source, -1)
		if !source.acquire(ctx) {
			return false
		}
		defer source.release()
	}
	if !limit.acquire(ctx) {
		return false
	}
	defer limit.release()
	do()
	return true
}

// useSource counts the users of a source, which is kept while it has any.
func (p *pools) useSource(address string, more int) semaphore {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.sources[address]
	if s == nil {
		s = &source{semaphore: make(semaphore, cap(p.limits[effect.DownloadPool])/4)}
		p.sources[address] = s
	}
	if s.users += more; s.users == 0 {
		delete(p.sources, address)
	}
	return s.semaphore
}

// acquire returns false, holding nothing, if ctx ends first.
func (s semaphore) acquire(ctx context.Context) bool {
	if s == nil || ctx.Err() != nil {
		return ctx.Err() == nil
	}
	select {
	case s <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (s semaphore) release() {
	if s != nil {
		<-s
	}
}
