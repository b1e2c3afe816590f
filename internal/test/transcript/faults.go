package transcript

import (
	"maps"
	"strings"

	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/internal/sim/simnode"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// datum reads a name, with its kind in front if more words are left than it needs.
func datum(c *call, needs int) model.Datum {
	d := model.Datum{Kind: "key"}
	if len(c.words) > needs {
		d.Kind = c.choice(c.next("kind"), "key", "service", "secret", "nomadVar")
	}
	d.Name = c.next("name")
	return d
}

func (s *script) set(c *call)    { s.node.World.Set(datum(c, 2), c.next("value")) }
func (s *script) delete(c *call) { s.node.World.Delete(datum(c, 1)) }

func (s *script) running(c *call) []*model.Process {
	found := s.node.Running(s.tasks(c))
	if len(found) == 0 {
		c.fail("no such task is running")
	}
	return found
}

func (s *script) exit(c *call) {
	processes, how := s.running(c), c.next("exit code")
	var exit messages.Exit
	switch {
	case how == "oom":
		exit = messages.Exit{OOM: true, Signal: "SIGKILL"}
	case how == "unknown":
		exit.Unknown = true
	case strings.HasPrefix(how, "SIG"):
		exit.Signal = messages.Signal(how)
	default:
		exit.Code = c.number(how)
	}
	for _, p := range processes {
		s.node.World.Exit(p, exit)
	}
}

func (s *script) behave(c *call) {
	tasks := s.tasks(c)
	if c.flag("normal") {
		s.node.ResetBehaviour(tasks)
	}
	words := c.words
	read := func(c *call, b *model.Behaviour) {
		b.IgnoreSignals = c.flag("ignore-signals") || b.IgnoreSignals
		b.Unhealthy = c.flag("unhealthy") || b.Unhealthy
		b.FailScripts = c.flag("fail-scripts") || b.FailScripts
		c.timeOption("exit-after", &b.ExitAfter)
		c.timeOption("stop-after", &b.StopAfter)
		c.intOption("code", &b.ExitCode)
		c.option("fail-start", func(kind string) { b.FailStart = c.faultKind(kind) })
	}
	read(c, new(model.Behaviour)) // finds the mistakes
	s.node.Behave(tasks, func(b *model.Behaviour) { read(&call{words: words}, b) })
}

func (s *script) failEffect(c *call) {
	injection := model.Injection{Late: c.flag("late"), Effect: c.effect(), Kind: c.faultKind(c.next("kind of fault"))}
	if len(c.words) > 0 {
		injection.Times = c.number(c.next("count"))
	}
	s.node.World.Inject(injection)
}

func (s *script) slow(c *call) {
	s.node.World.Inject(model.Injection{Late: c.flag("late"), Effect: c.effect(), Delay: c.duration(c.next("delay"))})
}

func (s *script) fix(c *call) {
	name := ""
	if len(c.words) > 0 {
		name = c.effect()
	}
	s.node.World.ClearInjections(name)
}

func condition(c *call, set func(model.Condition)) {
	if len(c.words) > 0 {
		set(model.Condition(c.choice(c.next("condition"), "up", "down", "deny", "busy")))
	}
}

func (s *script) consul(c *call) {
	w := s.node.World
	facts := &w.Consul.Facts
	c.option("version", func(version string) { facts.Version = version })
	c.option("envoy", func(list string) { facts.Envoy = strings.Fields(strings.ReplaceAll(list, ",", " ")) })
	c.option("acls", func(on string) { facts.ACLs = c.choice(on, "true", "false") == "true" })
	c.intOption("limit", &w.Consul.Limit)
	c.timeOption("token-lag", &w.Consul.TokenLag)
	if c.flag("lose-tokens") {
		clear(w.Consul.Identities)
	}
	w.Consul.DiscardOutput = c.flag("discard-output") || w.Consul.DiscardOutput
	w.Consul.DownInstances = c.flag("down-instances") || w.Consul.DownInstances
	if c.flag("restart-empty") {
		w.RestartConsul()
	}
	if c.flag("reset-index") {
		w.ResetIndex()
	}
	if c.flag("restart") {
		var restart model.Restart
		c.timeOption("down", &restart.Down)
		c.timeOption("replay", &restart.Replay)
		c.timeOption("absent", &restart.Absent)
		c.timeOption("unchecked", &restart.Unchecked)
		w.RestartConsulWithData(restart)
	}
	if c.flag("nomad-syncs") {
		w.SyncNomad()
	}
	condition(c, w.SetConsul)
}

func (s *script) vault(c *call) {
	w := s.node.World
	c.timeOption("token-ttl", &w.Vault.TokenTTL)
	c.timeOption("lease-ttl", &w.Vault.LeaseTTL)
	c.timeOption("max-ttl", &w.Vault.MaxTTL)
	c.intOption("other-pages", &w.Vault.OtherPages)
	w.Vault.ChildrenOnly = c.flag("children-only") || w.Vault.ChildrenOnly
	w.Vault.Logins = c.flag("logins") || w.Vault.Logins
	condition(c, w.SetVault)
}

func (s *script) setIssuer(c *call) {
	condition(c, s.node.World.SetIssuer)
}

func (s *script) expireToken(c *call) {
	tasks := s.tasks(c)
	for task := range s.node.World.Vault.Tokens {
		if simnode.Matches(tasks, task) {
			s.node.World.ExpireToken(task)
		}
	}
}

func (s *script) check(c *call) {
	name, status := c.next("name"), c.choice(c.next("status"), "passing", "warning", "critical", "auto")
	s.node.World.SetCheck(name, messages.CheckStatus(strings.TrimPrefix(status, "auto")))
}

func (s *script) breakSocket(c *call) {
	alloc, kind := s.needAlloc(c, c.next("allocation")), c.choice(c.next("socket"), "http", "grpc")
	s.node.World.BreakSocket(effect.SocketRef{Alloc: alloc, Kind: effect.SocketKind("consul_" + kind + ".sock")})
}

func (s *script) driver(c *call) {
	s.node.World.SetDriver(c.next("driver"), model.Condition(c.choice(c.next("condition"), "up", "down", "hung")))
}

func (s *script) killChild(c *call) {
	for _, p := range s.running(c) {
		s.node.World.KillChild(p)
	}
}

func (s *script) degrade(c *call) {
	s.node.World.Degrade(0, c.choice(c.next("trouble"), "read-only", "no-descriptors") == "no-descriptors")
}

func (s *script) address(c *call) {
	keepOld := c.flag("keep-old")
	s.node.World.SetAddress(c.next("address"), keepOld)
}

func (s *script) flushFirewall(*call) { s.node.World.FlushFirewall() }

func (s *script) port(c *call) {
	s.node.World.TakePort(c.number(c.next("port")), c.choice(c.next("state"), "taken", "free") == "taken")
}

func (s *script) leftover(c *call) {
	if kind, id := c.choice(c.next("kind"), "alloc", "service"), c.next("id"); kind == "alloc" {
		s.node.World.AddLeftoverAlloc(messages.AllocID(id))
	} else {
		s.node.World.AddLeftoverService(id)
	}
}

func (s *script) crashAgent(c *call) {
	if s.node.Crash(); !c.flag("down") {
		s.node.Start()
	}
}

func (s *script) reboot(c *call) {
	if s.node.Reboot(); !c.flag("down") {
		s.node.Start()
	}
}

func (s *script) move(c *call) {
	if s.node.Move(c.flag("data")); !c.flag("down") {
		s.node.Start()
	}
}

func (s *script) startAgent(*call) { s.node.Start() }

func (s *script) panic(c *call) {
	inject := peer.InjectPanic{Late: c.flag("late")}
	if c.intOption("after", &inject.After); inject.After > 0 {
		s.node.Inject(inject)
		return
	}
	times, trap := 1, simnode.Trap{}
	c.intOption("times", &times)
	c.option("on", func(name string) { trap.Message = name })
	trap.Actor = c.next("actor")
	if alloc, actor, both := strings.Cut(trap.Actor, "/"); both {
		trap.Alloc, trap.Actor = s.needAlloc(c, alloc), actor
	}
	for range times {
		s.node.SetTrap(trap)
	}
}

func (s *script) configure(c *call) {
	node := &s.node.World.Node
	c.intOption("connections", &node.ConsulConnections)
	node.FollowAddress = c.flag("follow-address") || node.FollowAddress
	c.option("overcommit", func(on string) { node.Overcommit = on == "true" })
	c.intOption("memory", &node.MemoryMB)
	c.intOption("keep-allocs", &node.KeepAllocs)
	c.timeOption("keep-for", &node.KeepFor)
	c.timeOption("vault-poll", &node.VaultPoll)
	c.option("ports", func(span string) {
		low, high, _ := strings.Cut(span, "-")
		node.MinPort, node.MaxPort = c.number(low), c.number(high)
	})
	c.option("volume", func(name string) { node.HostVolumes[name] = messages.HostVolume{Path: "/srv/" + name} })
	c.option("network", func(name string) { node.HostNetworks[name] = "127.0.0.2" })
	maps.Copy(node.Meta, c.pairs("meta"))
}
