package model

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// ConsulVersion is the default version of the simulated Consul.
const ConsulVersion = "1.20.0"

// firstIndex leaves room for an index to go back.
const firstIndex = 100

// Consul is the model of Consul's servers, and of what all of its agents have in common.
type Consul struct {
	Facts effect.Facts
	// Limit is how many connections one client address may hold.
	Limit int
	// DiscardOutput is discard_check_output: a check that fails looks like one that has not run.
	DiscardOutput bool
	// FirstAnswerRefusedAt is when an agent last refused its first answer, mistaking a down instance for an unchecked one.
	FirstAnswerRefusedAt messages.Time
	// DownInstances gives every service one more instance, whose check has failed from its first
	// run. Its status has never changed, so the catalog has no output for it.
	DownInstances bool
	// LateChecks has a new check first run after a whole interval, which is the latest that Consul may choose.
	LateChecks bool
	// TokenLag is how long a new token takes to reach every server.
	TokenLag time.Duration

	agents      []*ConsulAgent
	condition   Condition
	index       uint64
	resets      int // of the index; each ends all blocking queries
	resetAt     messages.Time
	kv, catalog table
	log         []write
	logStart    uint64 // the index before its first entry
	recovery    recovery
}

// ConsulAgent is Consul as one machine finds it.
type ConsulAgent struct {
	*Consul
	Services   map[string]*Service                // those with this node's mark, by id
	Identities map[messages.TaskRef]messages.Time // when each reaches every server

	condition Condition // that of the servers, or Down while the machine is isolated
	isolated  bool
}

// Service is a registration.
type Service struct {
	Name, Digest string
	Address      string
	Port         int
	Tags         []string
	Sidecar      bool
	Checks       []*check
}

func newConsul() Consul {
	return Consul{
		Facts: effect.Facts{Version: ConsulVersion, Envoy: []string{"1.31.2", "1.30.6"}}, Limit: 200,
		condition: Up, index: firstIndex, logStart: firstIndex, kv: table{index: firstIndex}, catalog: table{index: firstIndex},
	}
}

// Condition returns whether Consul is up.
func (c *ConsulAgent) Condition() Condition { return c.condition }

// SetConsul changes Consul's condition. Its data stays.
func (c *Cluster) SetConsul(condition Condition) {
	if c.Consul.condition = condition; condition == Down {
		for _, machine := range c.machines {
			machine.connections.lingering = nil
		}
		c.Consul.recovery = recovery{count: c.Consul.recovery.count + 1}
	}
	c.spreadConditions()
	c.wakeAll()
}

// RestartConsul restarts Consul with no services or keys.
func (c *Cluster) RestartConsul() {
	consul := &c.Consul
	c.SetConsul(Down)
	for _, agent := range consul.agents {
		clear(agent.Services)
	}
	consul.kv, consul.catalog, consul.index, consul.log, consul.logStart = table{}, table{}, 1, nil, 1
	c.SetConsul(Up)
}

// ResetIndex moves Consul's indexes back, as restoring a snapshot does. Its data stays.
func (c *Cluster) ResetIndex() {
	consul := &c.Consul
	consul.index, consul.logStart, consul.recovery.applied = 1, 1, min(consul.recovery.applied, 1)
	for i := range consul.log {
		consul.log[i].index = 1
	}
	consul.resets++
	consul.resetAt = c.now
	consul.kv.reset()
	consul.catalog.reset()
	c.wakeAll()
}

func (c *Cluster) changeConsul(catalog bool, name, value string, exists bool) {
	consul := &c.Consul
	consul.index++
	e := entry{value, exists, consul.index}
	consul.table(catalog).set(name, e)
	consul.log = append(consul.log, write{catalog, name, e})
	c.wakeAll()
}

func (c *Cluster) catalogChanged() {
	if !c.inventData {
		c.Consul.index++
		c.Consul.catalog.index = c.Consul.index
		c.wakeAll()
	}
}

// AddLeftoverService registers a leftover service: it has this node's mark, and belongs to no job.
func (m *Machine) AddLeftoverService(id string) {
	m.Consul.Services[id] = &Service{Name: id, Digest: "left"}
}

func usesConsul(m *Machine, e effect.Effect) bool {
	switch e := e.(type) {
	case effect.RegisterService, effect.DeregisterService, effect.ListServices, effect.ListChecks,
		effect.UpdateCheck, effect.WriteConfigEntry, effect.ReadFacts, effect.FindInstances, effect.CreateIdentity, effect.Poll:
		return true
	case effect.CheckIdentity:
		return m.Consul.Identities[e.Task] != 0
	case effect.RevokeIdentity:
		return m.Consul.Identities[e.Task] != 0
	case effect.Fetch:
		q, known := m.queries[e.Dep]
		return known && q.kind.source() == effect.FromConsul
	default:
		return false
	}
}

func (c *ConsulAgent) refusal(conn *connection) effect.Fault {
	if c.condition == Up && conn.number > c.Limit {
		return Busy.refusal("Consul")
	}
	return c.condition.refusal("Consul")
}

func (m *Machine) register(e effect.RegisterService) effect.Fault {
	var body struct {
		Name, Address string
		Port          int
		Tags          []string
		Checks        []*check
		Connect       struct{ SidecarService *struct{ Checks []*check } }
	}
	if err := json.Unmarshal([]byte(e.Body), &body); err != nil || body.Name == "" {
		return fault(effect.Fatal, "the registration is malformed or has no name")
	}
	service := &Service{
		Name: body.Name, Digest: e.Digest, Address: body.Address, Port: body.Port, Tags: body.Tags,
		Sidecar: body.Connect.SidecarService != nil, Checks: body.Checks,
	}
	if sidecar := body.Connect.SidecarService; sidecar != nil {
		for i, check := range sidecar.Checks {
			if check.Interval != "" { // The model has no alias checks, which nothing reads.
				check.CheckID, check.ofProxy = "service:"+e.ID+"-sidecar-proxy:"+strconv.Itoa(i+1), true
				service.Checks = append(service.Checks, check)
			}
		}
	}
	for _, check := range service.Checks {
		check.Status, check.updatedAt, check.firstRun = cmp.Or(check.Status, messages.Critical), m.now, m.now.Add(firstProbe)
		_, _, old := m.findCheck(check.CheckID)
		check.oldOutput = old != nil
		if interval, _ := time.ParseDuration(check.Interval); m.Consul.LateChecks && old == nil {
			check.firstRun = m.now.Add(max(interval, firstProbe))
		} else if m.Consul.LateChecks {
			check.firstRun = old.firstRun
		}
	}
	m.Consul.Services[e.ID] = service
	m.catalogChanged()
	return effect.Fault{}
}

func (c *ConsulAgent) list(only string) effect.ServicesFound {
	digests := map[string]string{}
	for id, service := range c.Services {
		if only == "" || only == id {
			digests[id] = service.Digest
		}
	}
	return effect.ServicesFound{Digests: digests}
}

// instances lists the addresses of the services of a name, on all machines that the servers can reach.
func (c *Consul) instances(name string) (addresses []string) {
	for _, agent := range c.agents {
		for _, s := range agent.Services {
			if s.Name == name && !agent.isolated {
				addresses = append(addresses, s.Address+":"+strconv.Itoa(s.Port))
			}
		}
	}
	slices.Sort(addresses)
	return addresses
}

// HealthyElsewhere reports whether another node has a healthy instance of a service in Consul.
func (m *Machine) HealthyElsewhere(name string) bool {
	e, known := m.Consul.catalog.get(name)
	return e.value != "" || m.inventData && !known || slices.ContainsFunc(m.machines, func(other *Machine) bool {
		return other != m && !other.Consul.isolated && other.hasHealthy(name)
	})
}

// hasHealthy reports whether the machine has an instance of a service whose checks all pass.
func (m *Machine) hasHealthy(name string) bool {
	failing := func(k *check) bool { return m.CheckStatus(k.CheckID) != messages.Passing }
	for _, s := range m.Consul.Services {
		if s.Name == name && !slices.ContainsFunc(s.Checks, failing) {
			return true
		}
	}
	return false
}

func (m *Machine) findInstances(e effect.FindInstances) (found effect.InstancesFound) {
	for _, name := range e.Services {
		if m.HealthyElsewhere(name) {
			found.Services = append(found.Services, name)
		}
	}
	return found
}

func (m *Machine) createIdentity(task messages.TaskRef) effect.IdentityCreated {
	if !m.Consul.Facts.ACLs || m.Consul.Identities[task] != 0 {
		return effect.IdentityCreated{}
	}
	m.Consul.Identities[task] = m.now.Add(m.Consul.TokenLag)
	return effect.IdentityCreated{New: true}
}

// Lagging reports whether a task has a Consul token that some server does not have yet.
func (m *Machine) Lagging(task messages.TaskRef) bool { return m.now < m.Consul.Identities[task] }

func (m *Machine) bootstrap(e effect.Bootstrap) effect.Fault {
	parent, sidecar := strings.CutSuffix(e.ProxyID, "-sidecar-proxy")
	service := m.Consul.Services[e.ProxyID]
	if s := m.Consul.Services[parent]; sidecar && s != nil && s.Sidecar {
		service = s
	}
	switch f := m.Consul.condition.refusal("Consul"); {
	case !f.OK():
		return fault(effect.Failed, "exit code 1: "+f.Text)
	case service == nil:
		return fault(effect.Failed, "exit code 1: no proxy service with the id "+e.ProxyID)
	case m.Consul.Facts.ACLs && m.Consul.Identities[e.Task] == 0:
		return fault(effect.Failed, "exit code 1: 403 permission denied")
	}
	return m.inTask(e.Task, func(*TaskDir) {
		m.write(e.Task, BootstrapFile, "bootstrap "+strconv.Itoa(m.next())+" "+e.Admin, "")
	})
}
