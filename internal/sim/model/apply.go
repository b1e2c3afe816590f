package model

import (
	"fmt"
	"maps"
	"slices"

	"github.com/troupe/troupe/internal/job/schedule"
	"github.com/troupe/troupe/messages"
)

// apply makes an effect take hold. A nil result means that it blocks.
func (w *World) apply(o *op) messages.Result {
	if o.line != nil {
		if f := w.Consul.refusal(o.line); !f.OK() {
			return messages.Failure(o.effect, f)
		}
	}
	done := func(f messages.Fault) messages.Result { return messages.Done{Fault: f} }
	switch e := o.effect.(type) {
	case messages.Commit:
		w.commit(e)
	case messages.NextLaunch:
		return schedule.Times(e, w.now.Std().UTC())

	case messages.ClaimPorts:
		return w.claimPorts(e)
	case messages.InheritData:
		return done(w.inheritData(e))
	case messages.PrepareAlloc:
		return w.prepareAlloc(e)
	case messages.ReleaseAlloc:
		w.releaseAlloc(e.Alloc)
	case messages.RemoveAlloc:
		w.releaseAlloc(e.Alloc)
		delete(w.allocs, e.Alloc)
	case messages.ListAllocs:
		return w.listAllocs()
	case messages.WatchNetwork:
		return o.until(func() messages.Result { return w.watchNetwork(e.Alloc) })
	case messages.WatchAddress:
		return o.until(func() messages.Result { return w.watchAddress(e.Known) })
	case messages.CheckAddress:
		return done(w.checkAddress(e.Address))
	case messages.OpenSocket:
		return done(w.openSocket(e.Socket))
	case messages.WatchSocket:
		return o.until(func() messages.Result { return w.watchSocket(e.Socket) })
	case messages.CloseSocket:
		w.BreakSocket(e.Socket)
		return messages.SocketClosed{}

	case messages.PrepareTask:
		return done(w.prepareTask(e))
	case messages.FetchArtifact:
		return done(w.inTask(e.Task, func(t *TaskDir) { t.Artifacts[e.Artifact.Source+" "+e.Artifact.Destination] = true }))
	case messages.CheckNode:
	case messages.CheckStart:
		return done(w.checkStart(e.Next))
	case messages.StartTask:
		return w.startTask(e)
	case messages.InspectTask:
		return w.inspectTask(e.Run)
	case messages.WaitTask:
		return w.waitTask(o, e.Run)
	case messages.SignalTask:
		return done(w.signalTask(e))
	case messages.KillTask:
		w.kill(w.Process(e.Run))
	case messages.RemoveRun:
		w.removeRuns(func(p *Process) bool { return p.is(e.Run) })
	case messages.RunScript:
		return done(w.runScript(e))
	case messages.RunCheck:
		return w.runCheck(e)
	case messages.ProbeEnvoy:
		return done(w.probeEnvoy(e))

	case messages.RegisterService:
		return done(w.register(e))
	case messages.DeregisterService:
		delete(w.Consul.Services, e.ID)
		w.catalogChanged()
	case messages.ListServices:
		return w.Consul.list(e.Only)
	case messages.ListChecks:
		return w.listChecks(e.IDs)
	case messages.UpdateCheck:
		return done(w.updateCheck(e))
	case messages.WriteConfigEntry:
		w.Consul.Entries[e.Entry] = true
	case messages.ReadFacts:
		return w.Consul.Facts
	case messages.CreateIdentity:
		if w.Consul.Facts.ACLs {
			w.Consul.Identities[e.Task] = true
		}
	case messages.RevokeIdentity:
		delete(w.Consul.Identities, e.Task)
	case messages.Bootstrap:
		return done(w.bootstrap(e))

	case messages.Render:
		return w.render(e)
	case messages.Fetch:
		return w.fetch(o, e)
	case messages.Poll:
		return w.poll(e)
	case messages.CreateToken:
		return w.createToken(e)
	case messages.RenewToken:
		return w.renewToken(e.Task)
	case messages.WriteToken:
		return done(w.writeToken(e.Task))
	case messages.RevokeToken:
		return done(w.revokeToken(e.Task))
	case messages.RenewLease:
		return w.renewLease(e.Dep)
	default:
		panic(fmt.Sprintf("the simulated world has no model of %T", e))
	}
	return messages.Done{}
}

func (w *World) commit(e messages.Commit) {
	for _, r := range e.Records {
		if r.Value == nil {
			delete(w.store, r.Key)
		} else {
			w.store[r.Key] = r.Value
		}
	}
}

// Records returns all that the durable store holds, sorted by key.
func (w *World) Records() (records []messages.Record) {
	for _, key := range slices.Sorted(maps.Keys(w.store)) {
		records = append(records, messages.Record{Key: key, Value: w.store[key]})
	}
	return records
}
