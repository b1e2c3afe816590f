package model

import (
	"fmt"
	"maps"
	"slices"

	"github.com/troupe/troupe/internal/job/schedule"
	"github.com/troupe/troupe/messages/effect"
)

// apply carries out an effect. A nil result means that it blocks.
func (m *Machine) apply(o *op) effect.Result {
	if o.conn != nil {
		if f := m.Consul.refusal(o.conn); !f.OK() {
			return o.effect.Fail(f)
		}
	}
	if f := m.driverFault(o.effect); !f.OK() {
		return o.effect.Fail(f)
	}
	done := func(f effect.Fault) effect.Result { return effect.Done{Fault: f} }
	switch e := o.effect.(type) {
	case effect.Commit:
		m.commit(e)
	case effect.NextLaunch:
		return schedule.Times(e, m.now.Std().UTC())

	case effect.ClaimPorts:
		return m.claimPorts(e)
	case effect.InheritData:
		return done(m.inheritData(e))
	case effect.MigrateData: // the model has no other nodes, so the data is empty
		return done(m.inheritData(effect.InheritData{Alloc: e.Alloc}))
	case effect.PrepareAlloc:
		return m.prepareAlloc(e)
	case effect.ReleaseAlloc:
		m.releaseAlloc(e.Alloc)
	case effect.RemoveAlloc:
		m.releaseAlloc(e.Alloc)
		delete(m.allocs, e.Alloc)
	case effect.ListAllocs:
		return m.listAllocs()
	case effect.WatchNetwork:
		return o.until(func() effect.Result { return m.watchNetwork(e.Alloc) })
	case effect.WatchKeeper: // the model has no keeper to die
		return o.until(func() effect.Result { return nil })
	case effect.WatchAddress:
		return o.until(func() effect.Result { return m.watchAddress(e.Known) })
	case effect.ReadAttributes:
		reported := maps.Clone(m.Reported)
		maps.DeleteFunc(reported, func(source string, _ map[string]string) bool { return !slices.Contains(e.Sources, source) })
		return effect.AttributesFound{Reported: reported}
	case effect.CheckAddress:
		if !m.HasAddress(e.Address) {
			return done(fault(effect.NotFound, "the machine has no address "+e.Address))
		}
	case effect.OpenSocket:
		return done(m.openSocket(e.Socket))
	case effect.WatchSocket:
		return o.until(func() effect.Result { return m.watchSocket(e.Socket) })
	case effect.CloseSocket:
		m.BreakSocket(e.Socket)
		return effect.SocketClosed{}

	case effect.PrepareTask:
		return done(m.prepareTask(e))
	case effect.FetchArtifact:
		return done(m.inTask(e.Task, func(t *TaskDir) { t.HasArtifact = true }))
	case effect.CheckNode:
		return done(m.checkSecrets(e.Secrets))
	case effect.PingDriver:
		return o.until(func() effect.Result { return m.pingDriver(e) })
	case effect.CheckStart:
		return done(m.checkStart(e.Next))
	case effect.StartTask:
		return m.startTask(e)
	case effect.InspectTask:
		return m.inspectTask(e.Run)
	case effect.WaitTask:
		return m.waitTask(o, e.Run)
	case effect.SignalTask:
		return done(m.signalTask(e))
	case effect.KillTask:
		m.kill(m.Process(e.Run))
	case effect.RemoveRun:
		m.removeRuns(func(p *Process) bool { return p.is(e.Run) })
	case effect.RunScript:
		return done(m.runScript(e))
	case effect.RunCheck:
		return m.runCheck(e)
	case effect.WatchImages:
		return o.until(func() effect.Result { return m.watchImages(e) })
	case effect.RemoveImage:
		m.removeImage(e)
	case effect.ProbeEnvoy:
		return done(m.probeEnvoy(e))

	case effect.RegisterService:
		return done(m.register(e))
	case effect.DeregisterService:
		delete(m.Consul.Services, e.ID)
		m.catalogChanged()
	case effect.ListServices:
		return m.Consul.list(e.Only)
	case effect.ListChecks:
		return m.checkListing.Answer(e, m.listChecks)
	case effect.ReadCheckOutput:
		return effect.CheckOutput{Output: "the task does not answer"}
	case effect.UpdateCheck:
		return done(m.updateCheck(e))
	case effect.WriteConfigEntry: // nothing in the model reads config entries
	case effect.FindInstances:
		return m.findInstances(e)
	case effect.ReadFacts:
		return m.Consul.Facts
	case effect.CreateIdentity:
		return m.createIdentity(e.Task)
	case effect.CheckIdentity:
		if m.Lagging(e.Task) {
			return done(fault(effect.NotFound, "Consul: 403 ACL not found"))
		}
	case effect.RevokeIdentity:
		delete(m.Consul.Identities, e.Task)
	case effect.Bootstrap:
		return done(m.bootstrap(e))

	case effect.ProvideIdentity:
		return m.provideIdentity(e)
	case effect.Render:
		return m.render(e)
	case effect.Fetch:
		return m.fetch(o, e)
	case effect.Poll:
		return m.poll(e)
	case effect.CreateToken:
		return m.createToken(e, o.interrupted)
	case effect.RevokeLostToken:
		return m.revokeLostToken(e)
	case effect.InspectToken:
		return m.inspectToken(e.Task)
	case effect.RenewToken:
		return m.renewToken(e.Task)
	case effect.WriteToken:
		return done(m.writeToken(e.Task))
	case effect.RevokeToken:
		return done(m.revokeToken(e.Task))
	case effect.RenewLease:
		return m.renewLease(e.Dep)

	case effect.Connect:
		return m.connect(o, e)
	case effect.RegisterNode:
		return m.registerNode(o, e)
	case effect.Heartbeat:
		return m.heartbeat(o)
	case effect.WatchAllocs:
		return m.watchAllocs(o, e)
	case effect.FetchAllocs:
		return m.fetchAllocs(o, e)
	case effect.WatchRemoteAlloc:
		return m.watchRemoteAlloc(o, e)
	case effect.UpdateAllocs:
		return m.updateAllocs(o, e)
	case effect.FindRemoteInstances: // the model has no other nodes
		return m.callLeader(o, func() effect.Result { return e.Fail(effect.Fault{}) })
	case effect.SyncServices:
		return m.syncServices(o, e)
	default:
		panic(fmt.Sprintf("the simulated world has no model of %T", e))
	}
	return effect.Done{}
}

func (m *Machine) commit(e effect.Commit) {
	for _, r := range e.Records {
		if r.Value == nil {
			delete(m.store, r.Key)
		} else {
			m.store[r.Key] = r.Value
		}
	}
}

// Records returns all that the durable store holds, sorted by key.
func (m *Machine) Records() (records []effect.Record) {
	for _, key := range slices.Sorted(maps.Keys(m.store)) {
		records = append(records, effect.Record{Key: key, Value: m.store[key]})
	}
	return records
}
