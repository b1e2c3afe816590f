package model

import (
	"cmp"
	"hash/fnv"
	"maps"
	"strconv"
	"time"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// Options configure a simulation. With the zero value effects take no time, and a crash
// or a Cancel undoes whatever was in flight.
type Options struct {
	Seed uint64
	// Latency is the usual time that an effect takes. Some take far longer, so
	// that effects overtake each other.
	Latency time.Duration
	// InventData makes up a value for whatever a template reads and nobody has set.
	InventData bool
	// Behave says what a task's process will do. Nil means that it runs until signalled.
	Behave func(effect.StartTask) Behaviour
	// Observer may be nil.
	Observer Observer
}

// Observer is told of each change when it happens, which is before any actor knows of it.
type Observer interface {
	// Applied reports an effect that did not fail.
	Applied(request uint64, e effect.Effect)
	Started(*Process)
	Ended(*Process)
	// Wrote reports a new content of a file. old is nil if there was no such file.
	Wrote(task messages.TaskRef, old, file *File)
}

// Machine is one machine of a Cluster: its disk, processes and ports, and what its agent
// holds in memory. It is not safe for concurrent use.
type Machine struct {
	*Cluster
	// Consul and Vault are the cluster's, as this machine finds them.
	Consul ConsulAgent
	Vault  VaultClient
	// Node describes the machine, which has no drivers at first. A change reaches the actors with the next Boot.
	Node messages.Node
	// Reported is what Consul, Vault and the drivers say of themselves, besides the node's own attributes.
	Reported messages.Reported
	// IntroToken says that the node has an introduction token for Nomad's servers.
	IntroToken bool
	// Execute, if set, says whether a template that has all its data fails. Templates are
	// then a user's, whose own text may hold any word without harm to a task.
	Execute func(*effect.Render, messages.Template) effect.Fault

	behave   func(effect.StartTask) Behaviour
	observer Observer
	datasets int

	// The effects of the current agent process.
	ops     map[uint64]*op
	lanes   map[string][]*op
	waiting []*op

	connections  connections // to Consul
	checkListing effect.CheckListing
	link         *link // to Nomad's servers; nil if there is none
	signed       bool  // they have signed an identity for the node
	injections   []*Injection
	slowed       bool
	issuer       Condition // of workload identities
	degradedAt   messages.Time
	outages      map[string]DriverOutage // by driver

	store     map[string][]byte
	allocs    map[messages.AllocID]*Alloc
	processes []*Process                // those that have not been removed, oldest first
	images    map[string]map[string]int // their uses, by driver and id
	taken     map[int]bool
	lost      map[string]bool                 // addresses
	checks    map[string]messages.CheckStatus // forced, by check or service name
	variables table
	endpoints map[messages.AllocID][]messages.Endpoint

	queries   map[effect.DepID]query
	members   map[effect.DepID]int // of each prefix query
	answers   map[effect.DepID]*answer
	templates map[templateText]*parsed
}

// New returns a machine with an empty disk, alone in a new cluster.
func New(options Options) *Machine {
	return NewCluster(options).AddMachine(options.Behave, cmp.Or[Observer](options.Observer, noObserver{}))
}

// AddMachine adds a machine with an empty disk. The arguments are as in Options, but there must be an observer.
func (c *Cluster) AddMachine(behave func(effect.StartTask) Behaviour, observer Observer) *Machine {
	m := &Machine{
		Cluster:   c,
		Consul:    ConsulAgent{Consul: &c.Consul, Services: map[string]*Service{}, Identities: map[messages.TaskRef]messages.Time{}},
		Vault:     VaultClient{Vault: &c.Vault, Tokens: map[messages.TaskRef]*Token{}, Lost: map[string]messages.TaskRef{}},
		Node:      defaultNode(),
		behave:    behave,
		observer:  observer,
		ops:       map[uint64]*op{},
		lanes:     map[string][]*op{},
		store:     map[string][]byte{},
		allocs:    map[messages.AllocID]*Alloc{},
		images:    map[string]map[string]int{},
		taken:     map[int]bool{},
		outages:   map[string]DriverOutage{},
		lost:      map[string]bool{},
		checks:    map[string]messages.CheckStatus{},
		endpoints: map[messages.AllocID][]messages.Endpoint{},
		members:   map[effect.DepID]int{},
		queries:   map[effect.DepID]query{},
		answers:   map[effect.DepID]*answer{},
		templates: map[templateText]*parsed{},
	}
	c.machines, c.Consul.agents = append(c.machines, m), append(c.Consul.agents, &m.Consul)
	c.spreadConditions()
	return m
}

func defaultNode() messages.Node {
	return messages.Node{
		ID: "51d00000-0000-4000-8000-000000000001", Name: "sim", Datacenter: "dc1", Region: "global", BootID: "boot-0",
		Attributes: map[string]string{
			"kernel.name": "linux", "cpu.arch": "amd64", "unique.hostname": "sim",
			"consul.version": ConsulVersion, "consul.datacenter": "dc1", "consul.connect": "true", "consul.grpc": "8502",
			"vault.version": "2.0.1", "vault.accessible": "true", "driver.docker.bridge_ip": "172.17.0.1",
		},
		Meta: map[string]string{}, HostNetworks: map[string]string{}, HostVolumes: map[string]messages.HostVolume{},
		AllocDir: "/sim/alloc", Address: "127.0.0.1", MinPort: 20000, MaxPort: 32000,
		ConsulEnv:         map[string]string{"CONSUL_HTTP_ADDR": "127.0.0.1:8500"},
		ConsulConnections: 100, VaultPoll: time.Minute, KeepFor: time.Hour, KeepAllocs: 5, KeepImages: 3 * time.Minute,
	}
}

// Notice handles a notice from the actors. Most are ignored.
func (m *Machine) Notice(n effect.Notice) {
	switch n := n.(type) {
	case effect.Cancel:
		m.cancel(n.Request)
	case effect.Forget:
		for _, id := range n.Deps {
			m.forget(id)
		}
	case messages.ServicesStatus:
		m.noteServices(n)
	case messages.MetaChanges:
		m.Node = m.Node.WithMeta(n)
	}
}

// CrashAgent ends the agent process. Each effect in flight may or may not have
// been applied, and none is answered. Tasks go on.
func (m *Machine) CrashAgent() {
	m.abandonAll()
	m.OrphanConnections()
	m.link, m.checkListing = nil, effect.CheckListing{}
	clear(m.members)
	clear(m.endpoints)
	maps.DeleteFunc(m.answers, func(_ effect.DepID, a *answer) bool { return !a.stored })
	maps.DeleteFunc(m.queries, func(id effect.DepID, _ query) bool { return m.answers[id] == nil })
	for _, a := range m.answers {
		a.restored = true
	}
	for _, a := range m.allocs {
		a.Ports = nil
		clear(a.Sockets)
	}
}

// Reboot ends the agent and every process. Networks and secrets directories are
// lost; other files, the store and the servers' data stay.
func (m *Machine) Reboot() {
	m.CrashAgent()
	for _, p := range m.processes {
		m.end(p, messages.Exit{Unknown: true})
	}
	m.processes = nil
	for _, a := range m.allocs {
		a.release()
	}
	m.Node.BootID = "boot-" + strconv.Itoa(m.next())
}

// hash stands in for the live world's keyed hash.
func hash(parts ...string) effect.Rev {
	h := fnv.New64a()
	for _, p := range parts {
		h.Write([]byte(p))
		h.Write([]byte{0})
	}
	// FNV's high digits, which people see, barely depend on the last bytes.
	return effect.Rev(strconv.FormatUint(h.Sum64()*0x9e3779b97f4a7c15|1<<63, 16))
}

func fault(kind effect.FaultKind, text string) effect.Fault {
	return effect.Fault{Kind: kind, Text: text}
}

type noObserver struct{}

func (noObserver) Applied(uint64, effect.Effect)        {}
func (noObserver) Started(*Process)                     {}
func (noObserver) Ended(*Process)                       {}
func (noObserver) Wrote(_ messages.TaskRef, _, _ *File) {}
