package sim

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/troupe/troupe/internal/engine/timeline"
)

// FaultKind is a kind of fault that [Explore] injects.
type FaultKind string

// The kinds of fault. Those that end by themselves last from 100 ms to two minutes.
const (
	LostReply    FaultKind = "lost reply"    // as Node.LoseReply
	Partition    FaultKind = "partition"     // as Node.Partition, for a while
	PowerCut     FaultKind = "power cut"     // as Node.PowerOff, for a while
	LostNode     FaultKind = "lost node"     // as Node.PowerOff, until EndFaults; once in a run, and never the only node
	AgentCrash   FaultKind = "agent crash"   // as Node.CrashAgent
	TaskCrash    FaultKind = "task crash"    // a running task exits with 1
	ConsulOutage FaultKind = "Consul outage" // as Cluster.ConsulDown, for a while
	VaultOutage  FaultKind = "Vault outage"  // as Cluster.VaultDown, for a while
)

var faultKinds = []FaultKind{LostReply, Partition, PowerCut, LostNode, AgentCrash, TaskCrash, ConsulOutage, VaultOutage}

// maxFaults is the most that a seed has. An outage has a bit for each.
const maxFaults = 8

// extent is how far a test has come.
type extent struct {
	elapsed  time.Duration
	commands int
}

// fault is one of a seed's. Each has its own random numbers, so that leaving one out changes no other.
type fault struct {
	number int
	kind   FaultKind
	random *rand.Rand
}

// injector is the state of a cluster's faults. With the zero value there are none.
type injector struct {
	commands  int             // so far
	atCommand map[int][]fault // those that come with a command, by its number
	ends      []func()        // of the faults so far; each may be called again
	story     []string
	lostNode  bool
	endedAt   *extent // nil until EndFaults
}

// planFaults schedules the chosen faults of the cluster's seed over a test of that extent, and returns how many the seed has.
func (c *Cluster) planFaults(kinds []FaultKind, chosen Faults, over extent) int {
	stream := func(n int) *rand.Rand {
		return rand.New(rand.NewPCG(c.config.Seed*0x9e3779b97f4a7c15+uint64(n), uint64(n+1)*0xbf58476d1ce4e5b9))
	}
	count := 1 + stream(0).IntN(maxFaults)
	c.faults.atCommand = map[int][]fault{}
	for number := 1; number <= count; number++ {
		random := stream(number)
		switch f := (fault{number, kinds[random.IntN(len(kinds))], random}); {
		case !chosen.keeps(number):
		case over.commands > 0 && (f.kind == LostReply || random.IntN(2) == 0): // Most races are with a command.
			command := 1 + random.IntN(over.commands)
			c.faults.atCommand[command] = append(c.faults.atCommand[command], f)
		default:
			c.world.Shared.After(time.Duration(random.Int64N(int64(over.elapsed)+1)), func() {
				if len(c.nodes) > 0 {
					c.inject(f, c.nodes[random.IntN(len(c.nodes))].sim)
				}
			})
		}
	}
	return count
}

// onCommand injects the faults that come with a command: before it arrives, or within the next milliseconds.
func (c *Cluster) onCommand(to *simulation) {
	c.faults.commands++
	for _, f := range c.faults.atCommand[c.faults.commands] {
		if f.kind == LostReply || f.random.IntN(3) == 0 {
			c.inject(f, to)
		} else {
			c.world.Shared.After(time.Duration(f.random.Int64N(int64(4*time.Millisecond))), func() { c.inject(f, to) })
		}
	}
}

func (c *Cluster) inject(f fault, s *simulation) {
	if c.faults.endedAt != nil {
		return
	}
	tell := func(detail string) {
		text := fmt.Sprintf("fault %d: %s%s", f.number, f.kind, detail)
		c.note("%s", text)
		c.faults.story = append(c.faults.story, timeline.Elapsed(c.world.Elapsed())+" "+text)
	}
	begin := func(o *outage) (end func()) {
		o.set(f.number, true)
		end = func() { o.set(f.number, false) }
		c.faults.ends = append(c.faults.ends, end)
		return end
	}
	forAWhile := func(o *outage, where string) {
		lengths := []time.Duration{100 * time.Millisecond, time.Second, 5 * time.Second, 30 * time.Second, 2 * time.Minute}
		length := lengths[f.random.IntN(len(lengths))]
		tell(fmt.Sprint(where, " for ", length))
		c.world.Shared.After(length, begin(o))
	}
	where := " on " + s.label
	switch f.kind {
	case LostReply:
		tell(where)
		s.faultyReply = true
	case Partition:
		forAWhile(&s.partitioned, where)
	case PowerCut:
		forAWhile(&s.off, where)
	case LostNode:
		if len(c.nodes) > 1 && !c.faults.lostNode {
			c.faults.lostNode = true
			tell(" " + s.label)
			begin(&s.off)
		}
	case AgentCrash:
		if !s.closing { // A new agent would forget the shutdown that Close waits for.
			tell(where)
			s.crashAgent()
		}
	case TaskCrash:
		if running := s.agent.World.Running(); len(running) > 0 {
			p := running[f.random.IntN(len(running))]
			tell(fmt.Sprint(" of ", p.Run.Task, where))
			s.exit(p, 1)
		}
	case ConsulOutage:
		forAWhile(&c.consulDown, "")
	case VaultOutage:
		forAWhile(&c.vaultDown, "")
	}
}

// EndFaults ends the faults of [Explore], and cancels those to come, so that a test can require its scheduler to
// converge. What the test itself has turned off or partitioned stays so.
func (c *Cluster) EndFaults() {
	defer c.lock()()
	if c.faults.endedAt != nil {
		return
	}
	c.note("the faults end")
	c.faults.endedAt = &extent{c.world.Elapsed(), c.faults.commands}
	for _, end := range c.faults.ends {
		end()
	}
	for _, n := range c.nodes {
		n.sim.faultyReply = false
	}
}
