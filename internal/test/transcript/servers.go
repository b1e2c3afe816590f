package transcript

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/messages"
)

func (s *script) join(c *call) {
	w, count := s.node.World, 3
	n := &w.Nomad
	c.intOption("servers", &count)
	c.timeOption("ttl", &n.TTL)
	c.timeOption("lease", &n.Lease)
	n.Old, n.Strict = c.flag("old"), c.flag("strict")
	if s.started || w.Node.Joined() || count < 1 {
		c.fail("it needs a server, and must come once, before the first agent starts")
		return
	}
	w.Node.Servers = w.StartServers(count)[:1]
}

func (s *script) introToken(*call) { s.node.World.IntroToken = true }
func (s *script) breakLink(*call)  { s.node.World.BreakLink() }

func (s *script) server(c *call) {
	w, name := s.node.World, c.next("server")
	servers := slices.DeleteFunc(slices.Clone(w.Nomad.Servers), func(s *model.Server) bool { return name != "all" && !strings.HasPrefix(s.Address, name+":") })
	if len(servers) == 0 {
		c.fail("there is no server %q", name)
	}
	c.option("lag", func(lag string) {
		for _, server := range servers {
			w.SetLag(server, c.duration(lag))
		}
	})
	if len(c.words) > 0 {
		condition := model.Condition(c.choice(c.next("condition"), "up", "down", "silent", "isolated"))
		for _, server := range servers {
			w.SetServer(server, condition)
		}
	}
}

// led reports whether the servers can make a change.
func (s *script) led(c *call) bool {
	if s.node.World.Nomad.Leader() == nil {
		c.fail("the servers have no leader")
	}
	return c.err == nil
}

func (s *script) assign(c *call) {
	w, id := s.node.World, messages.AllocID(c.next("allocation id"))
	a := w.Nomad.State.Allocs[id]
	if a.ID == "" || c.body != "" {
		if a.ID, a.Job = id, s.compile(c); a.Job == nil {
			return
		}
		a.Group = a.Job.Groups[0].Name
	}
	a.Canary, a.Remote, a.Disconnect = c.flag("canary"), c.flag("remote") || a.Remote, c.flag("disconnect") || a.Disconnect
	c.intOption("index", &a.Index)
	c.intOption("version", &a.Version)
	c.timeOption("stop-after", &a.StopAfter)
	c.option("deployment", func(name string) { a.Deployment = name })
	c.option("refusal", func(why string) { a.Refusal = why })
	c.option("previous", func(id string) { a.Previous, a.After = messages.AllocID(id), []messages.AllocID{messages.AllocID(id)} })
	if c.flag("stop") {
		a.Stop = "it is not needed"
	}
	if c.flag("ended") {
		a.State = messages.AllocComplete
	}
	if s.led(c) {
		w.Assign(a)
	}
}

func (s *script) collect(c *call) {
	if id := messages.AllocID(c.next("allocation id")); s.led(c) {
		s.node.World.Collect(id)
	}
}

func (s *script) purgeNode(c *call) {
	if s.led(c) {
		s.node.World.PurgeNode()
	}
}

func (s *script) wipeServers(c *call) {
	index := 1
	c.intOption("index", &index)
	s.node.World.WipeServers(uint64(max(index, 1)))
}

func (s *script) snapshot(c *call) {
	if w := s.node.World; c.choice(c.next("action"), "save", "restore") == "save" {
		s.saved = w.Nomad.State
	} else if s.saved == nil {
		c.fail("no snapshot has been saved")
	} else {
		w.RestoreServers(*s.saved)
	}
}

func (s *script) servers(*call) {
	state := s.node.World.Nomad.State
	s.print("node: %s", list(when(state.Node.Status == "", "not known"), string(state.Node.Status), labelled("trouble", s.node.View.Health().Cluster.Trouble)))
	for _, a := range state.Sorted() {
		s.print("  %s: %s", a.ID, list(string(a.State), when(a.Remote, "on another node"), when(a.Stop != "", "to stop"),
			when(a.Deployment != "", fmt.Sprint("in ", a.Deployment)), string(a.Health), a.Report.Reason))
	}
	for _, id := range slices.Sorted(maps.Keys(state.Services)) {
		s.print("  service %s", messages.TrimServicePrefix(id))
	}
}
