package model

import (
	"fmt"
	"maps"
	"slices"

	"github.com/troupe/troupe/internal/job/schedule"
	"github.com/troupe/troupe/messages/effect"
)

// apply makes an effect take hold. A nil result means that it blocks.
func (w *World) apply(o *op) effect.Result {
	if o.line != nil {
		if f := w.Consul.refusal(o.line); !f.OK() {
			return o.effect.Fail(f)
		}
	}
	done := func(f effect.Fault) effect.Result { return effect.Done{Fault: f} }
	switch e := o.effect.(type) {
	case effect.Commit:
		w.commit(e)
	case effect.NextLaunch:
		return schedule.Times(e, w.now.Std().UTC())

	case effect.ClaimPorts:
		return w.claimPorts(e)
	case effect.InheritData:
		return done(w.inheritData(e))
	case effect.PrepareAlloc:
		return w.prepareAlloc(e)
	case effect.ReleaseAlloc:
		w.releaseAlloc(e.Alloc)
	case effect.RemoveAlloc:
		w.releaseAlloc(e.Alloc)
		delete(w.allocs, e.Alloc)
	case effect.ListAllocs:
		return w.listAllocs()
	case effect.WatchNetwork:
		return o.until(func() effect.Result { return w.watchNetwork(e.Alloc) })
	case effect.WatchAddress:
		return o.until(func() effect.Result { return w.watchAddress(e.Known) })
	case effect.CheckAddress:
		return done(w.checkAddress(e.Address))
	case effect.OpenSocket:
		return done(w.openSocket(e.Socket))
	case effect.WatchSocket:
		return o.until(func() effect.Result { return w.watchSocket(e.Socket) })
	case effect.CloseSocket:
		w.BreakSocket(e.Socket)
		return effect.SocketClosed{}

	case effect.PrepareTask:
		return done(w.prepareTask(e))
	case effect.FetchArtifact:
		return done(w.inTask(e.Task, func(t *TaskDir) { t.Artifacts[e.Artifact.Source+" "+e.Artifact.Destination] = true }))
	case effect.CheckNode:
	case effect.CheckStart:
		return done(w.checkStart(e.Next))
	case effect.StartTask:
		return w.startTask(e)
	case effect.InspectTask:
		return w.inspectTask(e.Run)
	case effect.WaitTask:
		return w.waitTask(o, e.Run)
	case effect.SignalTask:
		return done(w.signalTask(e))
	case effect.KillTask:
		w.kill(w.Process(e.Run))
	case effect.RemoveRun:
		w.removeRuns(func(p *Process) bool { return p.is(e.Run) })
	case effect.RunScript:
		return done(w.runScript(e))
	case effect.RunCheck:
		return w.runCheck(e)
	case effect.ProbeEnvoy:
		return done(w.probeEnvoy(e))

	case effect.RegisterService:
		return done(w.register(e))
	case effect.DeregisterService:
		delete(w.Consul.Services, e.ID)
		w.catalogChanged()
	case effect.ListServices:
		return w.Consul.list(e.Only)
	case effect.ListChecks:
		return w.listChecks(e.IDs)
	case effect.UpdateCheck:
		return done(w.updateCheck(e))
	case effect.WriteConfigEntry:
		w.Consul.Entries[e.Entry] = true
	case effect.ReadFacts:
		return w.Consul.Facts
	case effect.CreateIdentity:
		return w.createIdentity(e.Task)
	case effect.CheckIdentity:
		if w.Lagging(e.Task) {
			return done(fault(effect.NotFound, "Consul: 403 ACL not found"))
		}
	case effect.RevokeIdentity:
		delete(w.Consul.Identities, e.Task)
	case effect.Bootstrap:
		return done(w.bootstrap(e))

	case effect.Render:
		return w.render(e)
	case effect.Fetch:
		return w.fetch(o, e)
	case effect.Poll:
		return w.poll(e)
	case effect.CreateToken:
		return w.createToken(e, o.interrupted)
	case effect.RevokeLostToken:
		return w.revokeLostToken(e)
	case effect.InspectToken:
		return w.inspectToken(e.Task)
	case effect.RenewToken:
		return w.renewToken(e.Task)
	case effect.WriteToken:
		return done(w.writeToken(e.Task))
	case effect.RevokeToken:
		return done(w.revokeToken(e.Task))
	case effect.RenewLease:
		return w.renewLease(e.Dep)
	default:
		panic(fmt.Sprintf("the simulated world has no model of %T", e))
	}
	return effect.Done{}
}

func (w *World) commit(e effect.Commit) {
	for _, r := range e.Records {
		if r.Value == nil {
			delete(w.store, r.Key)
		} else {
			w.store[r.Key] = r.Value
		}
	}
}

// Records returns all that the durable store holds, sorted by key.
func (w *World) Records() (records []effect.Record) {
	for _, key := range slices.Sorted(maps.Keys(w.store)) {
		records = append(records, effect.Record{Key: key, Value: w.store[key]})
	}
	return records
}
