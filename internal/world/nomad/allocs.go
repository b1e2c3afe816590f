package nomad

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// catchUpTime is how long a server that lags may wait to have the allocations that it is asked for.
const catchUpTime = 2 * time.Second

func (w *World) watchAllocs(ctx context.Context, e effect.WatchAllocs) effect.AllocsListed {
	request := struct {
		NodeRequest
		Query
		NodeID   string
		SecretID nodeToken
	}{w.asNode(), Query{e.Index, watchTime, e.Index > 0}, w.config.Node.ID, w.credentials.get().Secret}
	var answer struct {
		Allocs map[messages.AllocID]uint64
		Index  uint64
	}
	timeout := callTimeout
	if e.Index > 0 {
		timeout += watchTime
	}
	if err := w.call(ctx, timeout, "Node.GetClientAllocs", request, &answer); err != nil {
		return effect.AllocsListed{Fault: w.Fault(err)}
	}
	// An id becomes the name of a directory.
	maps.DeleteFunc(answer.Allocs, func(id messages.AllocID, _ uint64) bool { return uuid.Validate(string(id)) != nil })
	listed := effect.AllocsListed{Index: answer.Index, Allocs: answer.Allocs}
	w.dropCollected(listed)
	return listed
}

func (w *World) getAllocs(ctx context.Context, ids []messages.AllocID, generation uint64) ([]wireAlloc, error) {
	request := struct {
		NodeRequest
		Query
		AllocIDs []messages.AllocID
	}{w.asNode(), Query{max(generation, 1) - 1, catchUpTime, generation > 0}, ids}
	var answer struct{ Allocs []wireAlloc }
	err := w.call(ctx, callTimeout, "Alloc.GetAllocs", request, &answer)
	return slices.DeleteFunc(answer.Allocs, func(a wireAlloc) bool { return !slices.Contains(ids, a.ID) }), err
}

func (w *World) fetchAllocs(ctx context.Context, e effect.FetchAllocs) (fetched effect.AllocsFetched) {
	allocs, err := w.getAllocs(ctx, e.IDs, e.Generation)
	if err != nil {
		return effect.AllocsFetched{Fault: w.Fault(err)}
	}
	admitted := map[string]Admitted{} // Each replica comes with its own copy of the job.
	for _, a := range allocs {
		alloc := a.assignment()
		if alloc.Stop == "" {
			header := a.jobHeader()
			key := fmt.Sprintf("%q %q %q %d %d %t %#v", a.Namespace, a.JobID, a.TaskGroup, header.JobModifyIndex, header.Version, a.DeploymentID == "", a.memoryLimits())
			job, known := admitted[key]
			if !known {
				if job, err = w.admit(ctx, a); err != nil {
					return effect.AllocsFetched{Fault: effect.Faultf(effect.Failed, "allocation %s: %s", a.ID.Short(), err)}
				}
				admitted[key], fetched.Specs = job, append(fetched.Specs, job.Spec)
			}
			alloc.Spec, alloc.Refusal, alloc.Version, alloc.StopAfter = job.Spec.Spec, job.Refusal, header.Version, header.stopAfter(a.TaskGroup)
			alloc.Migrate = header.migrates(a.TaskGroup)
			w.stage(a, job)
			w.keepIdentities(a)
		}
		fetched.Allocs = append(fetched.Allocs, alloc)
	}
	return fetched
}

// admit refuses only this allocation if its job cannot be read.
func (w *World) admit(ctx context.Context, a wireAlloc) (Admitted, error) {
	job, unreadable := a.job()
	admitted, err := w.node.Admit(ctx, job, a.TaskGroup)
	if unreadable != nil {
		admitted.Refusal = "this node cannot read its job: " + unreadable.Error()
	}
	return admitted, err
}

// stagedAlloc has what lets go of the sources and credentials of an allocation's specs.
type stagedAlloc struct {
	generation uint64 // as it was first fetched
	specs      map[messages.SpecID]func(effect.Fault)
}

// stage holds what is stored with a spec until the allocation is removed or collected, since the actors may save it at any time.
func (w *World) stage(a wireAlloc, job Admitted) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if _, known := w.staged[a.ID]; !known {
		w.staged[a.ID] = stagedAlloc{a.AllocModifyIndex, map[messages.SpecID]func(effect.Fault){}}
	}
	if specs, spec := w.staged[a.ID].specs, job.Spec.Spec; specs[spec] == nil {
		specs[spec] = w.config.Specs.Stage(spec, job.Source, job.Credentials)
	}
}

// Removed drops what was kept for an allocation. It does not block.
func (w *World) Removed(notice messages.Removed) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.drop(notice.Alloc)
}

// dropCollected is for the allocations that are stopped before they reach the node, and so are never removed from it.
func (w *World) dropCollected(list effect.AllocsListed) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for id, staged := range w.staged {
		if _, listed := list.Allocs[id]; !listed && list.Index >= staged.generation {
			w.drop(id)
		}
	}
}

func (w *World) drop(id messages.AllocID) {
	for _, release := range w.staged[id].specs {
		release(effect.Fault{})
	}
	delete(w.staged, id)
	delete(w.signed, id)
}

func (w *World) watchRemoteAlloc(ctx context.Context, e effect.WatchRemoteAlloc) effect.RemoteAllocFound {
	request := struct {
		NodeRequest
		Query
		AllocID messages.AllocID
	}{w.asNode(), Query{e.Index, watchTime, e.Index > 0}, e.Alloc}
	var answer struct {
		Alloc *struct{ ClientStatus string }
		Index uint64
	}
	if err := w.call(ctx, watchTime+callTimeout, "Alloc.GetAlloc", request, &answer); err != nil {
		return effect.RemoteAllocFound{Fault: w.Fault(err)}
	}
	ended := answer.Alloc == nil || answer.Alloc.ClientStatus != "pending" && answer.Alloc.ClientStatus != "running"
	return effect.RemoteAllocFound{Ended: ended && answer.Index >= e.Index, Index: answer.Index}
}
