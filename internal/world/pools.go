package world

import (
	"context"
	"math"

	"golang.org/x/sync/semaphore"

	"github.com/troupe/troupe/internal/sys/proctab"
	"github.com/troupe/troupe/internal/sys/wait"
	"github.com/troupe/troupe/messages/effect"
)

// poolSize is how many effects of one pool run at once, unless descriptors are too
// few for that. Each may hold a thread in a system call.
const poolSize = 16

// pools enforces the limit of each effect.Pool. Effects are admitted in the order in which they come.
type pools struct {
	limits map[effect.Pool]*semaphore.Weighted
	// sources limits the downloads from one address to a part of the download pool. Replicas that
	// wait for a slow server then leave room for other artifacts.
	sources wait.Locks[string]
}

func newPools() *pools {
	// A check holds descriptors for as long as it runs, a script seven at first.
	files := int64(proctab.OpenFileLimit())
	size := min(max(files/64, 1), poolSize)
	return &pools{sources: wait.Locks[string]{Holders: size}, limits: map[effect.Pool]*semaphore.Weighted{
		effect.Unlimited:    semaphore.NewWeighted(math.MaxInt64),
		effect.PreparePool:  semaphore.NewWeighted(size),
		effect.DryRunPool:   semaphore.NewWeighted(size),
		effect.StartPool:    semaphore.NewWeighted(size),
		effect.DownloadPool: semaphore.NewWeighted(4 * size),
		effect.CleanUpPool:  semaphore.NewWeighted(size),
		effect.ScriptPool:   semaphore.NewWeighted(max(files/32, 1)),
		effect.ProbePool:    semaphore.NewWeighted(max(files/8, 1)),
	}}
}

// run calls do once the effect's pool has room. It returns false, without that, if ctx ends first.
func (p *pools) run(ctx context.Context, eff effect.Effect, pool effect.Pool, do func()) bool {
	if e, ok := eff.(effect.FetchArtifact); ok {
		release, err := p.sources.Acquire(ctx, e.Artifact.Source)
		if err != nil {
			return false
		}
		defer release()
	}
	if p.limits[pool].Acquire(ctx, 1) != nil {
		return false
	}
	defer p.limits[pool].Release(1)
	do()
	return true
}
