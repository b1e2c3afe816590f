package model_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

func TestTheModelAndNomadsServersGiveTheSameAnswers(t *testing.T) {
	t.Parallel()
	if !testenv.InNetns(t) {
		return
	}
	for _, version := range testenv.NomadVersions {
		old := strings.HasPrefix(version, "1.6.")
		t.Run(version+"/simulated", func(t *testing.T) { playServers(&player{t: t}, newSimulatedServers(old), old) })
		t.Run(version+"/live", func(t *testing.T) {
			t.Parallel()
			playServers(&player{t: t}, newActualServers(t, version), old)
		})
	}
}

// servers is what the contract needs of Nomad's servers, besides the effects.
type servers interface {
	target
	address() string
	// run submits a job with one allocation. Run again, it is updated in place by a new deployment.
	run(job string, disconnect bool)
	// stop ends a job, so that nothing replaces its allocation.
	stop(job string)
	purge(job string)
	// collect deletes every allocation that has ended.
	collect()
	purgeNode()
	// beat sends heartbeats from now on, or ends them.
	beat(on bool)
	// await waits until the servers hold this: the node's status, each job's state and verdict, and the number of services.
	await(t *testing.T, want string)
}

var joinedNode = messages.Node{
	ID: "51d00000-0000-4000-8000-000000000001", Name: "contract", Datacenter: "dc1", Region: "global", Address: "127.0.0.1",
	MemoryMB: 1024, MinPort: 20000, MaxPort: 32000, Drivers: map[string]messages.DriverTraits{"raw_exec": {}},
	Attributes: map[string]string{
		"kernel.name": "linux", "nomad.version": "1.11.3", "driver.raw_exec": "1", "cpu.totalcompute": "4000", "unique.storage.bytesfree": "10000000000",
	},
}

const unknownAlloc messages.AllocID = "00000000-0000-4000-8000-000000000000"

func playServers(p *player, s servers, old bool) {
	p.target = s
	byVersion := func(before, since string) string { return when(old, before) + when(!old, since) }
	register := func(as effect.NodeCredential, want string) {
		p.t.Helper()
		p.do(effect.RegisterNode{Node: joinedNode, As: as}, want)
	}
	list := func(want string) effect.AllocsListed {
		p.t.Helper()
		return p.do(effect.WatchAllocs{}, want).(effect.AllocsListed)
	}
	// fetch reads an allocation at its present generation.
	fetch := func(id messages.AllocID, want string) {
		p.t.Helper()
		listed := p.begin(effect.WatchAllocs{})(patience).(effect.AllocsListed)
		p.do(effect.FetchAllocs{IDs: []messages.AllocID{id}, Generation: listed.Allocs[id]}, want)
	}
	update := func(id messages.AllocID, state messages.AllocState, health messages.Health, want string) (index uint64) {
		p.t.Helper()
		return p.do(effect.UpdateAllocs{Allocs: []effect.AllocUpdate{{ID: id, State: state, Health: health}}}, want).(effect.AllocsUpdated).Index
	}
	advertise := func(id messages.AllocID, job string) {
		p.t.Helper()
		service := messages.Endpoint{ID: "service-" + job, Service: messages.Service{Name: job}, Address: "127.0.0.1", Port: 80}
		p.do(effect.SyncServices{Alloc: id, Job: messages.JobKey{Namespace: "default", ID: job}, Register: []messages.Endpoint{service}, Remove: []string{"never"}}, "ok")
	}

	// Only an introduction registers a node that the servers do not know.
	p.do(effect.Connect{Server: "127.0.0.1:1"}, "unreachable")
	p.do(effect.Heartbeat{}, "unreachable")
	p.do(effect.Connect{Server: s.address()}, "ok")
	p.do(effect.Heartbeat{}, "denied")
	register(effect.NodeIdentity, "denied")
	register(effect.NodeSecret, "denied")
	register(effect.Introduction, "ok with a TTL, 1 servers, record1")
	s.beat(true)
	s.await(p.t, "ready, 0 services")
	register(effect.NodeSecret, "ok with a TTL, 1 servers, record1")
	register(effect.NodeIdentity, "ok with a TTL, 1 servers, record1")

	// A report raises the index of the list, and only a scheduler raises a generation.
	s.run("web", false)
	s.await(p.t, "ready, web pending, 0 services")
	listed := list("ok alloc1 generation1")
	web := p.alloc(1)
	fetch(web, "ok alloc1 pending, in deployment1 of version 0")
	p.do(effect.FetchAllocs{IDs: []messages.AllocID{web, unknownAlloc}, Generation: listed.Allocs[web]}, "ok")
	wait := p.blocks(effect.WatchAllocs{Index: listed.Index})
	update(web, messages.AllocRunning, messages.Healthy, "ok")
	wait("ok alloc1 generation1")
	if written, listed := update(web, messages.AllocRunning, "", "ok"), list("ok alloc1 generation1"); listed.Index != written {
		p.t.Errorf("after a report at index %d, the list has index %d", written, listed.Index)
	}
	update(unknownAlloc, messages.AllocRunning, "", "ok")
	advertise(web, "web")
	s.await(p.t, "ready, web running healthy, 1 services")
	s.run("web", false)
	s.await(p.t, "ready, web running, 1 services")
	listed = list("ok alloc1 generation2")
	fetch(web, "ok alloc1 running, in deployment2 of version 1")
	p.do(effect.WatchRemoteAlloc{Alloc: unknownAlloc}, "ok ended")
	p.do(effect.WatchRemoteAlloc{Alloc: web}, "ok")

	// A new connection ends the calls on the last.
	wait = p.blocks(effect.WatchAllocs{Index: listed.Index + 1000})
	p.do(effect.Connect{Server: s.address()}, "ok")
	wait("unreachable")

	// A silent node is down. Its allocations are lost, and stay so only until it says otherwise.
	wait = p.blocks(effect.WatchRemoteAlloc{Alloc: web, Index: listed.Index})
	s.beat(false)
	s.await(p.t, "down, web lost, 0 services")
	wait("ok ended")
	update(web, messages.AllocRunning, "", "failed")
	fetch(web, "ok alloc1 lost, to stop")
	s.stop("web")
	register(effect.NodeIdentity, "ok 1 servers, record1")
	p.do(effect.Heartbeat{}, "ok with a TTL, 1 servers")
	s.beat(true)
	update(web, messages.AllocComplete, "", "ok")
	s.await(p.t, "ready, web complete, 0 services")

	// With disconnect it keeps its services, and is not ready again until it has reported.
	s.run("db", true)
	s.await(p.t, "ready, db pending, web complete, 0 services")
	list("ok alloc1 generation3, alloc2 generation4")
	db := p.alloc(2)
	update(db, messages.AllocRunning, messages.Healthy, "ok")
	advertise(db, "db")
	s.beat(false)
	s.await(p.t, "disconnected, db unknown healthy, web complete, 1 services")
	update(db, messages.AllocRunning, "", "failed")
	p.do(effect.WatchRemoteAlloc{Alloc: db}, "ok ended")
	p.do(effect.Heartbeat{}, "ok with a TTL, 1 servers")
	p.do(effect.Heartbeat{}, "ok with a TTL, 1 servers")
	s.beat(true)
	s.await(p.t, "initializing, db unknown healthy, web complete, 1 services")
	fetch(db, "ok alloc2 unknown, in deployment3 of version 0")
	update(db, messages.AllocRunning, "", "ok")
	s.await(p.t, "ready, db running healthy, web complete, 1 services")

	// Nomad 1.11 deletes a purged job's allocations at once, and the list then has a lower index.
	before := p.begin(effect.WatchAllocs{})(patience).(effect.AllocsListed)
	if s.purge("db"); old {
		s.await(p.t, "ready, db running healthy stopped, web complete, 1 services")
		update(db, messages.AllocComplete, "", "ok")
		s.await(p.t, "ready, db complete healthy, web complete, 1 services")
	} else {
		s.await(p.t, "ready, web complete, 1 services")
		if after := list("ok alloc1 generation3"); after.Index >= before.Index {
			p.t.Errorf("the index of the list went from %d to %d", before.Index, after.Index)
		}
	}
	s.collect()
	s.await(p.t, "ready, 1 services")
	p.do(effect.FindRemoteInstances{Namespace: "default", Services: []string{"db", "none"}}, "ok []") // The node's own do not count.
	p.do(effect.SyncServices{Alloc: db, Job: messages.JobKey{Namespace: "default", ID: "db"}, Remove: []string{"service-db"}}, "ok")
	s.await(p.t, "ready, 0 services")
	if after := list("ok"); after.Index <= before.Index {
		p.t.Errorf("the index of an empty list is %d, after %d", after.Index, before.Index)
	}

	s.beat(false)
	s.purgeNode()
	p.do(effect.Heartbeat{}, byVersion("denied", "not found"))
	register(effect.NodeIdentity, byVersion("denied", "ok with a TTL, 1 servers, record2"))
	register(effect.Introduction, "ok with a TTL, 1 servers, record2")
}

// alloc returns the id of the allocation that gists call by that number.
func (p *player) alloc(number int) messages.AllocID {
	if len(p.names["alloc"]) < number {
		p.t.Fatalf("no alloc%d has been listed", number)
	}
	return messages.AllocID(p.names["alloc"][number-1])
}

func (p *player) gistOfServers(result effect.Result) string {
	var parts []string
	switch r := result.(type) {
	case effect.Contact:
		parts = []string{when(r.TTL > 0, "with a TTL"), fmt.Sprint(len(r.Servers), " servers")}
		if r.Created != 0 {
			parts = append(parts, p.name("record", strconv.FormatUint(r.Created, 10)))
		}
	case effect.AllocsListed:
		for id := range r.Allocs { // A contract lists no two new ones at once.
			p.name("alloc", string(id))
		}
		for _, id := range p.names["alloc"] {
			if generation, listed := r.Allocs[messages.AllocID(id)]; listed {
				parts = append(parts, p.name("alloc", id)+" "+p.name("generation", strconv.FormatUint(generation, 10)))
			}
		}
	case effect.AllocsFetched:
		for _, a := range r.Allocs {
			parts = append(parts, fmt.Sprint(p.name("alloc", string(a.ID)), " ", a.State), when(a.Stop != "", "to stop"))
			if a.Decided && a.HoldAfterReboot && slices.ContainsFunc(r.Specs, func(job *messages.Job) bool { return job.Spec == a.Spec }) {
				parts = append(parts, fmt.Sprint("in ", p.name("deployment", a.Deployment), " of version ", a.Version))
			}
		}
	case effect.RemoteAllocFound:
		parts = []string{when(r.Ended, "ended")}
	}
	gist := strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ", ")
	return when(gist != "", " "+gist)
}
